"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariances.

`Soap` is an ordinary torch optimiser. `StackedSoap` takes the same steps in a form that a CUDA graph can capture.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from avatar.support import distributed

State = dict[str, Tensor]
_SIDES = ("left", "right")


class Soap(torch.optim.Optimizer):
    """Vectors get plain Adam. The bases follow the covariances by one power iteration every `refresh` steps."""

    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float] = (0.9, 0.99), refresh: int = 16
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if not (state := self.state[parameter]):
                    state.update(step=torch.zeros(()), **_new_state(parameter, parameter.ndim == 2))
                state["step"] += 1
                step = int(state["step"])
                direction = _direction(state, parameter.grad, group["betas"], 1e-8)
                parameter.add_(direction, alpha=-_debiased(group["lr"], group["betas"], step))
                if step % group["refresh"] == 0:
                    with torch.autocast(parameter.device.type, enabled=False):  # small eigenvalues would be lost
                        state.update(_turned(state, _iterated))


@contextmanager
def _rough_products() -> Iterator[None]:
    """Let matrix products round their inputs where the hardware is faster for it; a step's direction can bear that."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class StackedSoap:
    """Optimises stacks of matrices (K, inputs, outputs). Set `rate` in place, and call `refresh` now and then.

    A step never waits for the device, and all state changes in place.
    """

    betas = (0.95, 0.99)

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.rate, self.steps = (self.parameters[0].new_zeros(()) for _ in range(2))
        self.states = [_new_state(parameter, 1 not in parameter.shape[1:]) for parameter in self.parameters]

    @torch.no_grad()
    @_rough_products()
    def step(self, loss: Tensor) -> None:
        """Take one step down `loss`, a scalar. Its scale does not matter."""
        self.steps += 1
        rate = _debiased(self.rate, self.betas, self.steps)
        gradients = torch.autograd.grad(loss, self.parameters)
        distributed.average(gradients)
        for parameter, gradient, state in zip(self.parameters, gradients, self.states, strict=True):
            gradient = gradient.nan_to_num(0, 0, 0)  # a rare half-precision overflow must not end the run
            parameter.addcmul_(_direction(state, gradient, self.betas, 1e-12, limit=3), rate, value=-1)

    @torch.no_grad()
    def refresh(self) -> None:
        """Solve for the bases afresh, since after so many steps one iteration would not catch up."""
        for state in self.states:
            for name, value in _turned(state, _solved).items():
                state[name].copy_(value)


def _new_state(parameter: Tensor, matrix: bool) -> State:
    state = {"momentum": torch.zeros_like(parameter), "power": torch.zeros_like(parameter)}
    for side, size in zip(_SIDES, parameter.shape[-2:], strict=True) if matrix else ():
        state[side] = torch.eye(size, device=parameter.device).repeat(*parameter.shape[:-2], 1, 1)
        state[f"{side}_covariance"] = torch.zeros_like(state[side], dtype=parameter.dtype)
    return state


def _debiased(rate: Any, betas: tuple[float, float], step: Any) -> Any:
    """Adam's learning rate after `step` steps, as numbers or as tensors."""
    return rate * (1 - betas[1] ** step) ** 0.5 / (1 - betas[0] ** step)


def _direction(
    state: State, gradient: Tensor, betas: tuple[float, float], epsilon: float, limit: float | None = None
) -> Tensor:
    """Add `gradient` to the running means in `state`, and return the way uphill, at most `limit` along each axis."""
    momentum, matrix = state["momentum"].lerp_(gradient, 1 - betas[0]), "left" in state
    if matrix:
        accumulate = Tensor.addmm_ if gradient.ndim == 2 else Tensor.baddbmm_
        accumulate(state["left_covariance"], gradient, gradient.mT, beta=betas[1])
        accumulate(state["right_covariance"], gradient.mT, gradient, beta=betas[1])
        gradient, momentum = (state["left"].mT @ torch.stack([gradient, momentum]) @ state["right"]).type_as(gradient)
    direction = momentum / (state["power"].lerp_(gradient.square(), 1 - betas[1]).sqrt() + epsilon)
    direction = direction if limit is None else direction.clamp(-limit, limit)
    return state["left"] @ direction @ state["right"].mT if matrix else direction


def _turned(state: State, eigenvectors: Callable[[Tensor, Tensor], Tensor]) -> State:
    """New bases, and Adam's variances moved into them as if they were uncorrelated."""
    if "left" not in state:
        return {}
    bases = {side: eigenvectors(state[f"{side}_covariance"], state[side]) for side in _SIDES}
    left, right = ((bases[side].mT @ state[side]).square() for side in _SIDES)
    return bases | {"power": left @ state["power"] @ right.mT}


def _iterated(covariance: Tensor, basis: Tensor) -> Tensor:
    image = covariance @ basis
    return torch.linalg.qr(image[:, (basis * image).sum(0).argsort(descending=True)]).Q


def _solved(covariance: Tensor, basis: Tensor) -> Tensor:
    scale = covariance.abs().amax(dim=(1, 2), keepdim=True) + 1e-30
    # Distinct terms on the diagonal keep the solver away from repeated eigenvalues.
    ridge = torch.diag(torch.linspace(1e-7, 1e-6, basis.shape[1], device=basis.device))
    return torch.linalg.eigh(covariance / scale + ridge).eigenvectors
