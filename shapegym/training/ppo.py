"""stable-baselines3's PPO, with a step size that follows the size of each update."""

from math import ceil
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from shapegym.envs.sb3 import ShapeVecEnv
from shapegym.training import mirror
from shapegym.training.policy import ShapePolicy
from shapegym.training.recipe import Recipe

_CRITIC_RATE = 1e-3
_LATE_HORIZONS = 4
_LATENT_MULTIPLIERS = (0.05, 1.2)  # any higher, and a policy stops catching itself when it stumbles
_FINAL_NOISE = 0.18  # as a share of the initial noise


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
        episodes, layout = env.episodes, env.episodes.observation_layout
        super().__init__(
            ShapePolicy,
            VecNormalize(env, norm_obs=False, gamma=recipe.gamma),
            learning_rate=lambda _: self.actor_rate,
            n_steps=recipe.horizon,
            batch_size=max(2, recipe.envs * recipe.horizon // recipe.minibatches),
            n_epochs=recipe.epochs,
            gamma=recipe.gamma,
            gae_lambda=recipe.gae_lambda,
            ent_coef=recipe.entropy,
            clip_range=0.3,
            normalize_advantage=False,  # `train` does, over the steps that explored
            max_grad_norm=2.0,
            seed=recipe.seed,
            device=device,
            policy_kwargs={
                "layout": layout,
                "inputs": mirror.of_task(episodes.task, layout) if episodes.task.symmetric else None,
                "recipe": recipe,
            },
        )
        self.policy.optimizer.register_step_pre_hook(self._set_critic_rate)

    @property
    def progress(self) -> float:
        return min(1.0, self.num_timesteps / self.recipe.samples)

    def _set_critic_rate(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """stable-baselines3 gives every group the actor's rate, so the critic takes its own before each step."""
        optimizer.param_groups[-1]["lr"] = _CRITIC_RATE * annealing(self.progress) ** 0.5

    def train(self) -> None:
        policy, advantages = self.policy, self.rollout_buffer.advantages
        # A quiet step says nothing about which way to move the policy; it only carries the return along.
        explored = ~np.array(policy.quiet_steps)
        policy.quiet_steps.clear()
        share = max(explored.mean(), 0.1)
        if explored.sum() > 1:
            advantages[:] = (advantages - advantages[explored].mean()) / (advantages[explored].std() + 1e-8)
        advantages *= explored / share
        super().train()
        kl = self.logger.name_to_value["train/approx_kl"] / share
        self.actor_rate = adapted_rate(self.actor_rate, kl, self.recipe.kl * annealing(self.progress))
        self.set_exploration()
        if self.recipe.latent_limit:
            self._adapt_latent_multiplier(self.recipe.latent_limit * (2 - self.recipe.weaned(self.progress)))
        # Only between updates: the stored log-probabilities were computed under the old statistics.
        policy.normalizer.update(torch.as_tensor(self.rollout_buffer.observations[::5], device=self.device))
        # The last failures are rare, so late updates need more experience each to see them.
        horizons_left = ceil((self.recipe.samples - self.num_timesteps) / (self.recipe.horizon * self.n_envs))
        self.n_steps = self.recipe.horizon * (min(_LATE_HORIZONS, horizons_left) if 0.45 <= self.progress < 1 else 1)
        self.rollout_buffer.buffer_size = self.n_steps  # it is allocated anew for every rollout

    def _adapt_latent_multiplier(self, limit: float) -> None:
        """The Lagrange multiplier of their size: left alone, latents drift far beyond any that the clips need."""
        size = self.logger.name_to_value["train/entropy_loss"] ** 0.5
        self.ent_coef = float(np.clip(self.ent_coef * np.clip(size / limit, 0.7, 1.4) ** 0.3, *_LATENT_MULTIPLIERS))
        self.logger.record("train/latent_multiplier", self.ent_coef)

    def set_exploration(self) -> None:
        """Wean the policy off its noise.

        It learns to let even faint noise start its steps, and then topples when evaluated without any. Shrinking
        the noise to nothing would starve the gradient, so later in a run it comes in bursts, with quiet between.
        """
        weaning = self.recipe.weaned(self.progress)
        initial, final = self.policy.initial_log_std, np.log(_FINAL_NOISE)
        self.policy.log_std.data.clamp_(initial + final, initial + weaning * final)
        self.policy.quiet_chance = weaning * self.recipe.hush
