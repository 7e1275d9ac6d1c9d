"""Get up from the ground."""

from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import HEAD, JOINT_NAMES, LEFT_FOOT, RIGHT_FOOT
from shapegym.body.model import Sizes
from shapegym.sim.state import Array, State
from shapegym.tasks import rewards
from shapegym.tasks.task import Random, Start, Task

# Degrees. A fall catches each hinge anywhere in its range here, or within 15 degrees of zero if not listed.
_FALL_RANGES = {
    "abdomen_flex": (-10, 25),
    "shoulder_flex": (-20, 120),
    "shoulder_abduct": (5, 70),
    "shoulder_twist": (-60, 60),
    "elbow": (0, 110),
    "hip_flex": (-10, 55),
    "hip_abduct": (0, 25),
    "knee": (0, 85),
    "ankle_flex": (-40, 10),
}
_LOW, _HIGH = np.radians(
    [_FALL_RANGES.get(name.removeprefix("left_").removeprefix("right_"), (-15, 15)) for name in JOINT_NAMES]
).T


class GetUp(Task):
    """Stand up, from rest after a random fall on the back, front or side."""

    episode_seconds = 8.0
    ends_on_fall = False
    symmetric = True
    gaits = ()
    ends_at_rest = True
    reward_weights = MappingProxyType(
        {
            "height": 1.5,
            "upright": 0.6,
            "support": 0.7,
            "goal": 0.5,
            "settled": 0.7,
            "balance": 1.0,
            "rest_pose": 1.2,
            "effort": -0.5,
            "action_change": -0.5,
        }
    )

    def start(self, body: Sizes, random: Random) -> Start:
        # Tip the body over, toward +X and to within 20 degrees of level, after turning it about its own spine.
        tip, turn = random.uniform(np.radians(70), np.radians(110)) / 2, random.uniform(-np.pi, np.pi) / 2
        wxyz = [np.cos(tip) * np.cos(turn), np.sin(tip) * np.sin(turn), np.sin(tip) * np.cos(turn)]
        wxyz.append(np.cos(tip) * np.sin(turn))
        angles = random.uniform(_LOW, _HIGH, len(JOINT_NAMES))
        return Start(np.column_stack([np.zeros((len(tip), 3)), *wxyz, angles]), drop=True)

    def reward_terms(self, state: State) -> dict[str, Array]:
        xp = state.xp
        head = state.link_heights[:, HEAD] / state.body.shoulder_height
        height = 0.5 * (xp.minimum(head, 1.0) + xp.minimum(state.relative_height / 0.96, 1.0))
        left, right = state.link_position[:, LEFT_FOOT, :], state.link_position[:, RIGHT_FOOT, :]
        # How far the feet are from the spot on the ground under the centre of mass.
        beside = 0.5 * (left + right)[:, :2] - state.com[:, :2]
        squares = state.link_heights**2
        gap = xp.vecdot(beside, beside) + squares[:, LEFT_FOOT] + squares[:, RIGHT_FOOT]
        standing = xp.astype(state.standing, height.dtype)
        return {
            "height": height,
            "upright": 0.5 + 0.5 * state.uprightness,
            "support": height / (1.0 + gap / (0.25 * state.body.pelvis_height) ** 2),
            "goal": standing,
            "settled": standing * rewards.stillness(state),
            "balance": standing * rewards.balance(state),
            "rest_pose": height**2 * rewards.rest_pose(state),
            "effort": rewards.effort(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state: State) -> Array:
        return state.standing
