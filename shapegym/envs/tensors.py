"""The vector view in torch tensors, on the device that simulates."""

from typing import Any

import numpy as np
import torch

from shapegym.envs.episodes import Episodes


class Tensors:
    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self._device = torch.device(episodes.sim.device)
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError("tensors=True on cuda needs a build of torch that finds the GPU, and this one does not")

    def of(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32 if array.dtype == float else None, device=self._device)

    @staticmethod
    def to_numpy(actions: Any) -> Any:
        return actions.numpy(force=True) if isinstance(actions, torch.Tensor) else actions

    def observation(self) -> torch.Tensor:
        """Of every episode as the last step left it, without a copy."""
        return torch.from_dlpack(self._episodes.sim.compute_in_place(self._episodes.observe))
