"""Which way is up, judged from the fitted body."""

import numpy as np

from avatar.skeleton import JOINT_INDEX, both, unit

_AXES = np.array([[0.0, 1, 0], [0, 0, 1], [0, -1, 0], [0, 0, -1], [1, 0, 0], [-1, 0, 0]])
_HANDICAPS = np.array([0, 0.2, 0.4, 0.8, 0.8, 0.8])  # how much rarer each is as a file's up axis
_ON_FLOOR = 0.15  # metres from zero, for the lowest joint
_HEAVY = [JOINT_INDEX[name] for name in ("pelvis", "spine1", "spine2", "spine3", "head")] + both("hip") + both("knee")
_FEET = both("ankle") + both("foot")
_LEANING = np.cos(np.radians(50))


def nearest_axis(joints: np.ndarray, floor_at_zero: bool) -> np.ndarray:
    """(3,) the axis along which the body with `joints` (T, 24, 3) is most nearly upright.

    floor_at_zero: the frame is likely a laboratory's, whose floor shows the axis even under someone lying down.
    """
    resting = (np.abs((joints @ _AXES.T).min(axis=1)) < _ON_FLOOR).mean(axis=0)
    return _AXES[(_AXES @ _above_feet(joints, None) - _HANDICAPS + 1.5 * floor_at_zero * resting).argmax()]


def against_gravity(joints: np.ndarray, roughly: np.ndarray) -> np.ndarray:
    """(3,) the true up in a tilted camera's frame: over time, a person's mass is above the foot that bears it.

    For someone who is not on their feet, that is no guide, and the result is `roughly`.
    """
    up = _above_feet(joints, _above_feet(joints, None))
    return up if up @ roughly > _LEANING else roughly


def _above_feet(joints: np.ndarray, up: np.ndarray | None) -> np.ndarray:
    feet = joints[:, _FEET].reshape(-1, 2, 2, 3).mean(axis=1)
    heights = np.zeros(feet.shape[:2]) if up is None else feet @ up
    loads = np.exp((heights.min(axis=1, keepdims=True) - heights) / 0.08)[..., None]
    return unit((joints[:, _HEAVY].mean(axis=1) - (loads * feet).sum(axis=1) / loads.sum(axis=1)).mean(axis=0))
