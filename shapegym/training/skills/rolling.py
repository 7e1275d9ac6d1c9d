"""Generated rolling from the back onto the front. Short legs cannot get under a sitting body, but all can kneel."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from shapegym.body.anatomy import CONTROL_HZ, JOINT_NAMES, MIRROR_JOINTS, MIRROR_SIGNS, STANDING_POSE
from shapegym.body.retarget.puppet import Pose, Puppet
from shapegym.body.shape import BodyShape

_SECONDS = 2.0
_RADIUS = 0.12
# Degrees from the standing pose, at two fifths and at two thirds of a roll over the left side: the left arm goes
# overhead, out of the way, and the right arm and leg cross the body to pull it over.
_KEYS = {
    "left_shoulder_flex": (165, 165),
    "left_shoulder_abduct": (-8, -8),
    "right_shoulder_flex": (95, 75),
    "right_shoulder_abduct": (-55, -15),
    "right_elbow": (30, 80),
    "right_hip_flex": (60, 30),
    "right_hip_abduct": (-22, 0),
    "right_knee": (50, 50),
    "abdomen_twist": (25, 0),
}


def roll_into(prone: np.ndarray, shape: BodyShape, pace: float, leftward: bool) -> np.ndarray:
    """`qpos` frames that start on the back and end in the pose `prone` (35,)."""
    keys = STANDING_POSE + np.radians([_KEYS.get(name, (0, 0)) for name in JOINT_NAMES]).T
    keys = keys if leftward else keys[:, MIRROR_JOINTS] * MIRROR_SIGNS
    phase = np.linspace(0, 1, round(_SECONDS * CONTROL_HZ / pace))
    angles = CubicSpline((0, 0.4, 0.67, 1), [STANDING_POSE, *keys, prone[7:]], bc_type="clamped")(phase)
    end = Rotation.from_quat(prone[3:7], scalar_first=True)
    spine = end.as_matrix()[:, 2] * (1, 1, 0)
    spine /= np.linalg.norm(spine)
    turned = (1 - np.cos(np.pi * np.interp(phase, (0.2, 0.9), (0, 1)))) / 2
    left_to_turn = (np.pi if leftward else -np.pi) * (turned - 1)
    level = Rotation.from_matrix(np.column_stack([(0, 0, -1), np.cross(spine, (0, 0, -1)), spine]))
    settling = Rotation.from_rotvec(turned[:, None] ** 4 * (level.inv() * end).as_rotvec())
    rotation = Rotation.from_rotvec(left_to_turn[:, None] * spine) * level * settling
    position = prone[:3] + _RADIUS * left_to_turn[:, None] * np.cross(spine, (0, 0, 1))
    puppet = Puppet(shape)
    # The trunk rests on the floor, or rides over thick thighs. The tracker finds out where the limbs can go.
    heights = puppet.heights(puppet.place(Pose(position, rotation.as_matrix(), angles)))
    position[:, 2] -= heights[:, :3].min(axis=1) * (1 - turned**4)
    position[:, 2] += np.sin(np.pi * turned) * 0.1 * max(0.0, shape.legs - 1)
    quaternion = rotation.as_quat(scalar_first=True)
    quaternion[:-1] *= np.cumprod(np.sign(np.vecdot(quaternion[1:], quaternion[:-1]))[::-1])[::-1, None]
    return np.hstack([position, quaternion * np.sign(quaternion[-1] @ prone[3:7]), angles])
