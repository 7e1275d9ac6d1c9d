"""A tailor's measures of the template's closed mesh, after ISO 8559-1.

The standard finds its levels on bones and folds of the skin. Here they are joints, and vertices, which keep their
spot on every body. A girth is the convex hull of a plane section, as a tape bridges hollows. Limbs give the mean of
both sides.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import ConvexHull

from avatar.runtime.skin import A_POSE
from avatar.runtime.template_space import TemplateSpace
from avatar.skeleton import JOINT_INDEX, axis_angle_to_matrix, both, rotate, unit

TAPES = ("chest", "waist", "hips", "thigh", "upper_arm", "neck", "inseam")
#: Points of the average body's left side, in metres from the pelvis.
_LANDMARKS = {
    "bust point": (0.067, 0.323, 0.149),
    "flank": (0.147, 0.157, 0.02),  # midway between the lowest rib and the crest of the hip bone
    "throat": (0, 0.545, 0.074),  # just below the Adam's apple
}
#: The box (low, high) around the vertices of the average body's left side that each tape may touch.
_REGIONS = {
    "chest": ((0, 0.15, -1), (0.2, 0.48, 1)),
    "trunk": ((0, -0.25, -1), (0.3, 0.35, 1)),
    "buttock": ((0.03, -0.09, -1), (0.13, 0.085, -0.06)),
    "crotch": ((0, -0.2, -1), (0, -0.08, 1)),
    "arm": ((0.22, 0.3, -1), (0.42, 0.6, 1)),
    "neck": ((0, 0.48, -1), (0.12, 0.72, 1)),
}
_BELOW_CROTCH = 0.02  # metres down to the thigh's tape, which must clear the gluteal fold
#: A tape settles where the neck is thinnest: so many metres above the throat, and tilted so far up at the back.
_NECK_RISES, _NECK_TILTS = (
    (-0.006, 0.003, 0.012, 0.021),
    axis_angle_to_matrix(np.outer(np.radians([0, 10, 20, 30]), (1, 0, 0))),
)
_SPINE, _SLACK = [JOINT_INDEX["spine1"], JOINT_INDEX["spine2"]], 0.03
_ROUNDING = 0.001  # metres within which points of the buttock count as the hindmost
_A_TURNS = axis_angle_to_matrix(A_POSE)
_LEFT, _UP = np.eye(3)[:2]


@cache
def _landmark(space: TemplateSpace, name: str) -> np.ndarray:
    """The vertices on both sides."""
    return np.flatnonzero(space.sources == np.linalg.norm(space.mean - _LANDMARKS[name], axis=1).argmin())


@cache
def _region(space: TemplateSpace, name: str, side: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (N,) of the left (1), the right (-1) or both sides, and the edges (2, E) between those N."""
    places, (low, high) = space.mean[space.sources], _REGIONS[name]
    inside: np.ndarray = ((places >= low) & (places <= high)).all(axis=1) & (space.sides * side >= 0)
    edges = np.array([space.closed_faces.ravel(), space.closed_faces[:, [1, 2, 0]].ravel()])
    kept = inside[edges[0]] & inside[edges[1]] & (edges[0] < edges[1])
    return np.flatnonzero(inside), (inside.cumsum() - 1)[edges[:, kept]]


def _girth(points: np.ndarray, edges: np.ndarray, through: np.ndarray, normal: np.ndarray) -> float:
    """Of the section of `edges` (2, E) between `points` (N, 3) by a plane."""
    heights = (points - through) @ normal
    start, end = edges[:, (heights[edges[0]] > 0) != (heights[edges[1]] > 0)]
    if len(start) < 3:
        raise ValueError("this shape is no human's, and cannot be measured; its values should be within about 3")
    share = heights[start] / (heights[start] - heights[end])
    cut = points[start] + share[:, None] * (points[end] - points[start])
    return float(ConvexHull(cut @ np.linalg.svd(normal[None])[2][1:].T).area)  # in a plane, that is its perimeter


@dataclass(frozen=True, eq=False)
class Tailor:
    """Each of `TAPES` is a property, in metres, of the T-posed body with these `vertices` (C, 3) and `joints`."""

    space: TemplateSpace
    vertices: np.ndarray
    joints: np.ndarray

    def measure(self, names: list[str]) -> dict[str, float]:
        """Those of `names` that are a tailor's."""
        return {name: getattr(self, name) for name in names if name in TAPES}

    @property
    def chest(self) -> float:
        """Level arms pull the sides of the chest outwards, so they are lowered first, as the training bodies' are."""
        space, (rows, edges) = self.space, _region(self.space, "chest")
        lowered, right = self.vertices[rows] - space.mirrored(space.shoulder_offsets, rows), space.sides[rows] < 0
        shoulders = np.take(both("shoulder"), right)
        outwards = lowered - self.joints[shoulders]
        lowered += space.arm_shares[space.sources[rows], None] * (rotate(_A_TURNS[shoulders], outwards) - outwards)
        return _girth(lowered, edges, lowered[rows.searchsorted(_landmark(space, "bust point"))].mean(axis=0), _UP)

    @property
    def waist(self) -> float:
        """Between two joints of the spine, unless this avatar's skeleton has those somewhere else."""
        spine, flank = self.joints[_SPINE, 1].mean(), self._at("flank")[:, 1].mean()
        return self._around("trunk", np.clip(spine, flank - _SLACK, flank + _SLACK) * _UP, _UP)

    @property
    def hips(self) -> float:
        buttock = self._within("buttock")
        weights = np.exp((buttock[:, 2].min() - buttock[:, 2]) / _ROUNDING)
        return self._around("trunk", np.average(buttock, axis=0, weights=weights), _UP)

    @property
    def thigh(self) -> float:
        level = (self._within("crotch")[:, 1].min() - _BELOW_CROTCH) * _UP
        return sum(self._around("trunk", level, _UP, side) for side in (1, -1)) / 2

    @property
    def upper_arm(self) -> float:
        middles = self.joints[both("shoulder") + both("elbow")].reshape(2, 2, 3).mean(axis=0)
        return sum(self._around("arm", at, _LEFT, side) for at, side in zip(middles, (1, -1), strict=True)) / 2

    @property
    def neck(self) -> float:
        throat, along = self._at("throat")[0], unit(self.joints[JOINT_INDEX["head"]] - self.joints[JOINT_INDEX["neck"]])
        normals = rotate(_NECK_TILTS, along)
        return min(self._around("neck", throat + rise * along, normal) for rise in _NECK_RISES for normal in normals)

    @property
    def inseam(self) -> float:
        return float(self._within("crotch")[:, 1].min() - self.vertices[:, 1].min())

    def _at(self, landmark: str) -> np.ndarray:
        return self.vertices[_landmark(self.space, landmark)]

    def _within(self, region: str) -> np.ndarray:
        return self.vertices[_region(self.space, region)[0]]

    def _around(self, region: str, through: np.ndarray, normal: np.ndarray, side: int = 0) -> float:
        rows, edges = _region(self.space, region, side)
        return _girth(self.vertices[rows], edges, through, normal)
