"""Wrappers of a single environment. The vector and SB3 views take the same things as keywords."""

import os
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.model import CONDITIONING_SIZE
from shapegym.body.selection import Shapes
from shapegym.envs.episodes import OBSERVATION_LIMIT, Episodes
from shapegym.envs.interop import plain_keywords
from shapegym.envs.shapes import Ranges, Weights
from shapegym.envs.single import ShapeEnv
from shapegym.policies.residual import residual_of, with_residual
from shapegym.policies.skills import HOLD, UNIVERSAL, Skills
from shapegym.tasks.observation import conditioning_vector


def episodes_of(env: gym.Env) -> Episodes:
    base = getattr(env, "unwrapped", None)
    if not isinstance(base, ShapeEnv):
        raise ValueError(
            f"Expected one shapegym environment from gym.make, not {env};"
            " vector environments take keywords instead of wrappers"
        )
    return base.episodes


class ShapeRandomization(gym.Wrapper, RecordConstructorArgs):
    """A new body at each reset: one of `shapes` (all 35 by default), by `weights` if given, or any in `ranges`.

    `ranges` looks like `{"legs": (0.5, 2), "arms": (0.5, 1.5)}`. A field that it leaves out keeps its value.
    """

    def __init__(
        self, env: gym.Env, shapes: Shapes | None = None, weights: Weights | None = None, ranges: Ranges | None = None
    ) -> None:
        RecordConstructorArgs.__init__(self, **plain_keywords({"shapes": shapes, "weights": weights, "ranges": ranges}))
        self.set_shapes = episodes_of(env).set_shapes
        self.set_shapes(shapes, weights, ranges)
        super().__init__(env)


class ShapeConditioning(gym.ObservationWrapper, RecordConstructorArgs):
    """Appends legs, arms, the lengths of thigh, shin, upper arm, forearm and torso, and mass to the observation."""

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        self._episodes = episodes_of(env)
        if is_conditioned(env):
            raise ValueError("This environment's observation already holds its shape")
        super().__init__(env)
        size = len(self.observation(np.zeros(env.observation_space.shape or ())))
        self.observation_space = gym.spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (size,), np.float32)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        shape = conditioning_vector(self._episodes.sim.all_sizes)[0]
        return np.concatenate([observation, shape], dtype=np.float32)


class WithoutShape(gym.ObservationWrapper, RecordConstructorArgs):
    """Takes the shape off the observation again, for a policy that was trained without it."""

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        size = len(self.observation(np.zeros(env.observation_space.shape or ())))
        self.observation_space = gym.spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (size,), np.float32)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[:-CONDITIONING_SIZE]


class SkillActions(gym.Wrapper, RecordConstructorArgs):
    """Actions are the latents of `skills`, a shipped embedding's name or a run's folder, each held for five steps.

    The reward and `info["reward_terms"]` are sums over those steps. Wrappers beneath this one see every step.
    The decoder senses the simulation itself, so one that changes observations must go above.
    With `residual`, 28 more numbers follow the latent, and each adds up to so many radians to a PD target.
    """

    def __init__(
        self, env: gym.Env, skills: str | os.PathLike[str] | Skills = UNIVERSAL, residual: float = 0.0
    ) -> None:
        self.skills = with_residual(skills, residual)
        corrected: dict[str, Any] = {"residual": residual} if (residual := residual_of(self.skills)) else {}
        RecordConstructorArgs.__init__(self, skills=self.skills.name, **corrected)
        self._episodes = episodes_of(env)
        if skills_of(env) is not None:
            raise ValueError("This environment's actions are already skill latents")
        if wrapper := next(filter(changes_observations, wrappers_of(env)), None):
            raise ValueError(
                f"The skill decoder senses the simulation itself, so {type(wrapper).__name__} would not change what it"
                " sees. To change what the policy sees, put that wrapper outside SkillActions"
            )
        super().__init__(env)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (self.skills.latent_size,), np.float32)
        self.metadata = {**env.metadata, "render_fps": CONTROL_HZ // HOLD}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, terms = 0.0, dict.fromkeys(self._episodes.reward_weights, 0.0)
        for _ in range(HOLD):
            decoded = self._episodes.decode(self.skills, [action])[0]
            observation, reward, terminated, truncated, info = self.env.step(decoded)
            total += float(reward)
            terms = {name: value + info["reward_terms"][name] for name, value in terms.items()}
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info | {"reward_terms": terms}


def skills_of(env: gym.Env) -> Skills | None:
    """The embedding whose latents are `env`'s actions, if any."""
    found = (wrapper.skills for wrapper in wrappers_of(env) if isinstance(wrapper, SkillActions))
    return next(found, episodes_of(env).skills)


def wrappers_of(env: gym.Env) -> Iterator[gym.Wrapper]:
    """From the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def is_conditioned(env: gym.Env) -> bool:
    deciding = (each for each in wrappers_of(env) if isinstance(each, ShapeConditioning | WithoutShape))
    return next((isinstance(each, ShapeConditioning) for each in deciding), episodes_of(env).conditioning)


def changes_observations(wrapper: gym.Wrapper) -> bool:
    """Other than by the shape at their end. A bare `gym.Wrapper` that keeps the space is taken not to."""
    if isinstance(wrapper, ShapeConditioning | WithoutShape | gym.wrappers.FlattenObservation):
        return False
    declared = isinstance(wrapper, gym.ObservationWrapper | gym.wrappers.MaxAndSkipObservation)
    return declared or wrapper.observation_space != wrapper.env.observation_space


def changes_actions(wrapper: gym.Wrapper) -> bool:
    """Other than by decoding latents, or by clipping, which the environment does anyway."""
    if isinstance(wrapper, SkillActions | gym.wrappers.ClipAction):
        return False
    declared = isinstance(wrapper, gym.ActionWrapper | gym.wrappers.RepeatAction)
    return declared or wrapper.action_space != wrapper.env.action_space
