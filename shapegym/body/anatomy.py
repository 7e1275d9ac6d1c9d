"""What every body shares: links, hinges, the standing pose, and how an action sets PD targets.

Z is up, X forward and Y left. With all hinges at zero the body stands straight with its arms hanging, and every
link's frame is parallel to the world's. `qpos` is the pelvis's position (3), its orientation (wxyz), then the
28 hinges in the order of `JOINTS`. A link's hinges turn in the order listed, each about an axis fixed in the
frame the previous ones produced. Right-side axes mirror the left's, so equal angles give a symmetric pose.
The longer of unequal legs is the exception: its angles count from a crouch (see `stance`).
"""

from dataclasses import dataclass, replace
from math import cos, radians, sin

import numpy as np

SIDES = ("left", "right")
_LIMB_LINKS = ("upper_arm", "forearm", "hand", "thigh", "shin", "foot")
#: The 15 links' names, depth first, as MuJoCo numbers them: link i is MuJoCo's body i + 1.
LINKS = (
    "pelvis",
    "torso",
    "head",
    *(f"{side}_{link}" for side in SIDES for link in _LIMB_LINKS[:3]),
    *(f"{side}_{link}" for side in SIDES for link in _LIMB_LINKS[3:]),
)
PELVIS, TORSO, HEAD = range(3)
LEFT_HAND, RIGHT_HAND, LEFT_FOOT, RIGHT_FOOT = (
    LINKS.index(f"{side}_{link}") for link in ("hand", "foot") for side in SIDES
)

CONTROL_HZ = 30
# Physics steps a control step, for each integrator. The second is the slower cross-check of the first.
SUBSTEPS = {"discrete": 2, "implicitfast": 8}


@dataclass(frozen=True)
class Joint:
    """One actuated hinge. Angles are in degrees; stiffness (N m/rad) and torque limit (N m) are the base body's."""

    name: str
    link: str
    axis: tuple[float, float, float]
    low: float
    high: float
    standing: float
    stiffness: float
    torque: float


_X, _Y, _Z, _MINUS_Y = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (0.0, -1.0, 0.0)
# Three hinges lock when the first and last align. Turning the shoulder's axes about Z moves that direction
# from straight sideways, where arms often are, to behind the back.
_TURN = radians(30)
_TRUNK = (
    Joint("abdomen_flex", "torso", _Y, -35, 80, 0, 800, 200),
    Joint("abdomen_bend", "torso", _X, -40, 40, 0, 800, 200),
    Joint("abdomen_twist", "torso", _Z, -50, 50, 0, 800, 200),
    Joint("neck_flex", "head", _Y, -55, 55, 0, 100, 50),
    Joint("neck_bend", "head", _X, -40, 40, 0, 100, 50),
    Joint("neck_twist", "head", _Z, -70, 70, 0, 100, 50),
)
_ARM = (
    Joint("shoulder_flex", "upper_arm", (sin(_TURN), -cos(_TURN), 0.0), -80, 185, 0, 250, 100),
    Joint("shoulder_abduct", "upper_arm", (cos(_TURN), sin(_TURN), 0.0), -75, 85, 8, 250, 100),
    Joint("shoulder_twist", "upper_arm", _Z, -110, 100, 0, 250, 100),
    Joint("elbow", "forearm", _MINUS_Y, 0, 150, 20, 150, 70),
)
_LEG = (
    Joint("hip_flex", "thigh", _MINUS_Y, -35, 135, 5, 500, 200),
    Joint("hip_abduct", "thigh", _X, -30, 60, 0, 500, 200),
    Joint("hip_twist", "thigh", _Z, -45, 55, 0, 500, 200),
    Joint("knee", "shin", _Y, 0, 155, 10, 400, 150),
    Joint("ankle_flex", "foot", _MINUS_Y, -55, 40, 5, 400, 90),
    Joint("ankle_roll", "foot", _X, -30, 30, 0, 400, 90),
    Joint("ankle_twist", "foot", _Z, -30, 30, 0, 400, 90),
)


def _on_side(joint: Joint, side: str) -> Joint:
    x, y, z = joint.axis
    axis = joint.axis if side == "left" else (0.0 - x, y, 0.0 - z)
    return replace(joint, name=f"{side}_{joint.name}", link=f"{side}_{joint.link}", axis=axis)


JOINTS = (*_TRUNK, *(_on_side(joint, side) for limb in (_ARM, _LEG) for side in SIDES for joint in limb))
#: The 28 hinges' names, in the order of actions and of the angles in `qpos`.
JOINT_NAMES = tuple(joint.name for joint in JOINTS)

# (28,) each, in radians.
JOINT_LOW = np.radians([joint.low for joint in JOINTS])
JOINT_HIGH = np.radians([joint.high for joint in JOINTS])
STANDING_POSE = np.radians([joint.standing for joint in JOINTS])
# The PD error at which a hinge reaches its torque limit. Both scale alike, so it is the same on every body.
SATURATION = np.array([joint.torque / joint.stiffness for joint in JOINTS])
# target = STANDING_POSE + ACTION_SCALE * action, which can apply full torque anywhere in a hinge's range.
ACTION_SCALE = np.maximum(JOINT_HIGH - STANDING_POSE, STANDING_POSE - JOINT_LOW) + SATURATION


def _opposites(names: tuple[str, ...]) -> np.ndarray:
    swapped = {"left": "right", "right": "left"}
    parts = (name.partition("_") for name in names)
    return np.array([names.index(swapped.get(side, side) + dash + rest) for side, dash, rest in parts])


# The mirror image of a pose is `angles[..., MIRROR_JOINTS] * MIRROR_SIGNS`.
MIRROR_LINKS = _opposites(LINKS)
MIRROR_JOINTS = _opposites(JOINT_NAMES)
MIRROR_SIGNS = np.array([-1.0 if joint in _TRUNK and joint.axis != _Y else 1.0 for joint in JOINTS])
