"""The stable-baselines3 view: an episode that ends is reset within the same step."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from shapegym.envs.episodes import Episodes
from shapegym.envs.registry import task_of
from shapegym.envs.screen import RENDER_MODES, Screen
from shapegym.envs.shapes import with_scales
from shapegym.envs.snapshot import Snapshot
from shapegym.sim.cpu import Rows


class ShapeVecEnv(VecEnv):
    """Reports `info["episode"]` itself, so it needs no Monitor."""

    def __init__(self, episodes: Episodes, render_mode: str | None = None) -> None:
        self.episodes, self.render_mode = episodes, render_mode
        self.set_shapes = episodes.set_shapes
        self.watch: Callable[[Rows], None] | None = None  # told which rows moved after each 30 Hz step
        self._screen = Screen(episodes, render_mode)
        self._returns = np.zeros(episodes.count)
        self._lengths = np.zeros(episodes.count, dtype=int)
        super().__init__(episodes.count, episodes.observation_space, episodes.action_space)
        metadata: dict[str, Any] = {"render_modes": list(RENDER_MODES), "render_fps": episodes.decisions_a_second}
        self.metadata = metadata

    def reset(self) -> np.ndarray:
        if any(self._options):
            self._reset_options()
            raise ValueError("This view takes no reset options; change bodies with set_shapes")
        self.episodes.seed(self._seeds)
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return self.episodes.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        step = self.episodes.act(self._actions, watch=self.watch)
        names = tuple(self.episodes.reward_weights)
        infos: list[dict[str, Any]] = [
            {"reward_terms": dict(zip(names, terms, strict=False))} for terms in step.reward_terms.tolist()
        ]
        self._returns += step.reward
        self._lengths += 1
        done = step.terminated | step.truncated
        ended = np.flatnonzero(done)
        for row in ended.tolist():
            infos[row] |= self.episodes.final_info(row, step) | {
                "terminal_observation": step.observation[row].copy(),
                "TimeLimit.truncated": bool(step.truncated[row]),
                "episode": {"r": float(self._returns[row]), "l": int(self._lengths[row])},
            }
        if len(ended):
            self._returns[ended] = self._lengths[ended] = 0
            step.observation[ended] = self.episodes.reset(ended)
        self._screen.refresh_window()
        return step.observation, step.reward.astype(np.float32), done, infos

    def get_state(self) -> Snapshot:
        """A copy of all that decides how the episodes go on, and how the next ones begin."""
        return replace(self.episodes.get_state(), view={"r": self._returns.copy(), "l": self._lengths.copy()})

    def set_state(self, saved: Snapshot) -> np.ndarray:
        """Go back to what `get_state` gave, here or in another batch made alike, and return the observations."""
        observation = self.episodes.set_state(saved)
        self._returns[:], self._lengths[:] = saved.view.get("r", 0.0), saved.view.get("l", 0)
        self._screen.refresh_window()
        return observation

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self._screen.draw_batch()

    def close(self) -> None:
        self._screen.close()

    # There are no environment objects inside, so attributes and methods are the batch's own.

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all(indices)
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._require_all(indices)
        return [getattr(self, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        # SB3 asks about Monitor to learn whether `info["episode"]` is there.
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]

    def _require_all(self, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError("These environments are one batch, so this applies to all of them: leave indices out")


def make_vec_env(
    env_id: str,
    n_envs: int = 512,
    *,
    seed: int | None = None,
    conditioning: bool = True,
    render_mode: str | None = None,
    **options: Any,
) -> ShapeVecEnv:
    """A VecEnv over all 35 bodies, conditioned on their shape. Other keywords are those of `Episodes`."""
    env = ShapeVecEnv(Episodes(task_of(env_id), n_envs, conditioning=conditioning, **with_scales(options)), render_mode)
    if seed is not None:
        env.seed(seed)
    return env
