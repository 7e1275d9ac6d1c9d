"""PPO for the tracker. Each thread of a pool computes the gradients from one batch."""

import copy
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from avatar.support.soap import Soap
from shapegym.body.anatomy import JOINTS, MIRROR_JOINTS
from shapegym.training import mirror
from shapegym.training.ppo import adapted_rate, annealing
from shapegym.training.precision import mixed_precision
from shapegym.training.symmetric import SymmetricPerceptron
from shapegym.training.tracker.collector import Rollout
from shapegym.training.tracker.networks import Actor
from shapegym.training.tracker.recipe import TrackerRecipe

_CLIP, _CRITIC_RATE, _REFRESH = 0.3, 7e-4, 60
_VALUE_SCALE = 3.0  # the value of earning 1 at every step
_CHUNK = 768  # rows whose activations stay in a CPU's cache
_KL_ROWS = 1024


class Batch(NamedTuple):
    """(M, ...) tensors. `label` is the correction that was taken or, in rows to imitate, the one wanted."""

    features: Tensor
    label: Tensor
    log_probability: Tensor
    advantage: Tensor
    value: Tensor
    imitation: Tensor  # the weight of imitating `label`; 0 in the rows that PPO learns from
    between: Tensor  # the mean of the actor's corrections on the steps before and after

    @classmethod
    def joined(cls, batches: Iterable["Batch"]) -> "Batch":
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(each.to(device) for each in self))

    def take(self, rows: Tensor) -> "Batch":
        return Batch(*(each.index_select(0, rows) for each in self))


