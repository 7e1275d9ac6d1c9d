"""A stand-in for the field that poses in microseconds and has analytic derivatives: skinned points, linear in shape.

A *state* is one row of numbers: the pelvis's position (3), the pose (72), then the proxy's shape coefficients, which
are standard normal. Functions take a batch of states.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from avatar.skeleton import NUM_JOINTS, PARENTS

ROOT, JOINTS, PLACED = slice(3, 6), slice(6, 75), 75  # of a state; its coefficients start at PLACED
BONE_MODES = 24  # principal components of VJointer's skeletons

#: (24, 24): whether the row's joint is the column's, or hangs from it.
BELOW = np.linalg.inv(np.eye(NUM_JOINTS) - np.eye(NUM_JOINTS + 1)[list(PARENTS), :-1]).round().astype(np.float32)


class Posed(NamedTuple):
    points: np.ndarray  # (B, V, 3)
    normals: np.ndarray  # (B, V, 3)
    turns: np.ndarray  # (B, V, 3, 3) each point's blended rotation
    joints: np.ndarray  # (B, 24, 3)
    rotations: np.ndarray  # (B, 24, 3, 3)


@dataclass(frozen=True, eq=False)
class Proxy:
    """T-posed surface points, ordered so that any first few of them cover the body evenly."""

    points: np.ndarray  # (V, 3)
    normals: np.ndarray  # (V, 3)
    weights: np.ndarray  # (V, 24)
    joints: np.ndarray  # (24, 3)
    point_modes: np.ndarray  # (K, V, 3)
    joint_modes: np.ndarray  # (K, 24, 3)
    modes: np.ndarray  # (K,) each one's place among the BONE_MODES skeleton modes followed by the surface code
    folds: np.ndarray | None = None  # (V,) how far clothes stray from their smooth shape, if the points are on clothes

    @property
    def size(self) -> int:
        """The length of a state."""
        return PLACED + len(self.modes)

    @property
    def dressed(self) -> bool:
        """See `clothes.dress`."""
        return self.folds is not None

    @cached_property
    def _moved_by(self) -> np.ndarray:
        """(V, 75): how much of each point the placement's numbers move."""
        return np.hstack([np.ones((len(self.points), 3), np.float32), (self.weights @ BELOW).repeat(3, axis=1)])

    @cached_property
    def _modes_by_point(self) -> np.ndarray:
        return np.ascontiguousarray(self.point_modes.transpose(1, 2, 0))

    def coarser(self, points: int, modes: int | None = None) -> "Proxy":
        """The first so many points and modes."""
        return replace(
            self,
            **{name: getattr(self, name)[:points] for name in ("points", "normals", "weights")},
            point_modes=np.ascontiguousarray(self.point_modes[:modes, :points]),
            joint_modes=self.joint_modes[:modes],
            modes=self.modes[:modes],
            folds=None if self.folds is None else self.folds[:points],
        )

    def fitted(self, states: np.ndarray) -> np.ndarray:
        """`states` of a coarser or finer proxy, cut or padded to this one's size."""
        return np.hstack([states[:, : self.size], np.zeros((len(states), max(0, self.size - states.shape[1])))])

    def taken_from(self, other: "Proxy", states: np.ndarray) -> np.ndarray:
        """`states` of an `other` proxy of the same avatar, with the coefficients of the modes that the two share."""
        coefficients = other.fitted(states)[:, PLACED:] @ (other.modes[:, None] == self.modes)
        return np.hstack([states[:, :PLACED], coefficients])

    def frozen(self, coefficients: np.ndarray) -> "Proxy":
        """The proxy, with no modes, of the one body that has these `coefficients` (K,)."""
        points = self.points + np.tensordot(coefficients, self.point_modes, 1).astype(np.float32)
        joints = self.joints + np.tensordot(coefficients, self.joint_modes, 1).astype(np.float32)
        return replace(self.coarser(len(points), 0), points=points, joints=joints)

    def pose(self, states: np.ndarray) -> Posed:
        count, coefficients = len(states), states[:, PLACED:].astype(np.float32)
        rest = self.joints + (coefficients @ self.joint_modes.reshape(-1, 3 * NUM_JOINTS)).reshape(count, -1, 3)
        joints, rotations = _kinematics(rest, states)
        turns = (self.weights @ rotations.reshape(count, -1, 9)).reshape(count, -1, 3, 3)
        shifts = self.weights @ (joints - (rotations @ rest[..., None])[..., 0])
        points = self.points + (coefficients @ self.point_modes.reshape(-1, self.points.size)).reshape(count, -1, 3)
        points = _apply(turns, points) + shifts
        return Posed(points, _apply(turns, self.normals), turns, joints, rotations)

    def jacobian(
        self, states: np.ndarray, posed: Posed, index: np.ndarray, at: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """(B, M, size): how far the skin of points `index` (B, M), taken to be `at` (B, M, 3), moves along
        `directions` (B, M, 3) for each number of a step; see `moved`."""
        count, modes = len(states), len(self.modes)
        axes = posed.rotations @ _right_jacobians(states[:, 3:PLACED].reshape(count, -1, 3))
        axes[:, 0] = np.eye(3)
        twists = np.zeros((count, 6, PLACED), np.float32)
        twists[:, 3:, :3] = np.eye(3)
        both = np.concatenate([axes, _cross_matrices(posed.joints) @ axes], axis=2)
        twists[:, :, 3:] = both.transpose(0, 2, 1, 3).reshape(count, 6, -1)
        rows = np.empty((*index.shape, self.size), np.float32)
        wrenches = np.concatenate([np.cross(at, directions), directions], axis=2, dtype=np.float32)
        np.multiply(wrenches @ twists, self._moved_by[index], out=rows[..., :PLACED])
        if modes:
            # A bone's points shift by what its ancestors' bones grow, less the rest displacement that it turns itself.
            own = self.joint_modes.transpose(1, 2, 0)
            turned = (posed.rotations[:, list(PARENTS[1:])] - posed.rotations[:, 1:]) @ own[1:]
            shifts = (BELOW[:, 1:] @ turned.reshape(count, NUM_JOINTS - 1, -1)).reshape(count, NUM_JOINTS, -1)
            local = _apply(posed.turns[np.arange(count)[:, None], index].mT, wrenches[..., 3:])
            carried = (self.weights[index] @ shifts).reshape(*index.shape, 3, modes)
            rows[..., PLACED:] = np.einsum("bmx,bmxk->bmk", local, self._modes_by_point[index])
            rows[..., PLACED:] += np.einsum("bmx,bmxk->bmk", wrenches[..., 3:], carried)
        return rows


def moved(states: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`states` plus `steps`, except that the root turns about the world's axes, which has no singular heading."""
    result = states + steps
    result[:, ROOT] = (Rotation.from_rotvec(steps[:, ROOT]) * Rotation.from_rotvec(states[:, ROOT])).as_rotvec()
    return result


def _kinematics(rest: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`skeleton.forward_kinematics` in four products, each of which doubles how far up the tree a joint has reached."""
    angles = states[:, 3:PLACED].reshape(len(states), -1, 3).astype(np.float32)
    angle, cross = np.sqrt(np.vecdot(angles, angles))[..., None, None] + 1e-6, _cross_matrices(angles)
    frames = np.tile(np.eye(4, dtype=np.float32), (len(states), NUM_JOINTS + 1, 1, 1))  # the last is the world
    frames[:, :-1, :3, :3] += np.sin(angle) / angle * cross + 2 * np.square(np.sin(angle / 2) / angle) * cross @ cross
    above = np.array([*PARENTS, -1])
    frames[:, 0, :3, 3], frames[:, 1:-1, :3, 3] = states[:, :3], rest[:, 1:] - rest[:, above[1:-1]]
    for _ in range(4):
        frames, above = frames[:, above] @ frames, above[above]
    return frames[:, :-1, :3, 3], frames[:, :-1, :3, :3]


def _apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`skeleton.rotate`, several times faster on long batches."""
    result = np.empty(matrices.shape[:-1], np.float32)
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    for row in range(3):
        result[..., row] = matrices[..., row, 0] * x + matrices[..., row, 1] * y + matrices[..., row, 2] * z
    return result


_GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3)).mT.reshape(3, 9).astype(np.float32)


def _cross_matrices(vectors: np.ndarray) -> np.ndarray:
    return (vectors @ _GENERATORS).reshape(*vectors.shape, 3)


def _right_jacobians(axis_angle: np.ndarray) -> np.ndarray:
    """(..., 3, 3): from a change of `axis_angle` to the turn that it makes in the rotated frame."""
    angle, cross = np.linalg.norm(axis_angle, axis=-1)[..., None, None] + 1e-4, _cross_matrices(axis_angle)
    return np.eye(3) - (1 - np.cos(angle)) / angle**2 * cross + (angle - np.sin(angle)) / angle**3 * cross @ cross
