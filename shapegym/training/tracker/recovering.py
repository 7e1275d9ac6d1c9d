"""Practice in which some episodes begin with a fall, so that a student also learns to get up."""

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, HEAD
from shapegym.sim.state import Array, State
from shapegym.tasks.task import Bodies, Random, Start
from shapegym.training.tracker.practice import Practice
from shapegym.training.tracker.rising import Falling

_FALLS = 0.06  # of the episodes under an upright reference
_SECONDS = 5


class Recovering(Practice):
    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        start, fall = super().start(body, random), Falling().start(body, random)
        memory = start.memory
        upright = memory["link_position"][:, HEAD, 2] > 0.9 * body.shoulder_height
        rows = np.flatnonzero(upright & (self._generator.random(len(upright)) < _FALLS))
        start.qpos[rows, 2:], np.asarray(start.qvel)[rows] = fall.qpos[rows, 2:], np.asarray(fall.qvel)[rows]
        memory["rejoining"][rows] = True
        memory["last_frame"][rows] = memory["frame"][rows] + _SECONDS * CONTROL_HZ
        return start

    def failed(self, state: State) -> Array:
        return super().failed(state) & ~state.memory["rejoining"]
