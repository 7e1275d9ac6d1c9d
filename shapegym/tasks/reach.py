"""Hold the right hand at a point in the air."""

from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import RIGHT_HAND
from shapegym.body.model import Sizes
from shapegym.sim.state import Array, State, once_a_step
from shapegym.tasks import rewards
from shapegym.tasks.task import Random, Start, Task, standing_start

RADIUS = 0.15
_SPEED = 0.7


class Reach(Task):
    """Keep the right hand within 0.15 m of a goal up to 1 m away along each ground axis, from knee to overhead."""

    episode_seconds = 6.0
    gaits = ()
    ends_at_rest = True
    reward_weights = MappingProxyType(
        {
            "progress": 1.0,
            "closeness": 2.0,
            "goal": 0.7,
            "settled": 0.5,
            "balance": 1.0,
            "posture": 0.15,
            "rest_pose": 0.15,
            "effort": -0.5,
            "action_change": -0.7,
        }
    )

    def start(self, body: Sizes, random: Random) -> Start:
        height = random.uniform(0.4 * body.shoulder_height, body.shoulder_height + 0.7 * body.arm_length)
        goal = np.column_stack([random.uniform(-1.0, 1.0, 2), height])
        return Start(standing_start(body, random), goal)

    def observe(self, state: State) -> dict[str, Array]:
        from_hand = state.goal - state.link_position[:, RIGHT_HAND, :]
        # Saturates with distance, so that the last centimetres are not lost among the metres.
        aim = from_hand / (_miss(state)[:, None] + RADIUS)
        return {
            "goal_position": state.in_pelvis_frame(state.goal - state.pelvis_position),
            "goal_from_hand": state.in_pelvis_frame(aim),
            "goal_above_hand": from_hand[:, 2:],
        }

    def reward_terms(self, state: State) -> dict[str, Array]:
        xp = state.xp
        distance = _miss(state)
        reached = distance <= RADIUS
        offset = state.goal[:, :2] - state.qpos[:, :2]
        away = state.norm(offset)
        walking = rewards.approach(state, offset / (away[:, None] + 1e-6), _SPEED)
        goal = xp.astype(reached, distance.dtype)
        return {
            "progress": xp.where(reached | (away < 0.25 + 0.4 * state.body.arm_length), 1.0, walking),
            "closeness": 0.5 * (xp.exp(-distance) + xp.exp(-5.0 * distance)),
            "goal": goal,
            "settled": goal * rewards.stillness(state),
            "balance": goal * rewards.balance(state),
            "posture": rewards.posture(state),
            "rest_pose": rewards.rest_pose(state),
            "effort": rewards.effort(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state: State) -> Array:
        return _miss(state) <= RADIUS


@once_a_step
def _miss(state: State) -> Array:
    return state.norm(state.goal - state.link_position[:, RIGHT_HAND, :])
