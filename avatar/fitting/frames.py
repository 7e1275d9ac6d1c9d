"""The avatar's upright frame inside a scan's."""

import numpy as np
from scipy.spatial.transform import Rotation

from avatar.fitting.solver.proxy import ROOT
from avatar.motion.inference.placement import UP_AXES, up_axis
from avatar.skeleton import JOINT_INDEX, axis_angle_to_matrix, both, rotation_between, unit

_AXES = np.vstack([np.eye(3), -np.eye(3)])
_LEVEL = np.cos(np.radians(2))


def check_frame(unit: float | None, up: str | None) -> np.ndarray | None:
    """The direction that `up` names, after refusing a bad `unit` or `up`."""
    if unit is not None and not 0 < unit < np.inf:
        raise ValueError(f"unit is the metres in one of the scan's units, so it must be positive, not {unit}")
    return None if up is None else UP_AXES[up_axis(up)][1]


def find_floor(joints: np.ndarray, planes: np.ndarray) -> np.ndarray | None:
    """The one of `planes` (P, 5) that the body with `joints` (T, 24, 3) rests on, with its normal upwards."""
    planes = planes * np.sign(planes[:, :3] @ joints[:, 0].mean(axis=0) + planes[:, 3])[:, None]
    touched = planes[np.median((joints @ planes[:, :3].T + planes[:, 3]).min(axis=1), axis=0) < 0.15]
    if not len(touched):
        return None
    floor = touched[(touched[:, :3] @ _headward(joints)).argmax()]
    # A body along the plane is lying on a floor, unless it is upright by the scan's own axes and backed by a wall.
    lying = floor[:3] @ _headward(joints) < 0.5
    return None if lying and (_headward(joints)[1] > 0.8 or abs(floor[1:3]).max() < 0.9) else floor


def find_up(joints: np.ndarray, floor: np.ndarray | None) -> np.ndarray:
    """(3,) the floor's normal, or else Y, Z or a camera's -Y, whichever has the body most nearly upright."""
    if floor is not None:
        axis = _AXES[(_AXES @ floor[:3]).argmax()]
        return axis if axis @ floor[:3] > _LEVEL else floor[:3]
    choices = _AXES[[1, 2, 4]]
    return choices[(choices @ _headward(joints) - [0, 0.3, 0.7]).argmax()]


def _headward(joints: np.ndarray) -> np.ndarray:
    ankles = joints[:, both("ankle")].mean(axis=1)
    return unit((joints[:, JOINT_INDEX["head"]] - ankles).mean(axis=0))


def frame_transform(up: np.ndarray, metres: float) -> np.ndarray:
    """(4, 4) from a Y-up frame in metres to one whose `up` is given and whose unit is so many `metres`."""
    flip = axis_angle_to_matrix([np.pi, 0, 0]).round() if up[1] < -0.5 else np.eye(3)
    transform = np.eye(4)
    transform[:3, :3] = (rotation_between(flip[:, 1], up) @ flip).round(12) / metres
    return transform


def carried(placements: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """`placements` (T, 75) moved by the rigid `transform` (4, 4)."""
    result = np.array(placements)
    result[:, :3] = placements[:, :3] @ transform[:3, :3].T + transform[:3, 3]
    result[:, ROOT] = (Rotation.from_matrix(transform[:3, :3]) * Rotation.from_rotvec(result[:, ROOT])).as_rotvec()
    return result


def in_metres(transform: np.ndarray) -> np.ndarray:
    """The rigid transform (4, 4) that is `transform` followed by turning the scan's unit into metres."""
    return np.diag([*[1 / np.linalg.norm(transform[:3, 0])] * 3, 1]) @ transform
