"""Practice for a student, which must also get up after a fall and keep its balance under any latent."""

from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, HEAD
from shapegym.sim.state import Array, Memory, State
from shapegym.tasks.draws import Noise
from shapegym.tasks.task import Bodies, Random, Start
from shapegym.training.tracker.practice import Practice
from shapegym.training.tracker.rising import Falling

_FALLS, _RANDOM = 0.05, 0.25  # shares of the episodes that start under an upright reference
_RISING_SECONDS = 5
_RANDOM_SECONDS = (0.5, 2.5)


class Recovering(Practice):
    """Some episodes begin with a fall. Others begin with `random_steps`, in which the student holds a random latent.

    That leads it to the edge of a fall, where no clip goes, and there the teacher shows it how to catch itself.
    """

    memory = MappingProxyType({**Practice.memory, "random_steps": np.array(0)})

    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        start, fall = super().start(body, random), Falling().start(body, random)
        memory, count = start.memory, len(body.rows)
        upright = memory["link_position"][:, HEAD, 2] > 0.9 * body.shoulder_height
        lot = self._generator.random(count)
        falls, strays = upright & (lot < _FALLS), upright & (lot > 1 - _RANDOM)
        start.qpos[falls, 2:], np.asarray(start.qvel)[falls] = fall.qpos[falls, 2:], np.asarray(fall.qvel)[falls]
        steps = (CONTROL_HZ * self._generator.uniform(*_RANDOM_SECONDS, count)).astype(int) * strays
        memory["rejoining"][falls | strays] = True
        memory["last_frame"][falls] = memory["frame"][falls] + _RISING_SECONDS * CONTROL_HZ
        memory["last_frame"][strays] = (memory["frame"] + steps + CONTROL_HZ // 2)[strays]
        return Start(start.qpos, qvel=start.qvel, memory={**memory, "random_steps": steps})

    def advance(self, state: State, noise: Noise) -> Memory:
        new, steps = super().advance(state, noise), np.maximum(state.memory["random_steps"] - 1, 0)
        return {**new, "random_steps": steps, "rejoining": new["rejoining"] | (steps > 0)}

    def failed(self, state: State) -> Array:
        return super().failed(state) & ~state.memory["rejoining"]
