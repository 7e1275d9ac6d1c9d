"""What the stages' updates share: a rollout, a gradient step, and PPO's loss."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from avatar.support import distributed
from shapegym.policies.skills import HOLD
from shapegym.training.precision import mixed_precision

HORIZON = 4 * HOLD
REFRESH = 60  # steps between SOAP's changes of basis
_LAMBDA, _CLIP = 0.9, 0.3
_EPOCHS, _MINIBATCHES = 2, 6


class Rollout(NamedTuple):
    """(HORIZON, N, ...) tensors; `observation` has one more step, to bootstrap from."""

    observation: Tensor
    target: Tensor
    log_probability: Tensor
    reward: Tensor
    failed: Tensor
    truncated: Tensor


def log_density(noise: Tensor, log_deviation: Tensor) -> Tensor:
    """Of normal `noise` (N, k), up to a constant."""
    return -((noise / log_deviation.exp()).square() / 2 + log_deviation).sum(dim=1)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, mixed: bool = False) -> None:
    """`mixed` lets the optimiser use mixed precision."""
    optimizer.zero_grad()
    loss.backward()
    distributed.average(parameter.grad for group in optimizer.param_groups for parameter in group["params"])
    for group in optimizer.param_groups:
        nn.utils.clip_grad_norm_(group["params"], 2.0)
    with mixed_precision(mixed):
        optimizer.step()


class PolicyGradient:
    """PPO on a rollout one update old: the clip is around the present policy, and samples are reweighted to it."""

    @torch.no_grad()
    def __init__(
        self,
        rollout: Rollout,
        log_probability: Callable[[Tensor, Tensor], Tensor],
        value: Callable[[Tensor], Tensor],
        gamma: float,
    ) -> None:
        self._log_probability, self._value = log_probability, value
        self.observation, self._target = rollout.observation[:-1].flatten(0, 1), rollout.target.flatten(0, 1)
        values = value(rollout.observation)
        # An episode cut short is worth about what its last state was; the next observation is another episode's.
        following = torch.where(rollout.truncated > 0, values[:-1], values[1:]) * (1 - rollout.failed)
        advantages = 3 * (1 - gamma) * rollout.reward + gamma * following - values[:-1]
        carried = gamma * _LAMBDA * (1 - rollout.failed - rollout.truncated)
        for step in reversed(range(len(advantages) - 1)):
            advantages[step] += carried[step] * advantages[step + 1]
        self._returns = (advantages + values[:-1]).flatten()
        self._before = log_probability(self.observation, self._target)
        weights = (self._before - rollout.log_probability.flatten()).exp().clamp(max=2.0)
        self._gain = weights * ((advantages - advantages.mean()) / advantages.std()).clamp(-6, 6).flatten()

    def minibatches(self) -> Iterator[Tensor]:
        for _ in range(_EPOCHS):
            yield from torch.randperm(len(self._target), device=self._target.device).chunk(_MINIBATCHES)

    def _log_ratio(self, rows: Tensor | slice) -> Tensor:
        return self._log_probability(self.observation[rows], self._target[rows]) - self._before[rows]

    def loss(self, rows: Tensor) -> Tensor:
        ratio, gain = self._log_ratio(rows).clamp(max=5).exp(), self._gain[rows]
        surrogate = torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain).mean()
        return (self._value(self.observation[rows]) - self._returns[rows]).square().mean() - surrogate

    @torch.no_grad()
    def kl(self) -> float:
        """How far the policy has moved since this was made."""
        return float(self._log_ratio(slice(None, None, 5)).square().mean() / 2)
