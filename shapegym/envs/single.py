"""The Gymnasium view: a batch of one episode."""

import copy
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.selection import Shapes
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.interop import PlainSpec
from shapegym.envs.registry import task_of
from shapegym.envs.screen import RENDER_MODES, Screen
from shapegym.envs.shapes import Ranges, Weights, with_scales
from shapegym.envs.snapshot import Snapshot
from shapegym.sim.state import frozen

# All that a user might set in an MjData to steer a simulation.
_INPUTS = mujoco.mjtState.mjSTATE_FULLPHYSICS.value | mujoco.mjtState.mjSTATE_USER.value


class ShapeEnv(PlainSpec, gym.Env):
    """One humanoid doing `task`, of scales `legs` and `arms` or any `shape`. Other keywords are `Episodes`'."""

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": CONTROL_HZ}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        *,
        render_mode: str | None = None,
        width: int = 640,
        height: int = 480,
        **options: Any,
    ) -> None:
        options = {"shapes": BodyShape()} | with_scales(options)
        self.episodes = Episodes(task_of(task), 1, randomize=True, **options)
        self.observation_space, self.action_space = self.episodes.observation_space, self.episodes.action_space
        self.render_mode = render_mode
        self._screen = Screen(self.episodes, render_mode, width, height)
        self._own_model: mujoco.MjModel | None = None
        self._data: mujoco.MjData | None = None
        self._inputs_shown = b""

    @property
    def shape(self) -> BodyShape:
        return self.episodes.shape(0)

    @property
    def goal(self) -> np.ndarray | None:
        """The goal's world position, (3,), or None if the task has none."""
        return frozen(self.episodes.goal(0))

    @property
    def model(self) -> mujoco.MjModel:
        """The current body's model. It is this environment's own, so an edit cannot reach any other."""
        body = self.episodes.sim.bodies[0]
        if body.model is not self._own_model:
            self._own_model = copy.copy(body.model)
            self.episodes.sim.set_model(0, self._own_model)
        return self._own_model

    @property
    def data(self) -> mujoco.MjData:
        """The simulation, to read. Once asked for, it is brought up to date at every step and reset."""
        if self._data is None:
            self._data = mujoco.MjData(self.model)
            self._update_data()
        return self._data

    def _update_data(self) -> None:
        if self._data is not None:
            self.episodes.sim.read(0, self._data)
            self._inputs_shown = self._inputs()

    def _inputs(self) -> bytes:
        model = self.episodes.sim.bodies[0].model
        inputs = np.empty(mujoco.mj_stateSize(model, _INPUTS))
        mujoco.mj_getState(model, self._data, inputs, _INPUTS)
        return inputs.tobytes()

    def set_shapes(
        self, shapes: Shapes | None = None, weights: Weights | None = None, ranges: Ranges | None = None
    ) -> None:
        """Draw the body from these from the next reset on."""
        self.episodes.set_shapes(shapes, weights, ranges)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        """`options={"shape": ...}` sets the body until it is changed, or for one episode under randomization."""
        shapes = None
        if options:
            if set(options) != {"shape"}:
                raise ValueError(f"The only reset option is 'shape', but got {list(options)}")
            shapes = [self.episodes.choose_shape(options["shape"])]
        super().reset(seed=seed)
        self.episodes.generators[0] = self.np_random
        observation = self.episodes.reset(shapes=shapes)[0]
        self._show()
        return observation, {"shape": self.shape}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._data is not None and self._inputs() != self._inputs_shown:
            self._update_data()
            raise ValueError(
                "env.unwrapped.data was written to, but it is a copy of the simulation, so that has no effect."
                " To choose how episodes begin, override the task's start;"
                " to go back to an earlier step, use set_state"
            )
        step = self.episodes.act([action])
        info = {"reward_terms": dict(zip(self.episodes.reward_weights, step.reward_terms[0].tolist(), strict=True))}
        terminated, truncated = bool(step.terminated[0]), bool(step.truncated[0])
        if terminated or truncated:
            info |= self.episodes.final_info(0, step)
        self._show()
        return step.observation[0], float(step.reward[0]), terminated, truncated, info

    def get_state(self) -> Snapshot:
        """A copy of all that decides how the episode goes on, and how the next ones begin."""
        return self.episodes.get_state()

    def set_state(self, saved: Snapshot) -> np.ndarray:
        """Go back to what `get_state` gave, here or in another environment made alike, and return the observation."""
        observation = self.episodes.set_state(saved)[0]
        self.np_random = self.episodes.generators[0]
        self._show()
        return observation

    def _show(self) -> None:
        self._update_data()
        self._screen.refresh_window()

    def render(self) -> Any:
        return self._screen.draw(0)

    def close(self) -> None:
        self._screen.close()
