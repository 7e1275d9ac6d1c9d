"""A left-right symmetric perceptron that costs half the arithmetic of a dense one of the same width.

Values are kept in two parts: the even part, which mirroring leaves alone, and the odd part, which it negates. A
symmetric linear layer never mixes the two, so it is two matrices of a quarter of the size each.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from shapegym.body.mirror import Mirror
from shapegym.training.precision import mixed_precision


class EvenOdd(nn.Module):
    """The orthonormal change of basis to the even part followed by the odd one, whose widths are `widths`."""

    first: Tensor
    second: Tensor
    weights: Tensor

    def __init__(self, mirror: Mirror) -> None:
        super().__init__()
        own = np.arange(len(mirror.order))
        pairs, alone = own[own < mirror.order], own == mirror.order
        even, odd = (np.r_[pairs, own[alone & (mirror.signs == sign)]] for sign in (1, -1))
        self.widths = len(even), len(odd)
        first = np.r_[even, odd]
        signs = mirror.signs[first] * np.repeat((1, -1), self.widths)
        weights = np.where(alone[first], 0.5, 0.5**0.5) * np.stack([np.ones(len(own)), signs])
        self.register_buffer("first", torch.tensor(first), persistent=False)
        self.register_buffer("second", torch.tensor(mirror.order[first]), persistent=False)
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        first, second = values.index_select(-1, self.first), values.index_select(-1, self.second)
        return torch.addcmul(first * self.weights[0], second, self.weights[1])


class SymmetricPerceptron(nn.Module):
    """From the result of an `EvenOdd` with these `widths` to plain values that mirror as `output` does.

    In training mode, the hidden layers use mixed precision.
    """

    basis: Tensor

    def __init__(self, widths: tuple[int, int], hidden: Sequence[int], output: Mirror, gain: float) -> None:
        super().__init__()
        self._even_inputs, parts = widths[0], EvenOdd(output)
        self.register_buffer("basis", parts(torch.eye(len(output.order))).T.contiguous(), persistent=False)
        halves = [width // 2 for width in hidden]
        sizes = [[widths[part], *halves, parts.widths[part]] for part in range(2)]
        self.even = nn.ModuleList(nn.Linear(*size) for size in pairwise(sizes[0]))
        self.odd = nn.ModuleList(nn.Linear(*size, bias=False) for size in pairwise(sizes[1]) if size[1])
        for name, parameter in self.named_parameters():
            scale = gain if name.split(".")[1] == str(len(hidden)) else 0.8
            nn.init.normal_(parameter, std=scale / parameter.shape[-1] ** 0.5 * (parameter.ndim == 2))

    def forward(self, values: Tensor) -> Tensor:
        even, odd = values[:, : self._even_inputs], values[:, self._even_inputs :]
        with mixed_precision(self.training):
            for index in range(len(self.even) - 1):
                even, odd = self.even[index](even), self.odd[index](odd)
                left, right = nn.functional.silu(even + odd), nn.functional.silu(even - odd)
                even, odd = left + right, left - right
        last = [self.even[-1](even.float())] + ([self.odd[-1](odd.float())] if len(self.odd) == len(self.even) else [])
        return torch.cat(last, dim=1) @ self.basis
