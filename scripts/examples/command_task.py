"""A command that changes during an episode. Train it with `shapegym train command_task:ShapeCommand-v0`."""

from types import MappingProxyType

import numpy as np

import shapegym
from shapegym import rewards

STEPS_A_COMMAND = 90


class Command(shapegym.Task):
    """Move at a horizontal velocity that is drawn anew every 3 s, and keep the mean error under 0.5 m/s."""

    episode_seconds = 9.0
    symmetric = True
    reward_weights = MappingProxyType({"velocity": 2.0, "posture": 0.4, "action_change": -0.7})
    memory = MappingProxyType({"command": np.zeros(3), "total_error": np.array(0.0)})

    def start(self, body, random):
        return shapegym.Start(shapegym.standing_start(body, random), memory={"command": self.draw(body, random)})

    def advance(self, state, noise):
        due = state.steps % STEPS_A_COMMAND == 0
        return {
            "command": np.where(due[:, None], self.draw(state.body, noise), state.memory["command"]),
            "total_error": state.memory["total_error"] + self.error(state),
        }

    def observe(self, state):
        return {"command": state.in_pelvis_frame(state.memory["command"])}

    def reward_terms(self, state):
        return {
            "velocity": state.xp.exp(-self.error(state)),
            "posture": rewards.posture(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state):
        return self.error(state) < 0.5

    def succeeded(self, state):
        return state.memory["total_error"] < 0.5 * state.steps

    def draw(self, body, random):
        return random.normal(0.0, 0.6, 3) * [1, 1, 0] * np.sqrt(body.legs)[:, None]

    def error(self, state):
        return state.norm((state.com_velocity - state.memory["command"])[:, :2])


shapegym.register_task("ShapeCommand-v0", Command)
