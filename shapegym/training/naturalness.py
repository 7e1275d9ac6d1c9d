"""A training-only reward for moving as the captured clips do, when acting through skills."""

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from shapegym.body.anatomy import LINKS
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.sb3 import ShapeVecEnv
from shapegym.evaluation.captured import captured_jerk
from shapegym.evaluation.quality import Skating, jerk
from shapegym.sim.cpu import Rows
from shapegym.tasks.task import speed_scale
from shapegym.training.recipe import Recipe

_SLIP, _STROLL = 0.3, 1.0  # m/s; the second is the base body's
_WALK_AND_RUN = (1.3, 3.0)  # m/s, of the captured clips on the base body


class NaturalVecEnv(ShapeVecEnv):
    """Takes the recipe's costs of jerk, skating and haste from the reward, each times `strength`."""

    def __init__(self, episodes: Episodes, recipe: Recipe) -> None:
        super().__init__(episodes)
        self.strength, self._recipe = 0.0, recipe
        self._history = np.zeros((3, episodes.count, len(LINKS), 3), np.float32)
        self._cost = np.zeros(episodes.count)
        runs = "running" in (episodes.task.gaits or ())
        self._captured = captured_jerk(BodyShape()), captured_jerk(BodyShape(), "running" if runs else "walking")
        self._skating = Skating(episodes.sim)

    def reset(self) -> np.ndarray:
        observation = super().reset()
        self._begin(np.arange(self.num_envs))
        return observation

    def _begin(self, rows: np.ndarray) -> None:
        self._history[:, rows] = self.episodes.sim.state().link_position[rows]
        self._skating.measure_feet(rows)

    def _measure(self, rows: Rows) -> None:
        state = self.episodes.sim.state()
        first, second, third = self._history[:, rows]
        now = state.link_position[rows].astype(np.float32)
        legs, scale, speed = state.body.legs[rows], speed_scale(state.body)[rows], state.norm(state.com_velocity[rows])
        # Where running is wanted, it is held to captured running, or the cost would be one on speed.
        captured = np.interp(speed / scale, _WALK_AND_RUN, self._captured)
        relative = jerk(first, second, third, now) / (captured * legs)
        self._history[:, rows] = second, third, now
        # Logarithms, so that exploration noise does not make falling early worth while.
        self._cost[rows] += self._recipe.smoothness * np.log1p(relative)
        self._cost[rows] += self._recipe.grip * np.nansum(np.log1p(self._skating(rows) / _SLIP), axis=1)
        hurry = speed / (_STROLL * scale).clip(max=self._recipe.top_speed) - 1
        self._cost[rows] += self._recipe.calm * hurry.clip(0.0, 0.6)

    def step_wait(self) -> VecEnvStepReturn:
        if self.strength and self.watch is None:  # measuring is put off until it counts
            self._begin(np.arange(self.num_envs))
            self.watch = self._measure
        self._cost[:] = 0.0
        observation, reward, done, infos = super().step_wait()
        self._begin(np.flatnonzero(done))
        return observation, (reward - self.strength * self._cost).astype(np.float32), done, infos
