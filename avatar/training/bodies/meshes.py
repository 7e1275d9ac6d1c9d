"""Skinned meshes in one topology, and the linear space that gives each of them a surface code."""

from dataclasses import dataclass, field

import numpy as np
import trimesh

from avatar.runtime.contract import SKELETON_SIZE, SURFACE_SIZE
from avatar.skeleton import axis_angle_to_matrix, forward_kinematics, rotate

#: Skeleton variation smaller than this, in metres, is too fine for the surface to be tied to it.
_SKELETON_NOISE = 0.003


@dataclass(frozen=True)
class Bodies:
    """T-posed bodies with the pelvis at the origin, in metres."""

    vertices: np.ndarray  # (N, V, 3)
    joints: np.ndarray  # (N, 24, 3)
    faces: np.ndarray  # (F, 3), closed and facing outwards
    weights: np.ndarray  # (V, 24) skinning weights
    correctives: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # (207, V, 3) as SMPL's, or empty

    def vertex_areas(self, vertices: np.ndarray) -> np.ndarray:
        """(V,) the area that belongs to each of `vertices` (V, 3)."""
        return (
            np.bincount(self.faces.ravel(), trimesh.triangles.area(vertices[self.faces]).repeat(3), len(vertices)) / 3
        )

    def posed(self, index: int, pose: np.ndarray) -> trimesh.Trimesh:
        return trimesh.Trimesh(self.posed_vertices(index, pose), self.faces, process=False)

    def posed_vertices(self, index: int, pose: np.ndarray) -> np.ndarray:
        """(V, 3): body `index` in an axis-angle `pose` (24, 3), by linear blend skinning."""
        vertices, rest = self.vertices[index], self.joints[index]
        if self.correctives.size:
            vertices = vertices + np.tensordot(
                (axis_angle_to_matrix(pose[1:]) - np.eye(3)).ravel(), self.correctives, 1
            )
        positions, rotations = forward_kinematics(rest, pose)
        blended = (self.weights @ rotations.reshape(-1, 9)).reshape(-1, 3, 3)
        return rotate(blended, vertices) + self.weights @ (positions - rotate(rotations, rest))


@dataclass(frozen=True)
class BodySpace:
    """A body's T-posed vertices as `template` + [skeleton coordinates, surface code] . `basis`.

    The first rows of `basis` carry the skin along with the joints. The last 64 are the principal components of what
    the joints leave unexplained, scaled so that the training bodies' codes have unit variance.
    """

    template: np.ndarray  # (V, 3)
    basis: np.ndarray  # (32 + 64, V, 3)
    skeleton_axes: np.ndarray  # (72, 32): from joints, less their mean, to skeleton coordinates
    joints: np.ndarray  # (N, 24, 3) of the training bodies
    codes: np.ndarray  # (N, 64) of the training bodies
    faces: np.ndarray
    weights: np.ndarray
    correctives: np.ndarray


def principal_axes(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` leading unit axes (D, count) of `rows` (N, D) about their mean, and the deviation along each."""
    variances, axes = np.linalg.eigh(np.cov(rows, rowvar=False))
    axes = axes[:, : -count - 1 : -1]
    return axes * _signs(axes), np.sqrt(variances[: -count - 1 : -1].clip(0))


def _signs(columns: np.ndarray) -> np.ndarray:
    """A sign for each eigenvector that does not depend on the linear algebra library."""
    return np.where(np.cos(np.arange(len(columns))) @ columns < 0, -1.0, 1.0)


def fit_body_space(bodies: Bodies) -> BodySpace:
    """The linear space that best holds `bodies`."""
    from scipy.linalg import eigh

    count = len(bodies.joints)
    joints = bodies.joints.reshape(count, -1).astype(float)
    axes, deviations = principal_axes(joints, SKELETON_SIZE)
    axes = axes / np.hypot(deviations, _SKELETON_NOISE)
    coordinates = ((joints - joints.mean(axis=0)) @ axes).astype(np.float32)
    template = bodies.vertices.mean(axis=0, dtype=float).astype(np.float32)
    residual = (bodies.vertices - template).reshape(count, -1)
    carried = coordinates.T @ residual / count  # ridge regression, given how the coordinates are scaled
    residual -= coordinates @ carried

    # Halfway between weighing by area and by vertex: the dense face and fingers matter, but must not take every code.
    weighted = residual * (bodies.vertex_areas(template) ** 0.25).repeat(3).astype(np.float32)
    kept = min(SURFACE_SIZE, count - 1)
    vectors = eigh((weighted @ weighted.T).astype(float), subset_by_index=[count - kept, count - 1])[1][:, ::-1]
    codes = np.pad(vectors * _signs(vectors) * np.sqrt(count), [(0, 0), (0, SURFACE_SIZE - kept)]).astype(np.float32)
    basis = np.concatenate([carried, codes.T @ residual / count]).reshape(-1, *template.shape)
    return BodySpace(
        template, basis, axes.astype(np.float32), bodies.joints, codes, bodies.faces, bodies.weights, bodies.correctives
    )
