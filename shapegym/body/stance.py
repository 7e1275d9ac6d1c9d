"""How a body stands, on unequal legs too.

The longer leg crouches until its sole is level with the other's, and its hinges' angles are counted from that crouch.
So `STANDING_POSE`, and with it the zero action, stands on every body.
"""

import numpy as np

from shapegym.body.anatomy import JOINT_HIGH, JOINT_NAMES, JOINTS, SIDES, STANDING_POSE
from shapegym.body.shape import BodyShape
from shapegym.body.solids import ANKLE_HEIGHT, SHIN, THIGH

_PARTS = ("hip_flex", "knee", "ankle_flex")
_IS_ANKLE = np.array([name.endswith("ankle_flex") for name in JOINT_NAMES])
_LEG = THIGH + SHIN
_LEAN = STANDING_POSE[JOINT_NAMES.index("left_hip_flex")]  # of thigh and shin alike, so that the soles are flat
_HEIGHT = float(_LEG * np.cos(_LEAN) + ANKLE_HEIGHT)


def standing_height(shape: BodyShape) -> float:
    """The pelvis's height in the standing pose, in metres."""
    return _HEIGHT * min(shape.leg_scales)


def crouch(shape: BodyShape) -> np.ndarray:
    """(28,) radians: each hinge's bend, from the straight limb, when its angle is zero. All zero on equal legs."""
    angles = np.zeros(len(JOINTS))
    if not shape.leg_asymmetry:
        return angles
    lean = np.arccos((standing_height(shape) / max(shape.leg_scales) - ANKLE_HEIGHT) / _LEG)
    hinges = [JOINT_NAMES.index(f"{SIDES[shape.leg_asymmetry < 0]}_{part}") for part in _PARTS]
    angles[hinges] = (lean - _LEAN) * np.array([1, 2, 1])
    return angles


def greatest_bends(shape: BodyShape) -> np.ndarray:
    """(28,) radians: each hinge's upper limit, from the straight limb.

    A crouched ankle bends as far past standing as any other, or its sole could not stay flat through a step.
    """
    return JOINT_HIGH + _IS_ANKLE * crouch(shape)
