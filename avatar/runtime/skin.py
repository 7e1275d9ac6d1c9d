"""A mesh bound to the skeleton, for when posing must be faster than meshing."""

from dataclasses import dataclass, replace

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy import sparse

from avatar.motion import Motion
from avatar.runtime.inputs import checked
from avatar.runtime.meshing import adjacency
from avatar.skeleton import NUM_JOINTS, axis_angle_to_matrix, both, forward_kinematics, rotate, unit

_BLEND = 0.022  # metres: the standard deviation of the blur that turns part labels into weights
#: The pose in which a skin is meshed. In the T-pose many bodies' thighs are fused, and shoulders are far from usual.
A_POSE = np.zeros((NUM_JOINTS, 3))
A_POSE[[*both("hip"), *both("shoulder")], 2] = 0.2, -0.2, -0.8, 0.8


@dataclass(frozen=True, eq=False)
class Skin:
    """A T-posed surface for linear blend skinning, with the pelvis at the origin."""

    vertices: np.ndarray  #: (V, 3)
    normals: np.ndarray  #: (V, 3)
    faces: np.ndarray  #: (F, 3)
    joints: np.ndarray  #: (24, 3)
    bones: np.ndarray  #: (V, 4) the joints that move each vertex.
    weights: np.ndarray  #: (V, 4) their shares, which sum to 1.

    def posed_vertices(self, pose: ArrayLike | None = None, translation: ArrayLike | None = None) -> np.ndarray:
        """(V, 3) the vertices in an axis-angle `pose` (24, 3), with the pelvis at `translation`."""
        return self.deformed(pose, translation)[0]

    def posed(self, pose: ArrayLike | None = None, translation: ArrayLike | None = None) -> trimesh.Trimesh:
        vertices, turns = self.deformed(pose, translation)
        return trimesh.Trimesh(vertices, self.faces, vertex_normals=unit(rotate(turns, self.normals)), process=False)

    def deformed(self, pose: ArrayLike | None, translation: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        """The posed vertices (V, 3), and each one's blend of its bones' rotation matrices (V, 3, 3)."""
        pose, translation = checked("pose", pose, NUM_JOINTS, 3), checked("translation", translation, 3)
        positions, rotations = forward_kinematics(self.joints, pose, translation)
        transforms = np.hstack([rotations.reshape(-1, 9), positions - rotate(rotations, self.joints)], dtype=np.float32)
        rows = np.arange(0, self.bones.size + 1, self.bones.shape[1])
        shares = sparse.csr_array((self.weights.ravel(), self.bones.ravel(), rows), (len(rows) - 1, NUM_JOINTS))
        blended = shares @ transforms
        turns = blended[:, :9].reshape(-1, 3, 3)
        return rotate(turns, self.vertices) + blended[:, 9:], turns

    def retarget(self, motion: Motion) -> Motion:
        """`motion` on this skeleton. Its path is scaled by leg length, so the feet meet the floor and do not slide."""
        rest = self.joints - [0, self.vertices[:, 1].min(), 0]
        own, theirs = rest[both("hip")].mean(axis=0), motion.rest_joints[both("hip")].mean(axis=0)
        pelvis = axis_angle_to_matrix(motion.poses[:, 0])
        hips = (motion.translations + rotate(pelvis, theirs - motion.rest_joints[0])) * (own[1] / theirs[1])
        return replace(motion, translations=hips - rotate(pelvis, own - rest[0]), rest_joints=rest)


def bind(surface: trimesh.Trimesh, parts: np.ndarray, joints: np.ndarray) -> Skin:
    """The skin of a `surface` in the A_POSE, for the T-pose's `joints`.

    Weights are the vertices' `parts` (V,), blurred along the surface so that none leaks across a gap.
    """
    links = adjacency(surface)
    average = sparse.diags_array(1 / links.sum(axis=1)) @ links
    squared_edge = np.square(np.diff(surface.triangles[:, :2], axis=1)).sum(axis=2).mean()
    weights = np.eye(NUM_JOINTS, dtype=np.float32)[parts]
    for _ in range(round(2 * _BLEND**2 / squared_edge)):  # each pass adds half an edge squared to the variance
        weights = average @ weights
    normals = np.asarray(surface.vertex_normals, np.float32)
    normals[~normals.any(axis=1)] = (0, 1, 0)  # between triangles that have no area
    vertices = np.asarray(surface.vertices, np.float32)
    apart = Skin(vertices, normals, np.asarray(surface.faces), joints, *strongest_bones(weights))
    moved, turns = apart.deformed(A_POSE, None)
    back = np.linalg.inv(turns)
    normals = unit(rotate(back, normals)).astype(np.float32)
    return replace(apart, vertices=vertices + rotate(back, vertices - moved), normals=normals)


def strongest_bones(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Skin's `bones` and `weights`, each (V, 4), from the `weights` (V, 24) of all joints."""
    order = np.argsort(-weights, axis=1)[:, :5]
    strongest = np.take_along_axis(weights, order, axis=1)
    kept = strongest[:, :4] - strongest[:, 4:]  # the fourth then fades out before it swaps with the fifth
    kept[~kept.any(axis=1)] = 1
    return np.where(kept > 0, order[:, :4], 0), kept / kept.sum(axis=1, keepdims=True)
