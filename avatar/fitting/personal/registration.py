"""How far each piece of the avatar's skin must move to lie on the scans: non-rigid closest points, shared by all."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.spatial import KDTree

from avatar.fitting.inputs.cloud import neighbour_distances
from avatar.fitting.personal.noise import estimate_noise
from avatar.runtime.meshing import adjacency
from avatar.runtime.model import Avatar
from avatar.runtime.skin import Skin
from avatar.skeleton import JOINT_NAMES, rotate, unit

#: For each round, in metres: how widely offsets are smoothed, and how far off a point starts to be ignored.
_ROUNDS = np.column_stack([np.geomspace(0.04, 0.003, 12), np.geomspace(0.04, 0.008, 12)])
_FADING = 0.15  # metres over which offsets die away where nothing was scanned
_FACING = 0.015  # metres that a unit difference between normals counts for in finding the closest point
_BURIED = 0.008
#: How far each part's skin may move. What lies farther from a hand or a foot than a glove or a shoe is something else.
_LIMITS = np.array([0.035 if name.endswith(("ankle", "foot", "wrist", "hand")) else np.inf for name in JOINT_NAMES])


@dataclass(frozen=True, eq=False)
class View:
    """One scan of the person, in the avatar's frame."""

    points: np.ndarray  # (N, 3) in random order
    normals: np.ndarray | None  # (N, 3)
    pose: np.ndarray
    translation: np.ndarray


def register(model: Avatar, shape: np.ndarray, skin: Skin, views: list[View]) -> tuple[np.ndarray, list[float]]:
    """(V, 3) offsets of the `skin`'s T-posed vertices, and each view's noise in metres.

    Holes in the scans are filled from around them, and offsets are smoothed as widely as the noise asks.
    """
    mesh = skin.posed()
    links = adjacency(mesh)
    # With this scale, a smoothing weight of length squared smooths over about that length.
    laplacian = (sparse.diags_array(links.sum(axis=1)) - links) * (len(mesh.vertices) / mesh.area / 3**0.5)
    matchers = [_Matcher(model, shape, skin, view, links) for view in views]
    finest = 0.5 * np.mean([matcher.areas.mean() for matcher in matchers]) ** 0.5
    smoothings = [matcher.noise.smoothing(matcher.area) for matcher in matchers]
    finest, noise = max(finest, np.mean(smoothings)), [matcher.noise.total for matcher in matchers]
    offsets = np.zeros_like(mesh.vertices)
    for length, tolerance in _ROUNDS:
        length, tolerance = max(length, finest), max(tolerance, 2 * max(noise))
        pulls = sum(matcher.pulls(offsets, tolerance) for matcher in matchers) * (len(offsets) / mesh.area)
        system = length**2 * laplacian + sparse.diags_array(pulls[:, 3] + (length / _FADING) ** 2)
        system, scaling = system.tocsr(), sparse.diags_array(1 / system.diagonal())
        for axis in range(3):
            offsets[:, axis] = cg(system, pulls[:, axis], offsets[:, axis], rtol=1e-3, maxiter=100, M=scaling)[0]
    return offsets, noise


class _Matcher:
    def __init__(self, model: Avatar, shape: np.ndarray, skin: Skin, view: View, links: sparse.csr_array) -> None:
        self.points, self.faces, self.links = view.points, skin.faces, links
        self.limits = _LIMITS[skin.bones[:, 0]]
        self.vertices, self.turns = skin.deformed(view.pose, view.translation)
        normals = unit(rotate(self.turns, skin.normals))
        for _ in range(2):  # skinning strays from the field, whose surface is the one that the offsets will move
            distances = model.sdf(self.vertices, shape, view.pose, view.translation)
            self.vertices = self.vertices - distances.clip(-_BURIED, _BURIED)[:, None] * normals
        self.exposed = np.flatnonzero(np.abs(distances) < _BURIED / 2)
        areas = np.pi / 8 * np.square(neighbour_distances(view.points))
        self.areas = np.minimum(areas, 2 * np.median(areas))  # or a stray point would count for a wide patch
        body = shape, view.pose, view.translation
        heights = model.sdf(view.points, *body)
        feet = view.points - heights[:, None] * unit(model.gradient(view.points, *body))
        self.area = float(np.pi / 8 * np.median(np.square(neighbour_distances(feet))))  # noise does not thin these
        self.noise = estimate_noise(feet, heights, self.area)
        self.normals = np.zeros((len(view.points), 0))
        if view.normals is not None:
            agreement = np.sign(
                np.vecdot(normals[KDTree(self.vertices).query(view.points[:2000])[1]], view.normals[:2000])
            )
            if abs(agreement.mean()) > 0.6:  # a mesh may face inwards, or every way at once
                self.normals = np.sign(agreement.mean()) * view.normals

    def pulls(self, offsets: np.ndarray, tolerance: float) -> np.ndarray:
        """(V, 4) for each vertex, sums over the points nearest to it: of area times the offset wanted, and of area."""
        vertices = self.vertices + rotate(self.turns, offsets)
        corners = vertices[self.faces]
        crosses = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals = unit(self.links @ _sums(self.faces[:, 0], crosses, len(vertices)))
        keys = np.hstack([vertices, _FACING * normals[:, : self.normals.shape[1]]])[self.exposed]
        tree = KDTree(keys, balanced_tree=False, compact_nodes=False)
        gaps, nearest = tree.query(np.hstack([self.points, _FACING * self.normals]), eps=0.1)
        nearest = self.exposed[nearest]
        away, normals = self.points - vertices[nearest], normals[nearest]
        across = np.vecdot(away, normals)[:, None] * normals
        along = away - across  # counts only beyond the gaps between vertices
        away = across + along * (1 - 0.005 / np.linalg.norm(along, axis=1, keepdims=True).clip(0.005))
        weights = self.areas * (gaps < 5 * tolerance) / (1 + np.square(gaps / tolerance))
        wanted = offsets[nearest] + rotate(self.turns[nearest].mT, away)
        weights *= np.linalg.norm(wanted, axis=1) < self.limits[nearest]
        return _sums(nearest, np.column_stack([wanted, np.ones(len(wanted))]) * weights[:, None], len(vertices))


def _sums(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.bincount(rows, column, count) for column in values.T])
