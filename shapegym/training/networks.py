"""Building blocks of the policies: an input normaliser and perceptrons that can be left-right symmetric."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from shapegym.body.mirror import Mirror
from shapegym.training.mirror import swapped_halves, unchanged


def block_slices(layout: Mapping[str, int]) -> dict[str, slice]:
    """Where each named block lies in an observation."""
    return {name: slice(end - layout[name], end) for name, end in zip(layout, accumulate(layout.values()), strict=True)}


class Reflect(nn.Module):
    """Applies a `Mirror` along the last axis."""

    order: Tensor
    signs: Tensor

    def __init__(self, mirror: Mirror) -> None:
        super().__init__()
        self.register_buffer("order", torch.as_tensor(mirror.order), persistent=False)
        self.register_buffer("signs", torch.as_tensor(mirror.signs, dtype=torch.float32), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self.order) * self.signs


class Normalizer(nn.Module):
    """Standardises its input by the statistics of everything given to `update`, and clips it to `limit` deviations."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, width: int, mirror: Mirror | None = None, limit: float = 5.0) -> None:
        super().__init__()
        self._limit = limit
        self.reflect = Reflect(mirror or unchanged(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("count", torch.zeros(()))

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        variance, mean = torch.var_mean(torch.cat([values, self.reflect(values)]), dim=0)
        self.count += len(values)
        share = len(values) / self.count
        shift = mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)
        self.mean += share * shift

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * torch.rsqrt(self.variance + 1e-3)).clamp(-self._limit, self._limit)


class _MirroredHidden(nn.Linear):
    """Half its units are learned; the other half are the same units looking at the mirrored input."""

    def __init__(self, mirror: Mirror, width: int) -> None:
        super().__init__(len(mirror.order), width // 2)
        self.reflect = Reflect(mirror)

    def forward(self, values: Tensor) -> Tensor:
        weight = torch.cat([self.weight, self.reflect(self.weight)])
        return nn.functional.linear(values, weight, torch.cat([self.bias, self.bias]))


class _MirroredOutput(nn.Linear):
    def __init__(self, width: int, mirror: Mirror) -> None:
        super().__init__(width // 2, len(mirror.order))
        self.reflect = Reflect(mirror)

    def forward(self, values: Tensor) -> Tensor:
        weight = torch.cat([self.weight, self.reflect(self.weight.T).T], dim=1)
        return nn.functional.linear(values, weight, (self.bias + self.reflect(self.bias)) / 2)


def perceptron(
    inputs: int, hidden: Sequence[int], outputs: int, *, mirrors: tuple[Mirror, Mirror] | None = None, gain: float = 1.0
) -> nn.Sequential:
    """An ELU network whose last layer starts at scale `gain`.

    Given the `mirrors` of its input and output, a mirrored input gives exactly the mirrored output. That costs no
    more arithmetic, and every sample teaches both sides of the body.
    """
    layers: list[nn.Linear]
    if mirrors is None:
        layers = [nn.Linear(*sizes) for sizes in pairwise([inputs, *hidden, outputs])]
    else:
        swaps = [swapped_halves(width) for width in hidden[:-1]]
        layers = [_MirroredHidden(mirror, width) for mirror, width in zip([mirrors[0], *swaps], hidden, strict=True)]
        layers.append(_MirroredOutput(hidden[-1], mirrors[1]))
    for layer in layers:
        nn.init.normal_(layer.weight, std=(gain if layer is layers[-1] else 1.0) / layer.in_features**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(module for layer in layers[:-1] for module in (layer, nn.ELU())), layers[-1])
