"""Training the signed distance field."""

import math
import time
from typing import Literal

import torch
from torch import Tensor

from avatar.networks.field import OCTAVES, PartField
from avatar.support import distributed
from avatar.support.soap import StackedSoap
from avatar.training.loop import Round, run_round
from avatar.training.losses import exact_losses, exact_samples, paper_losses, sampled_sphere_loss
from avatar.training.sampling import Sampler

Recipe = Literal["exact", "paper"]
_ANNEALED_BY = 0.2  # share of a network's first round after which all frequencies are on
_LOSS_SCALE = 128  # lifts the gradients into the range of half precision
_POINTS = 768  # near each body, a step


def annealing(octaves: Tensor, progress: float) -> Tensor:
    """The supplement's weight of each frequency, given its octave counted from 0."""
    return (1 - torch.cos(math.pi * (progress * OCTAVES / _ANNEALED_BY - octaves).clamp(0, 1))) / 2


def train_field(
    field: PartField,
    sampler: Sampler,
    plan: Round,
    recipe: Recipe,
    batch: int,
    rate: float,
    dtype: torch.dtype | None = None,
) -> None:
    """Train on `batch` new posed bodies a step, at a learning rate that falls from `rate` to nothing."""
    optimiser = StackedSoap(field.parameters())
    guidance = torch.zeros_like(optimiser.rate)

    def step() -> dict[str, Tensor]:
        bodies = sampler.draw(batch)
        body = field.condition(bodies.rest_joints, bodies.surface, bodies.pose)
        if recipe == "exact":
            terms = exact_losses(field, body, exact_samples(sampler, bodies, _POINTS), dtype)
        else:  # the supplement's ratio of 5 surface, 5 near and 1 off-surface points
            surface = sampler.on_surface(bodies, 5 * 96)
            terms = paper_losses(field, body, bodies.surface, surface, sampler.in_boxes(bodies, 4), guidance)
            terms["spheres"] = sampled_sphere_loss(
                body, sampler.on_surface(bodies, 4096), sampler.far_away(bodies, 128)
            )
        optimiser.step(_LOSS_SCALE * torch.stack(list(terms.values())).sum())
        return {name: term.detach() for name, term in terms.items()}

    start, due = time.monotonic(), 0.0
    for done, progress in run_round(field, step, plan):
        optimiser.rate.fill_(rate * min(1, done / (100 if plan.history else 20)) * (1 - progress))
        if not plan.history:
            field.wave_gains.copy_(annealing(field.octaves, progress))
            guidance.fill_(max(0, 1 - progress / _ANNEALED_BY) ** 4)
        if done % 16 == 0 and done and distributed.total((now := time.monotonic()) > due):
            optimiser.refresh()
            cost = time.monotonic() - now  # refreshing takes a quarter of the time at first, and later a twentieth
            due = now + min(max(4 * cost, (now - start) / 4), 20 * cost)
