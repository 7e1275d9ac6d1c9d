"""The Gymnasium vector view: an episode that has ended is reset by the next step."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from avatar.support.extras import require_extra
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.interop import PlainSpec
from shapegym.envs.registry import task_of
from shapegym.envs.screen import RENDER_MODES, Screen
from shapegym.envs.shapes import with_scales
from shapegym.envs.snapshot import Snapshot
from shapegym.envs.transition import Transition
from shapegym.sim.cpu import ALL


class ShapeVectorEnv(PlainSpec, VectorEnv):
    """`num_envs` humanoids doing `task`. Keywords are those of `Episodes`; without any, all have the base body.

    With `tensors`, observations, rewards and the two flags are torch tensors on `device`, and actions may be.
    """

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        *,
        render_mode: str | None = None,
        tensors: bool = False,
        **options: Any,
    ) -> None:
        options = with_scales(options)
        if not any(options.get(key) is not None for key in ("shapes", "weights", "ranges")):
            options["shapes"] = "all" if options.get("randomize") else BodyShape()
        self.episodes = episodes = Episodes(task_of(task), num_envs, **options)
        self.set_shapes = episodes.set_shapes
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = {
            "autoreset_mode": AutoresetMode.NEXT_STEP,
            "render_modes": list(RENDER_MODES),
            "render_fps": episodes.decisions_a_second,
        }
        self.single_observation_space, self.single_action_space = episodes.observation_space, episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._screen = Screen(episodes, render_mode)
        self._ended = np.zeros(num_envs, dtype=bool)
        self._tensors = None
        if tensors:
            require_extra("train", "torch")
            from shapegym.envs.tensors import Tensors

            self._tensors = Tensors(episodes)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A whole-number `seed` gives environment i the seed `seed + i`.

        `options` may hold Gymnasium's `"reset_mask"`, and a `"shape"` for every environment: from now on, or for one
        episode under randomization.
        """
        options = options or {}
        if not set(options) <= {"shape", "reset_mask"}:
            raise ValueError(f"The reset options are 'shape' and 'reset_mask', but got {list(options)}")
        mask = np.asarray(options.get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, at least one of them true")
        chosen = [self.episodes.choose_shape(options["shape"])] * int(mask.sum()) if "shape" in options else None
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(int(seed), int(seed) + self.num_envs)
        if seed is not None:
            self.episodes.seed([each if row >= len(mask) or mask[row] else None for row, each in enumerate(seed)])
        self.episodes.reset(np.flatnonzero(mask), chosen)
        self._ended &= ~mask
        self._screen.refresh_window()
        shapes = np.array([self.episodes.shape(row) for row in range(self.num_envs)])
        observation = self.episodes.observation()
        return self._tensors.of(observation) if self._tensors else observation, {"shape": shapes, "_shape": mask}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        episodes, running, tensors = self.episodes, ~self._ended, self._tensors
        actions = tensors.to_numpy(actions) if tensors else actions
        if np.shape(actions) != self.action_space.shape:
            raise ValueError(f"The action has shape {np.shape(actions)}, but must have shape {self.action_space.shape}")
        ended = np.flatnonzero(self._ended)
        starts = []

        def restart() -> None:
            starts.append(episodes.reset(ended))

        if len(ended) == self.num_envs:  # a task is never asked about an empty batch
            restart()
            step = Transition.of_none(starts[0].shape[1], len(episodes.reward_weights)).spread(running)
        elif len(ended):
            moving = np.flatnonzero(running)
            actions = np.asarray(actions).take(moving, axis=0)
            step = episodes.act(actions, moving, observe=not tensors, meanwhile=restart).spread(running)
        else:
            step = episodes.act(actions, ALL, observe=not tensors)
        observation: Any = tensors.observation() if tensors else step.observation
        if starts:
            observation[ended] = tensors.of(starts[0]) if tensors else starts[0]
        terms = dict(zip(episodes.reward_weights, step.reward_terms.T, strict=True))
        info: dict[str, Any] = {"reward_terms": terms, "_reward_terms": running}
        terms |= {f"_{name}": running for name in terms}
        self._ended = step.terminated | step.truncated
        finals = [episodes.final_info(row, step) for row in np.flatnonzero(self._ended).tolist()]
        for name in finals[0] if finals else ():
            values = np.array([final[name] for final in finals])
            info[name], info[f"_{name}"] = np.empty(self.num_envs, values.dtype), self._ended.copy()
            info[name].fill(None)  # which is False among flags
            info[name][self._ended] = values
        self._screen.refresh_window()
        if tensors:
            reward, terminated, truncated = map(tensors.outcome, (step.reward, step.terminated, step.truncated))
            return observation, reward, terminated, truncated, info
        return observation, step.reward, step.terminated, step.truncated, info

    def get_state(self) -> Snapshot:
        """A copy of all that decides how the episodes go on, and how the next ones begin."""
        return self.episodes.get_state()

    def set_state(self, saved: Snapshot) -> Any:
        """Go back to what `get_state` gave, here or in another batch made alike, and return the observations."""
        observation = self.episodes.set_state(saved)
        self._ended = ~np.isin(np.arange(self.num_envs), self.episodes.running_rows())
        self._screen.refresh_window()
        return self._tensors.of(observation) if self._tensors else observation

    def render(self) -> Any:
        return tuple(self._screen.draw_batch()) if self.render_mode == "rgb_array" else self._screen.draw(0)

    def close_extras(self, **kwargs: Any) -> None:
        self._screen.close()
