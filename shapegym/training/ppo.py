"""stable-baselines3's PPO, with a step size that follows the size of each update."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from shapegym.envs.sb3 import ShapeVecEnv
from shapegym.training.policy import ShapePolicy
from shapegym.training.recipe import Recipe

_CRITIC_RATE = 1e-3


def annealing(progress: float) -> float:
    """1 for the first half of a run, then down to 0.1 at its end."""
    return float(np.interp(progress, (0.5, 1.0), (1.0, 0.1)))


def adapted_rate(rate: float, kl: float, wanted_kl: float) -> float:
    """The learning rate that moves the next update's KL divergence toward `wanted_kl`."""
    return float(np.clip(rate * np.clip(wanted_kl / max(kl, 1e-9), 0.5, 2.0) ** 0.5, 1e-6, 3e-3))


class ShapePPO(PPO):
    policy: ShapePolicy

    def __init__(self, env: ShapeVecEnv, recipe: Recipe, device: str) -> None:
        self.recipe = recipe
        self.actor_rate = 5e-4
        episodes = env.episodes
        super().__init__(
            ShapePolicy,
            VecNormalize(env, norm_obs=False, gamma=recipe.gamma),
            n_steps=recipe.horizon,
            batch_size=max(2, recipe.envs * recipe.horizon // recipe.minibatches),
            n_epochs=recipe.epochs,
            gamma=recipe.gamma,
            gae_lambda=recipe.gae_lambda,
            ent_coef=recipe.entropy,
            clip_range=0.3,
            max_grad_norm=2.0,
            seed=recipe.seed,
            device=device,
            policy_kwargs={
                "layout": episodes.observation_layout,
                "symmetric": episodes.task.symmetric,
                "recipe": recipe,
            },
        )

    @property
    def progress(self) -> float:
        return min(1.0, self.num_timesteps / self.recipe.samples)

    def _update_learning_rate(self, optimizers: Any) -> None:
        actor, critic = self.policy.optimizer.param_groups
        actor["lr"], critic["lr"] = self.actor_rate, _CRITIC_RATE * annealing(self.progress) ** 0.5
        self.logger.record("train/learning_rate", self.actor_rate)

    def train(self) -> None:
        super().train()
        kl = self.logger.name_to_value["train/approx_kl"]
        self.actor_rate = adapted_rate(self.actor_rate, kl, self.recipe.kl * annealing(self.progress))
        # Only between updates: the stored log-probabilities were computed under the old statistics.
        self.policy.normalizer.update(torch.as_tensor(self.rollout_buffer.observations[::5], device=self.device))
