"""Walk and run as commanded."""

from math import cos, radians
from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, JOINT_NAMES, PELVIS
from shapegym.body.model import Sizes
from shapegym.sim.state import Array, Memory, State, once_a_step
from shapegym.tasks import rewards
from shapegym.tasks.draws import Draws, Noise
from shapegym.tasks.task import Random, Start, Task, speed_scale, standing_start

# Speeds are in m/s on the base body, and grow by `speed_scale`.
TOP_SPEED = 3.5
FACES_ITS_WAY = 1.2  # above this speed, the commanded facing is along the velocity
_TOLERANCE = 0.4
_JOG, _RUN = 1.8, 2.5  # between these, the arms are asked to bend
_ALIGNED = cos(radians(30))
_COMMAND_STEPS = 4 * CONTROL_HZ
ELBOWS = tuple(JOINT_NAMES.index(f"{side}_elbow") for side in ("left", "right"))
_BENT = radians(80)


def command(speed: np.ndarray, bearing: np.ndarray, facing: np.ndarray, body: Sizes) -> Memory:
    """The memory for a `speed` in m/s at a world `bearing`, (n,) each. The angle `facing` counts only when slow."""
    facing = np.where(speed > FACES_ITS_WAY * speed_scale(body), bearing, facing)
    along, toward = (np.column_stack([np.cos(each), np.sin(each), np.zeros(len(each))]) for each in (bearing, facing))
    return {"velocity": speed[:, None] * along, "facing": toward}


def _drawn_command(body: Sizes, random: Draws) -> Memory:
    speed = random.uniform(0.0, TOP_SPEED) * speed_scale(body)
    return command(speed, random.uniform(-np.pi, np.pi), random.uniform(-np.pi, np.pi), body)


class Steer(Task):
    """Follow a velocity and a facing, which are drawn anew every 4 s.

    Over each command's last second, the pelvis's mean velocity must be within 0.4 m/s x `speed_scale` of it, and its
    mean heading within 30 degrees.
    """

    episode_seconds = 12.0
    symmetric = True
    gaits = ("walking", "running")
    ends_at_rest = False
    memory = MappingProxyType(
        {
            "velocity": np.zeros(3),  # the command, in the world
            "facing": np.array([1.0, 0.0, 0.0]),
            "last_second_from": np.zeros(3),  # where the pelvis was when the command's last second began
            "headings": np.zeros(2),  # the sum of its headings since then
            "followed": np.array(0),  # of the commands that are over
        }
    )
    reward_weights = MappingProxyType(
        {
            "progress": 4.5,
            "velocity": 1.0,
            "facing": 2.5,
            "bent_arms": 0.6,
            "posture": 0.3,
            "effort": -0.5,
            "action_change": -0.5,
        }
    )

    def start(self, body: Sizes, random: Random) -> Start:
        return Start(standing_start(body, random), memory=_drawn_command(body, random))

    def advance(self, state: State, noise: Noise) -> Memory:
        memory, left = state.memory, -state.steps % _COMMAND_STEPS
        early, over = left[:, None] >= CONTROL_HZ, left == 0
        headings = np.where(early, 0.0, memory["headings"] + state.heading)
        since = np.where(early, state.pelvis_position, memory["last_second_from"])
        changes = {"last_second_from": since, "headings": headings}
        if over.any():
            miss = state.norm(state.pelvis_position - since - memory["velocity"])
            aligned = np.vecdot(headings, memory["facing"][:, :2]) >= _ALIGNED * state.norm(headings)
            changes["followed"] = memory["followed"] + (over & aligned & (miss <= _TOLERANCE * speed_scale(state.body)))
            for name, new in _drawn_command(state.body, noise).items():
                changes[name] = np.where(over[:, None], new, memory[name])
        return changes

    def observe(self, state: State) -> dict[str, Array]:
        xp, memory, (error, miss) = state.xp, state.memory, _velocity_error(state)
        # Saturates, so that the last tenths of a m/s are not lost among the rest.
        aim = (error / (miss[:, None] + _TOLERANCE))[:, None, :] @ state.link_rotation[:, PELVIS, :2, :]
        local = state.in_pelvis_frame(xp.stack([memory["velocity"] / _scale(state), memory["facing"]], axis=1))
        return {"command_velocity": local[:, 0, :], "command_facing": local[:, 1, :], "velocity_error": aim[:, 0, :]}

    def reward_terms(self, state: State) -> dict[str, Array]:
        xp, miss, alignment = state.xp, _velocity_error(state)[1], _alignment(state)
        speed = state.norm(state.memory["velocity"] / _scale(state))
        # The share of the command that is achieved: 0 at a standstill, whatever the speed. If standing paid well, as
        # it would by facing the right way, a policy would never risk a fall to run.
        achieved = 1.0 - miss / xp.maximum(speed, 2 * _TOLERANCE)
        facing = 0.25 * (1.0 + alignment) + 0.5 / (1.0 + (1.0 - alignment) / (1.0 - _ALIGNED))
        running = xp.clip((speed - _JOG) / (_RUN - _JOG), 0.0, 1.0)
        left, right = (xp.clip(state.angles[:, elbow] / _BENT, 0.0, 1.0) for elbow in ELBOWS)
        return {
            "progress": 0.2 + 0.8 * xp.maximum(achieved, -0.25),
            "velocity": 1.0 / (1.0 + (miss / _TOLERANCE) ** 2),
            "facing": facing * (0.25 + 0.75 * xp.maximum(achieved, 0.0)),
            "bent_arms": running * 0.5 * (left + right),
            "posture": rewards.posture(state),
            "effort": rewards.effort(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state: State) -> Array:
        return (_velocity_error(state)[1] <= _TOLERANCE) & (_alignment(state) >= _ALIGNED)

    def succeeded(self, state: State) -> Array:
        followed = state.memory["followed"]
        return (followed > 0) & (followed == state.steps // _COMMAND_STEPS)

    def arrows(self, state: State) -> Array:
        """The way that the body would cover in half a second, and a short one for the facing."""
        return np.stack([0.5 * state.memory["velocity"], 0.5 * _scale(state) * state.memory["facing"]], axis=1)


@once_a_step
def _scale(state: State) -> Array:
    return speed_scale(state.body)[:, None]


@once_a_step
def _velocity_error(state: State) -> tuple[Array, Array]:
    """Horizontal and in the base body's m/s, and its length. The centre of mass sways less than the pelvis does."""
    error = (state.memory["velocity"][:, :2] - state.com_velocity[:, :2]) / _scale(state)
    return error, state.norm(error)


@once_a_step
def _alignment(state: State) -> Array:
    return state.xp.vecdot(state.heading, state.memory["facing"][:, :2])
