"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

A step launches no host synchronisation and keeps its state in place, so it can be captured in a CUDA graph.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from avatar.training import distributed

_MOMENTUM, _VARIANCE_DECAY, _COVARIANCE_DECAY = 0.95, 0.99, 0.99


@contextmanager
def _rough_products() -> Iterator[None]:
    """Let matrix products round their inputs where the hardware is faster for it; a step's direction can bear that."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class Soap:
    """Optimises stacks of matrices (K, inputs, outputs). Set `rate` in place, and call `refresh` now and then."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.rate, self.steps = (self.parameters[0].new_zeros(()) for _ in range(2))
        self.momenta, self.variances = ([torch.zeros_like(p) for p in self.parameters] for _ in range(2))
        self.bases = [  # vectors have none, and get plain Adam
            [torch.eye(size, device=p.device).repeat(len(p), 1, 1) for size in p.shape[1:] if 1 not in p.shape[1:]]
            for p in self.parameters
        ]
        self.covariances = [[torch.zeros_like(basis) for basis in pair] for pair in self.bases]

    @torch.no_grad()
    @_rough_products()
    def step(self, loss: Tensor) -> None:
        """Take one step down `loss`, a scalar. Its scale does not matter."""
        self.steps += 1
        rate = self.rate * (1 - _VARIANCE_DECAY**self.steps).sqrt() / (1 - _MOMENTUM**self.steps)
        gradients = torch.autograd.grad(loss, self.parameters)
        distributed.average(gradients)
        state = zip(self.parameters, gradients, self.momenta, self.variances, self.bases, self.covariances, strict=True)
        for parameter, gradient, momentum, variance, bases, covariances in state:
            gradient = gradient.nan_to_num(0, 0, 0)  # a rare half-precision overflow must not end the run
            direction = momentum.lerp_(gradient, 1 - _MOMENTUM)
            if bases:
                covariances[0].baddbmm_(gradient, gradient.mT, beta=_COVARIANCE_DECAY)
                covariances[1].baddbmm_(gradient.mT, gradient, beta=_COVARIANCE_DECAY)
                gradient, direction = (bases[0].mT @ matrix @ bases[1] for matrix in (gradient, direction))
            variance.lerp_(gradient.square(), 1 - _VARIANCE_DECAY)
            direction = (direction / (variance.sqrt() + 1e-12)).clamp(-3, 3)
            parameter.addcmul_(bases[0] @ direction @ bases[1].mT if bases else direction, rate, value=-1)

    @torch.no_grad()
    def refresh(self) -> None:
        """Turn the bases to the current covariances, carrying the variances along."""
        for variance, bases, covariances in zip(self.variances, self.bases, self.covariances, strict=True):
            turns = []
            for basis, covariance in zip(bases, covariances, strict=True):
                scale = covariance.abs().amax(dim=(1, 2), keepdim=True) + 1e-30
                # Distinct terms on the diagonal keep the solver away from repeated eigenvalues.
                ridge = torch.diag(torch.linspace(1e-7, 1e-6, basis.shape[1], device=basis.device))
                turned = torch.linalg.eigh(covariance / scale + ridge).eigenvectors
                turns.append((turned.mT @ basis).square())
                basis.copy_(turned)
            if turns:
                variance.copy_(turns[0] @ variance @ turns[1].mT)
