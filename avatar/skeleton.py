"""SMPL's 24 joints, conversions between rotation formats, and forward kinematics.

The frame is Y up, facing +Z, with the body's left at +X, in metres. In the zero pose, a T-pose, every joint's frame
is parallel to the world's. Rotations act on column vectors. All functions take any number of leading batch axes.
scipy has these conversions too, but importing it would double the time that `import shapegym` takes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

#: The 24 joints, in SMPL's order.
JOINT_NAMES = (
    *("pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee"),
    *("spine2", "left_ankle", "right_ankle", "spine3", "left_foot", "right_foot"),
    *("neck", "left_collar", "right_collar", "head", "left_shoulder", "right_shoulder"),
    *("left_elbow", "right_elbow", "left_wrist", "right_wrist", "left_hand", "right_hand"),
)
NUM_JOINTS = len(JOINT_NAMES)
JOINT_INDEX = {name: index for index, name in enumerate(JOINT_NAMES)}
#: Each joint's parent, which always comes before it; -1 for the pelvis.
PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)
#: Each joint's counterpart on the other side of the body.
MIRROR = (0, 2, 1, 3, 5, 4, 6, 8, 7, 9, 11, 10, 12, 14, 13, 15, 17, 16, 19, 18, 21, 20, 23, 22)


def both(joint: str) -> list[int]:
    """The indices of the left and the right `joint`, such as "ankle"."""
    return [JOINT_INDEX[f"{side}_{joint}"] for side in ("left", "right")]


def axis_angle_to_quaternion(axis_angle: ArrayLike) -> np.ndarray:
    """(..., 3) rotation vectors in radians to (..., 4) unit quaternions, wxyz."""
    vector = np.asarray(axis_angle, dtype=float)
    angle = np.linalg.norm(vector, axis=-1, keepdims=True)
    return np.concatenate([np.cos(angle / 2), vector * (np.sinc(angle / (2 * np.pi)) / 2)], axis=-1)


def quaternion_to_axis_angle(wxyz: ArrayLike) -> np.ndarray:
    """(..., 4) quaternions of any length to (..., 3) rotation vectors no longer than pi."""
    quaternion = np.asarray(wxyz, dtype=float)
    w, vector = quaternion[..., :1], quaternion[..., 1:]
    sine = np.linalg.norm(vector, axis=-1, keepdims=True)
    return vector * np.copysign(2 * np.arctan2(sine, np.abs(w)) / np.maximum(sine, 1e-300), w)


def quaternion_to_matrix(wxyz: ArrayLike) -> np.ndarray:
    """(..., 4) quaternions of any non-zero length to (..., 3, 3) rotation matrices."""
    quaternion = np.asarray(wxyz, dtype=float)
    w, x, y, z = np.moveaxis(quaternion * (np.sqrt(2) / np.linalg.norm(quaternion, axis=-1, keepdims=True)), -1, 0)
    entries = [
        *(1 - y * y - z * z, x * y - z * w, x * z + y * w),
        *(x * y + z * w, 1 - x * x - z * z, y * z - x * w),
        *(x * z - y * w, y * z + x * w, 1 - x * x - y * y),
    ]
    return np.stack(entries, axis=-1).reshape(*quaternion.shape[:-1], 3, 3)


def matrix_to_quaternion(matrix: ArrayLike) -> np.ndarray:
    """(..., 3, 3) rotation matrices to (..., 4) unit quaternions, wxyz, with w >= 0."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(np.asarray(matrix, dtype=float), (-2, -1), (0, 1))
    # This is 4 q q^T, so every row is a multiple of q; the one with the largest diagonal entry is the most accurate.
    outer = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    best = np.diagonal(outer).argmax(axis=-1)
    row = np.moveaxis(np.take_along_axis(outer, np.asarray(best)[None, None], axis=0)[0], 0, -1)
    return row / np.copysign(np.linalg.norm(row, axis=-1, keepdims=True), row[..., :1])


