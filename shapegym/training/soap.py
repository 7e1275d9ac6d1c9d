"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariance."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Soap(torch.optim.Optimizer):
    """Vectors get plain Adam. The bases are recomputed every `refresh` steps."""

    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float] = (0.9, 0.99), refresh: int = 16
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, (beta1, beta2), matrix = self.state[parameter], group["betas"], parameter.ndim == 2
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
            for side, size in zip(("left", "right"), gradient.shape, strict=True) if matrix else ():
                state[side] = torch.eye(size, device=gradient.device)
                state[f"{side}_covariance"] = gradient.new_zeros(size, size)
        state["step"] += 1
        step = int(state["step"])
        momentum = state["momentum"].lerp_(gradient, 1 - beta1)
        rotated = gradient
        if matrix:
            rotated, momentum = state["left"].T @ torch.stack([gradient, momentum]) @ state["right"]
        power = state["power"].lerp_(rotated.square(), 1 - beta2)
        direction = momentum / (power.sqrt() + 1e-8)
        if matrix:
            direction = state["left"] @ direction @ state["right"].T
            state["left_covariance"].addmm_(gradient, gradient.T, beta=beta2)
            state["right_covariance"].addmm_(gradient.T, gradient, beta=beta2)
            if step % group["refresh"] == 0:
                _refresh(state)
        parameter.add_(direction, alpha=-group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step))


def _refresh(state: dict[str, Tensor]) -> None:
    """One power iteration on each basis. Adam's variances move with it, as if they were uncorrelated."""
    turns = []
    for side in ("left", "right"):
        image = state[f"{side}_covariance"] @ state[side]
        order = (state[side] * image).sum(0).argsort(descending=True)
        basis = torch.linalg.qr(image[:, order]).Q
        turns.append((basis.T @ state[side]).square())
        state[side] = basis
    state["power"] = turns[0] @ state["power"] @ turns[1].T
