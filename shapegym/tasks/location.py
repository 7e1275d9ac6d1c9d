"""Walk to a spot and stand there."""

from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import PELVIS
from shapegym.body.model import Sizes
from shapegym.sim.state import Array, State, once_a_step
from shapegym.tasks import rewards
from shapegym.tasks.task import Random, Start, Task, standing_start

RADIUS = 0.5
_ARRIVED = 0.3
_SPEED = 1.1  # m/s on the base body; it grows with the square root of leg length, as walking speeds do


class Location(Task):
    """Stand with the pelvis within 0.5 m, horizontally, of a goal 2 to 5 m x sqrt(legs) away at any bearing."""

    episode_seconds = 10.0
    symmetric = True
    gaits = ("walking",)
    ends_at_rest = True
    reward_weights = MappingProxyType(
        {
            "progress": 2.0,
            "facing": 0.3,
            "goal": 0.7,
            "settled": 0.7,
            "balance": 1.0,
            "posture": 0.4,
            "rest_pose": 0.4,
            "effort": -0.5,
            "action_change": -0.7,
        }
    )

    def start(self, body: Sizes, random: Random) -> Start:
        distance = random.uniform(2.0, 5.0) * np.sqrt(body.legs)
        bearing = random.uniform(-np.pi, np.pi)
        goal = np.stack([distance * np.cos(bearing), distance * np.sin(bearing), np.zeros_like(distance)], axis=1)
        return Start(standing_start(body, random), goal)

    def observe(self, state: State) -> dict[str, Array]:
        offset, distance = _way_to_goal(state)
        near = offset / state.xp.maximum(distance, 1.0)[:, None]
        return {
            "goal_direction": (near[:, None, :] @ state.link_rotation[:, PELVIS, :2, :])[:, 0, :],
            "goal_distance": state.xp.minimum(distance, 3.0)[:, None],
        }

    def reward_terms(self, state: State) -> dict[str, Array]:
        xp = state.xp
        offset, distance = _way_to_goal(state)
        direction = offset / (distance[:, None] + 1e-6)
        arrived = distance < _ARRIVED
        reached = xp.astype((distance <= RADIUS) & state.standing, distance.dtype)
        facing = 0.5 + 0.5 * xp.vecdot(state.link_rotation[:, PELVIS, :2, 0], direction)
        return {
            "progress": xp.where(arrived, 1.0, rewards.approach(state, direction, self.walking_speed(state))),
            "facing": xp.where(distance <= RADIUS, 1.0, facing),
            "goal": reached / (1.0 + (distance / RADIUS) ** 2),
            "settled": reached * rewards.stillness(state),
            "balance": reached * rewards.balance(state),
            "posture": rewards.posture(state),
            "rest_pose": rewards.rest_pose(state),
            "effort": rewards.effort(state),
            "action_change": rewards.action_change(state),
        }

    def walking_speed(self, state: State) -> Array:
        """(N,) m/s toward the goal, beyond which the reward stops growing."""
        return _SPEED * state.xp.sqrt(state.body.legs)

    def goal_reached(self, state: State) -> Array:
        return (_way_to_goal(state)[1] <= RADIUS) & state.standing


@once_a_step
def _way_to_goal(state: State) -> tuple[Array, Array]:
    offset = state.goal[:, :2] - state.qpos[:, :2]
    return offset, state.norm(offset)
