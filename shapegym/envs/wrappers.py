"""Wrappers of a single environment. The vector and SB3 views take the same things as keywords."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.shape import Shapes
from shapegym.envs.episodes import OBSERVATION_LIMIT, Episodes
from shapegym.envs.shapes import Ranges, Weights
from shapegym.envs.single import ShapeEnv
from shapegym.policies.skills import HOLD, Skills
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

    `ranges` looks like `{"legs": (0.5, 2), "arms": (0.5, 1.5)}`.
    """

    def __init__(
        self, env: gym.Env, shapes: Shapes | None = None, weights: Weights | None = None, ranges: Ranges | None = None
    ) -> None:
        RecordConstructorArgs.__init__(self, shapes=shapes, weights=weights, ranges=ranges)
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


class SkillActions(gym.Wrapper, RecordConstructorArgs):
    """Actions are the latents of `skills`, a shipped embedding's name or a run's folder, each held for five steps.

    The reward and `info["reward_terms"]` are sums over those steps. Wrappers beneath this one see every step.
    """

    def __init__(self, env: gym.Env, skills: str | os.PathLike[str] | Skills = "universal") -> None:
        self.skills = Skills.of(skills)
        RecordConstructorArgs.__init__(self, skills=self.skills.name)
        self._episodes = episodes_of(env)
        if skills_of(env) is not None:
            raise ValueError("This environment's actions are already skill latents")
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
    wrapper = find_wrapper(env, SkillActions)
    return wrapper.skills if isinstance(wrapper, SkillActions) else episodes_of(env).skills


def find_wrapper(env: gym.Env, kind: type[gym.Wrapper]) -> gym.Wrapper | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, kind):
            return env
        env = env.env
    return None


def is_conditioned(env: gym.Env) -> bool:
    return episodes_of(env).conditioning or find_wrapper(env, ShapeConditioning) is not None
