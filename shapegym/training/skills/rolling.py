"""Generated rolling from the back onto the front. Short legs cannot get under a sitting body, but all can kneel."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, JOINT_NAMES, STANDING_POSE
from shapegym.body.model import Body, Sizes
from shapegym.envs.episodes import Episodes
from shapegym.tasks.draws import Random
from shapegym.tasks.getup import GetUp
from shapegym.tasks.task import Start

_SECONDS, _BLEND_FRAMES = 2.0, 14
_PHASES = (0.0, 0.22, 0.46, 0.7, 1.0)
# PD targets in degrees that roll a body over its left side without feedback: the left arm goes overhead, out of
# the way, while the right leg pushes off and crosses the other. Hinges not listed keep the standing pose.
_KEYS = {
    "abdomen_flex": (0, 0, -30, -25, 0),
    "abdomen_twist": (0, -35, -45, -25, 0),
    "left_shoulder_flex": (0, 65, 170, 155, 20),
    "left_shoulder_abduct": (8, 15, 15, 45, 40),
    "left_elbow": (20, 40, 40, 50, 120),
    "right_shoulder_flex": (0, 20, 10, 45, 20),
    "right_shoulder_abduct": (8, -15, -35, 15, 40),
    "right_elbow": (20, 20, 25, 80, 120),
    "left_hip_flex": (5, 55, -15, -20, 5),
    "left_hip_abduct": (0, 25, -20, 50, 0),
    "left_knee": (10, 45, 65, 40, 10),
    "right_hip_flex": (5, 20, 70, 35, 5),
    "right_hip_abduct": (0, -5, -5, 30, 0),
    "right_knee": (10, 90, 65, 30, 10),
}
_ON_BACK = (0.0, 0.0, 0.3, np.sqrt(0.5), 0.0, -np.sqrt(0.5), 0.0, *STANDING_POSE)


class _FromTheBack(GetUp):
    def start(self, body: Sizes, random: Random) -> Start:
        return Start(np.array([_ON_BACK]), drop=True)


def faces_floor(qpos: np.ndarray) -> bool:
    return bool(Rotation.from_quat(qpos[3:7], scalar_first=True).as_matrix()[2, 0] < -0.7)


def simulated_roll(body: Body) -> np.ndarray:
    """`qpos` frames of `body` trying to roll from its back, with its head toward -X."""
    keys = np.tile(STANDING_POSE, (len(_PHASES), 1))
    keys[:, [JOINT_NAMES.index(name) for name in _KEYS]] = np.radians(list(_KEYS.values())).T
    episodes = Episodes(_FromTheBack, 1, shapes=body.shape, threads=1)
    episodes.reset()
    frames = []
    for target in CubicSpline(_PHASES, keys, bc_type="clamped")(np.linspace(0, 1, round(_SECONDS * CONTROL_HZ))):
        episodes.step([(target - STANDING_POSE) / ACTION_SCALE], observe=False)
        frames.append(episodes.sim.qpos[0].copy())
    return np.array(frames)


def rolled_into(roll: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """`roll`, moved to end where `rise` begins and blended into it, followed by `rise`. Both are (T, 35)."""
    rolling, prone = (Rotation.from_quat(qpos[..., 3:7], scalar_first=True) for qpos in (roll, rise[0]))
    ours, theirs = (np.arctan2(*rotation.apply((0, 0, 1))[1::-1]) for rotation in (rolling[-1], prone))
    turn = Rotation.from_rotvec((0, 0, theirs - ours))
    moved = roll.copy()
    moved[:, :3] = turn.apply(roll[:, :3] - roll[-1, :3] * (1, 1, 0)) + rise[0, :3] * (1, 1, 0)
    moved[:, 3:7] = (turn * rolling).as_quat(scalar_first=True)
    moved[:, 3:7] *= np.sign(moved[-1, 3:7] @ rise[0, 3:7])
    blend = (1 - np.cos(np.linspace(0, np.pi, _BLEND_FRAMES)))[:, None] / 2
    moved[-_BLEND_FRAMES:] += blend * (rise[0] - moved[-_BLEND_FRAMES:])
    moved[:, 3:7] /= np.linalg.norm(moved[:, 3:7], axis=1, keepdims=True)
    return np.vstack([moved, rise])