class Learner(nn.Module):
    """`average` is a running mean of `actor`'s weights. It is what is exported."""

    rate: Tensor

    def __init__(self, recipe: TrackerRecipe) -> None:
        super().__init__()
        self.recipe, self.progress = recipe, 0.0
        self.actor = Actor(recipe.actor_hidden)
        self.average = copy.deepcopy(self.actor).requires_grad_(False).eval()
        self.critic = SymmetricPerceptron(self.actor.parts.widths, recipe.critic_hidden, mirror.unchanged(1), gain=0.2)
        self.noise_shares = nn.Parameter(torch.zeros(len(JOINTS)))
        self.register_buffer("rate", torch.tensor(1e-4))
        self._groups = [[*self.actor.parameters(), self.noise_shares], list(self.critic.parameters())]
        # Two optimisers, with the even and the odd halves of the networks, step side by side.
        odd = {*self.actor.network.odd.parameters(), *self.critic.odd.parameters()}
        self.optimizers = [
            Soap([{"params": [p for p in group if (p in odd) == half]} for group in self._groups], 0, refresh=_REFRESH)
            for half in (False, True)
        ]

    def deviation(self) -> Tensor:
        """(28,) the recipe fixes the geometric mean of the noise, and PPO shares it out among the hinges."""
        shares = 0.7 * torch.tanh(2 * (self.noise_shares + self.noise_shares[MIRROR_JOINTS]))
        levels = self.recipe.noise
        level = float(np.interp(self.progress, np.linspace(0, 1, len(levels)), levels))
        return level * (shares - shares.mean()).exp()

    def _value(self, features: Tensor) -> Tensor:
        return self.critic(features)[:, 0] + _VALUE_SCALE / 2

    @torch.no_grad()
    def prepare(self, rollout: Rollout) -> Batch:
        """Generalised advantage estimation."""
        gamma, deviation, count = self.recipe.gamma, rollout.deviation, rollout.reward.shape[1]
        values, final = torch.stack([*map(self._value, rollout.features)]), self._value(rollout.final_features)
        following = torch.cat([values[1:], final[None, -count:]]) * ~rollout.ended
        following[rollout.ended & ~rollout.failed] = final[:-count]
        advantages = _VALUE_SCALE * (1 - gamma) * rollout.reward + gamma * following - values
        carried = gamma * self.recipe.gae_lambda * ~rollout.ended
        for step in reversed(range(len(advantages) - 1)):
            advantages[step] += carried[step] * advantages[step + 1]
        taken, density = rollout.mean + deviation * rollout.noise, -rollout.noise.square().sum(dim=2) / 2
        gains = ((advantages - advantages.mean()) / advantages.std()).clamp(-6, 6)
        mean, joined = rollout.mean, ~rollout.ended[:-1, :, None]
        before = torch.cat([mean[:1], torch.where(joined, mean[:-1], mean[1:])])
        after = torch.cat([torch.where(joined, mean[1:], mean[:-1]), mean[-1:]])
        returns, between = advantages + values, (before + after) / 2
        columns = rollout.features, taken, density, gains, returns, torch.zeros_like(values), between
        return Batch(*(each.flatten(0, 1) for each in columns))

    def _loss(self, batch: Batch) -> Tensor:
        """Summed over the rows."""
        correction = self.actor.network(batch.features)
        log_probability = -((batch.label - correction) / self.deviation()).square().sum(dim=1) / 2
        ratio = (log_probability - batch.log_probability).clamp(max=5).exp()
        gain = torch.minimum(ratio * batch.advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * batch.advantage)
        miss = nn.functional.smooth_l1_loss(correction, batch.label, reduction="none", beta=0.3).sum(dim=1)
        # Under wide noise no reward can tell that high gains will chatter once the noise is gone.
        chatter = (correction - batch.between).square().sum(dim=1)
        actor = torch.where(batch.imitation > 0, batch.imitation * miss, self.recipe.smoothness * chatter - gain)
        return (actor + (self._value(batch.features) - batch.value).square()).sum()

    def improve(
        self, batches: Sequence[Batch], pool: Executor, random: np.random.Generator, rehearsal: Batch | None = None
    ) -> dict[str, float]:
        """One update by PPO, with half as many rows again from `rehearsal`."""
        mixed = batches
        if rehearsal is not None:
            draws = torch.from_numpy(
                random.integers(len(rehearsal.value), size=(len(batches), len(batches[0].value) // 2))
            )
            mixed = [Batch.joined([batch, rehearsal.take(rows)]) for batch, rows in zip(batches, draws, strict=True)]
        some = torch.cat([each.features[:: 1 + len(batches) * len(each.value) // _KL_ROWS] for each in batches])
        before = self._exact(some)
        self._descend(mixed, float(self.rate), self.recipe.epochs, self.recipe.minibatches, pool, random)
        kl = float(((self._exact(some) - before) / self.deviation().detach()).square().sum(dim=1).mean() / 2)
        self.rate.fill_(adapted_rate(float(self.rate), kl, self.recipe.kl * annealing(self.progress)))
        self._follow(self.recipe.averaging)
        return {"kl": kl, "rate": float(self.rate)}

    def imitate(
        self, batches: Sequence[Batch], pool: Executor, random: np.random.Generator, progress: float
    ) -> dict[str, float]:
        """One update toward a teacher's labels, `progress` of the way through doing so."""
        rate = 2e-3 * min(1.0, 2.05 - 2 * progress)
        self._descend(batches, rate, 1, max(1, sum(len(batch.value) for batch in batches) // 1536), pool, random)
        self._follow(1.0)
        return {"rate": rate}

    def restart_from_average(self) -> None:
        self.actor.load_state_dict(self.average.state_dict())
        self.warm_up()

    def warm_up(self) -> None:
        """A fresh optimiser takes large first steps. The rate finds its own way back up within ten updates."""
        self.rate.fill_(2e-5)

    @torch.no_grad()
    def _exact(self, features: Tensor) -> Tensor:
        """The corrections without mixed precision, whose rounding is as large as an update under little noise."""
        corrections = self.actor.network.eval()(features)
        self.actor.train()
        return corrections

    @torch.no_grad()
    def _follow(self, share: float) -> None:
        for mean, value in zip(self.average.state_dict().values(), self.actor.state_dict().values(), strict=True):
            mean.lerp_(value, share)

    def _descend(
        self,
        batches: Sequence[Batch],
        rate: float,
        epochs: int,
        minibatches: int,
        pool: Executor,
        random: np.random.Generator,
    ) -> None:
        parameters = [parameter for group in self._groups for parameter in group]
        size = sum(len(batch.value) for batch in batches) / minibatches

        def gradients(batch: Batch, rows: Tensor) -> list[Tensor]:
            parts = []
            for chunk in rows.to(self.rate.device).chunk(-(-len(rows) // _CHUNK) if self.rate.is_cpu else 1):
                parts.append(torch.autograd.grad(self._loss(batch.take(chunk)) / size, parameters))
            return _summed(parts)

        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, _CRITIC_RATE
        for _ in range(epochs):
            orders = [torch.from_numpy(random.permutation(len(each.value))).chunk(minibatches) for each in batches]
            for rows in zip(*orders, strict=False):
                for parameter, gradient in zip(parameters, _summed(pool.map(gradients, batches, rows)), strict=True):
                    parameter.grad = gradient
                for group in self._groups:
                    nn.utils.clip_grad_norm_(group, 4.0)
                list(pool.map(_step, self.optimizers))


def _step(optimizer: Soap) -> None:
    with mixed_precision():
        optimizer.step()


def _summed(parts: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    total, *others = map(list, parts)
    for other in others:
        for ours, theirs in zip(total, other, strict=True):
            ours += theirs
    return total
