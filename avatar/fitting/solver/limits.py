"""Anatomical joint limits. They bound every step and are no part of the energy, so no evidence can outweigh them."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.solver.proxy import JOINTS
from avatar.skeleton import JOINT_INDEX, NUM_JOINTS, mirror_pose

#: The range in degrees of each component of a joint's rotation vector: x (left), y (up) and z (forwards). Limbs are
#: the left ones. These are a supple person's, widened by what skin and motion capture add to the bones' own movement.
_RANGES = {
    "spine1": ((-30, 60), (-25, 25), (-25, 25)),
    "spine2": ((-25, 65), (-27, 27), (-25, 25)),
    "spine3": ((-30, 30), (-27, 27), (-27, 27)),
    "neck": ((-55, 55), (-45, 45), (-32, 32)),
    "head": ((-50, 75), (-40, 40), (-32, 32)),
    "left_hip": ((-145, 50), (-60, 75), (-40, 85)),
    "left_knee": ((-10, 165), (-45, 35), (-32, 22)),
    "left_ankle": ((-60, 65), (-50, 50), (-35, 35)),
    "left_foot": ((-70, 70), (-20, 20), (-20, 20)),
    "left_collar": ((-20, 20), (-35, 40), (-50, 55)),
    "left_shoulder": ((-160, 95), (-140, 95), (-125, 105)),
    "left_elbow": ((-100, 60), (-165, 12), (-45, 55)),
    "left_wrist": ((-100, 135), (-65, 65), (-80, 85)),
    "left_hand": ((-15, 15), (-20, 20), (-90, 35)),
}


@dataclass(frozen=True, eq=False)
class JointLimits:
    """Bounds (69,) in radians on the numbers `JOINTS` of a state."""

    lower: np.ndarray
    upper: np.ndarray

    def clipped(self, states: np.ndarray) -> np.ndarray:
        """The nearest states to `states` (B, P) that are within the limits."""
        result = states.copy()
        result[:, JOINTS] = states[:, JOINTS].clip(self.lower, self.upper)
        return result

    def active(self, states: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """(B, P): which numbers of `states` are at a limit, with the energy's `gradients` pressing them against it."""
        poses, slopes, result = states[:, JOINTS], gradients[:, JOINTS], np.zeros(states.shape, bool)
        result[:, JOINTS] = np.where(slopes > 0, poses <= self.lower + 1e-6, poses >= self.upper - 1e-6)
        return result


def _anatomical() -> JointLimits:
    ends = np.zeros((2, NUM_JOINTS, 3))
    for name, ranges in _RANGES.items():
        ends[:, JOINT_INDEX[name]] = np.radians(ranges).T
    sides = np.concatenate([ends, mirror_pose(ends)])[:, 1:].reshape(4, -1)
    return JointLimits(sides.min(axis=0), sides.max(axis=0))


ANATOMICAL = _anatomical()
#: For a pose that the user gives, which is kept whatever it is.
UNLIMITED = JointLimits(np.full_like(ANATOMICAL.lower, -np.inf), np.full_like(ANATOMICAL.upper, np.inf))
