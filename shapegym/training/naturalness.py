"""A training-only reward for moving as the captured clips do, when acting through skills."""

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from shapegym.body.anatomy import LINKS
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.sb3 import ShapeVecEnv
from shapegym.evaluation.captured import captured_walking_jerk
from shapegym.evaluation.quality import jerk
from shapegym.policies.skills import HOLD
from shapegym.sim.cpu import Rows

_WORST_JERK = 3.0  # times that of captured walking; beyond it the bonus is zero


class NaturalVecEnv(ShapeVecEnv):
    """Adds `smoothness` times a bonus for low jerk, and takes `conformity` times the latent's mean square.

    The first is a bonus because a cost would make falling early worth while.
    """

    def __init__(self, episodes: Episodes, smoothness: float, conformity: float) -> None:
        super().__init__(episodes)
        self._smoothness, self._conformity = smoothness, conformity
        self._history = np.zeros((3, episodes.count, len(LINKS), 3), np.float32)
        self._bonus = np.zeros(episodes.count)
        self._captured = captured_walking_jerk(BodyShape())
        self.watch = self._measure

    def _measure(self, rows: Rows) -> None:
        state = self.episodes.sim.state()
        first, second, third = self._history[:, rows]
        now = state.link_position[rows].astype(np.float32)
        relative = jerk(first, second, third, now) / (self._captured * state.body.legs[rows])
        self._bonus[rows] += np.maximum(_WORST_JERK - relative, 0.0)
        self._history[:, rows] = second, third, now

    def step_wait(self) -> VecEnvStepReturn:
        self._bonus[:] = 0.0
        observation, reward, done, infos = super().step_wait()
        self._history[:, done] = self.episodes.sim.state().link_position[done]
        unlikeliness = HOLD * np.square(self._actions).mean(axis=1)
        shaped = reward + self._smoothness * self._bonus - self._conformity * unlikeliness
        return observation, shaped.astype(np.float32), done, infos