def axis_angle_to_matrix(axis_angle: ArrayLike) -> np.ndarray:
    """(..., 3) rotation vectors in radians to (..., 3, 3) rotation matrices."""
    return quaternion_to_matrix(axis_angle_to_quaternion(axis_angle))


def matrix_to_axis_angle(matrix: ArrayLike) -> np.ndarray:
    """(..., 3, 3) rotation matrices to (..., 3) rotation vectors no longer than pi."""
    return quaternion_to_axis_angle(matrix_to_quaternion(matrix))


def rotation_between(source: ArrayLike, target: ArrayLike) -> np.ndarray:
    """The smallest rotations (..., 3, 3) that turn directions `source` (..., 3) into directions `target`."""
    a, b = np.broadcast_arrays(unit(source), unit(target))
    quaternion = np.concatenate([1 + np.vecdot(a, b)[..., None], np.cross(a, b)], axis=-1)
    opposite = quaternion[..., 0] < 1e-12
    if opposite.any():
        quaternion[opposite, 1:] = np.cross(a[opposite], np.eye(3)[np.abs(a[opposite]).argmin(axis=-1)])
    return quaternion_to_matrix(quaternion)


def unit(vectors: ArrayLike) -> np.ndarray:
    """(..., 3) vectors scaled to length 1; zero vectors stay zero."""
    array = np.asarray(vectors, dtype=float)
    return array / np.maximum(np.sqrt(np.vecdot(array, array)), 1e-300)[..., None]


def rotate(rotations: np.ndarray, vectors: ArrayLike) -> np.ndarray:
    """Apply rotations (..., 3, 3) to vectors (..., 3), broadcasting their batch axes."""
    return np.einsum("...ij,...j->...i", rotations, np.asarray(vectors))


def mirror_pose(pose: ArrayLike) -> np.ndarray:
    """An axis-angle pose (..., 24, 3) reflected in the plane x = 0, with left and right exchanged."""
    return np.asarray(pose)[..., MIRROR, :] * (1.0, -1.0, -1.0)


def forward_kinematics(
    rest_joints: ArrayLike, pose: ArrayLike, translation: ArrayLike | None = None, parents: Sequence[int] = PARENTS
) -> tuple[np.ndarray, np.ndarray]:
    """World positions (..., J, 3) and world rotations (..., J, 3, 3) of the joints.

    `rest_joints` (..., J, 3) are the positions in the zero pose, and `pose` (..., J, 3) is each joint's axis-angle
    rotation relative to its parent. `translation` (..., 3) is where the root goes; by default it stays at rest.
    """
    rest = np.asarray(rest_joints, dtype=float)
    rotations = axis_angle_to_matrix(pose)
    root = rest[..., 0, :] if translation is None else np.asarray(translation, dtype=float)
    batch = np.broadcast_shapes(rest.shape[:-2], rotations.shape[:-3], root.shape[:-1])
    positions = np.empty((*batch, len(parents), 3))
    positions[..., 0, :] = root
    for joint, parent in enumerate(parents[1:], start=1):
        above = rotations[..., parent, :, :]
        rotations[..., joint, :, :] = above @ rotations[..., joint, :, :]
        bone = rest[..., joint, :] - rest[..., parent, :]
        positions[..., joint, :] = positions[..., parent, :] + rotate(above, bone)
    return positions, np.broadcast_to(rotations, (*batch, len(parents), 3, 3))


def local_pose(rotations: np.ndarray, parents: Sequence[int] = PARENTS) -> np.ndarray:
    """The axis-angle pose (..., J, 3) whose forward kinematics gives the world `rotations` (..., J, 3, 3)."""
    relative = np.array(rotations)
    relative[..., 1:, :, :] = rotations[..., list(parents[1:]), :, :].mT @ rotations[..., 1:, :, :]
    return matrix_to_axis_angle(relative)
