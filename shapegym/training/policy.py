"""The actor and critic that `shapegym train` gives to stable-baselines3."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from avatar.support.soap import Soap
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.training import mirror
from shapegym.training.networks import Normalizer, block_slices, perceptron
from shapegym.training.recipe import Recipe

_RADIANS_AN_OUTPUT = 0.5
_QUIET_STEPS = 16  # on average
_RESIDUAL_NOISE = 1 / 3  # of the latents': it is held for a sixth of a second, and no decoder makes it harmless


class _Actor(nn.Module):
    """Mean actions. PD targets are the network's offsets from a blend of the standing pose and the current one."""

    standing: Tensor
    scale: Tensor

    def __init__(self, normalizer: Normalizer, network: nn.Module, angles: slice, follow: float) -> None:
        super().__init__()
        self.layers, self.angles, self.follow = nn.Sequential(normalizer, network), angles, follow
        self.register_buffer("standing", torch.tensor(STANDING_POSE, dtype=torch.float32), persistent=False)
        self.register_buffer("scale", torch.tensor(ACTION_SCALE, dtype=torch.float32), persistent=False)

    def forward(self, observation: Tensor) -> Tensor:
        offset = _RADIANS_AN_OUTPUT * self.layers(observation)
        return (offset + self.follow * (observation[:, self.angles] - self.standing)) / self.scale


def _outputs(recipe: Recipe, width: int) -> tuple[mirror.Mirror, np.ndarray]:
    """How actions mirror, and what to divide the recipe's noise by for each."""
    if not recipe.skills:
        return mirror.ACTION, ACTION_SCALE
    if not recipe.residual:
        return mirror.swapped_halves(width), np.ones(width)
    sizes = width - len(ACTION_SCALE), len(ACTION_SCALE)
    return mirror.joined([mirror.swapped_halves(sizes[0]), mirror.ACTION]), np.repeat([1.0, 1 / _RESIDUAL_NOISE], sizes)


class ShapePolicy(ActorCriticPolicy):
    """Normalises observations itself, so its weights are all that is needed to run it.

    `layout` is the environment's `observation_layout`. Given its mirror, `inputs`, the networks are symmetric.
    """

    initial_log_std: Tensor

    def __init__(
        self,
        *args: Any,
        layout: Mapping[str, int],
        inputs: mirror.Mirror | None,
        recipe: Recipe,
        **kwargs: Any,
    ) -> None:
        kwargs["net_arch"] = []  # all the layers are in `action_net` and `value_net`
        with torch.random.fork_rng(devices=[]):  # those that are replaced below must not use up the seed
            super().__init__(*args, **kwargs)
        self._limits_latents = bool(recipe.latent_limit)
        self.quiet_chance = 0.0  # the chance at each step that an exploring environment falls quiet
        self.quiet_steps: list[np.ndarray] = []
        self._quiet = np.zeros(1, dtype=bool)
        width = sum(layout.values())
        outputs, scale = _outputs(recipe, self.action_space.shape[0])  # type: ignore[index]
        actor, critic = (
            perceptron(width, recipe.hidden, len(out.order), mirrors=(inputs, out) if inputs else None, gain=gain)
            for out, gain in ((outputs, 0.02), (mirror.unchanged(1), 0.3))
        )
        normalizer = Normalizer(width, inputs)
        angles = block_slices(layout)["joint_angles"]
        self.action_net = (
            nn.Sequential(normalizer, actor) if recipe.skills else _Actor(normalizer, actor, angles, recipe.follow)
        )
        self.value_net = nn.Sequential(normalizer, critic)  # type: ignore[assignment]
        self.log_std = nn.Parameter(torch.tensor(np.log(recipe.noise / scale), dtype=torch.float32))
        self.register_buffer("initial_log_std", self.log_std.detach().clone(), persistent=False)
        groups = [{"params": [*actor.parameters(), self.log_std]}, {"params": critic.parameters()}]
        self.optimizer = Soap(groups, lr=0.0)  # `ShapePPO` sets the rates

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Act in a rollout. Each environment explores until it falls quiet, and stays so for a while."""
        actions, values, _ = super().forward(obs, deterministic)
        draw = torch.rand(len(obs)).numpy()
        self._quiet = np.where(self._quiet, draw > 1 / _QUIET_STEPS, draw < self.quiet_chance)
        self.quiet_steps.append(self._quiet)
        quiet = torch.as_tensor(self._quiet, device=obs.device)[:, None]
        actions = torch.where(quiet, self.action_dist.mode(), actions)
        return actions, values, self.action_dist.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """With a limit on the latents, closeness to their prior stands in for the entropy that PPO rewards."""
        values, log_probability, entropy = super().evaluate_actions(obs, actions)
        if self._limits_latents:
            entropy = -self.action_dist.mode().square().mean(dim=1)
        return values, log_probability, entropy

    @property
    def normalizer(self) -> Normalizer:
        return self.value_net[0]  # type: ignore[index]
