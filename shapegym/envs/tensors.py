"""The vector view in torch tensors, on the device that simulates."""

from typing import Any

import numpy as np
import torch

from shapegym.envs.episodes import Episodes


class _Outcome(torch.Tensor):
    """Rewards or flags that numpy can compute with, as Gymnasium's vector wrappers do. Torch gives plain tensors."""

    __torch_function__ = torch.nn.Parameter.__torch_function__  # type: ignore[assignment]
    __array_priority__ = -1  # below an array's and above a numpy scalar's

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(force=True), dtype, copy=copy)

    def __array_wrap__(self, array: np.ndarray, *_: Any) -> Any:
        return array[()]

    def __getitem__(self, index: Any) -> torch.Tensor:
        return super().__getitem__(index).as_subclass(_Outcome)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)


class Tensors:
    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self._device = torch.device(episodes.sim.device)
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError("tensors=True on cuda needs a build of torch that finds the GPU, and this one does not")

    def of(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32 if array.dtype == float else None, device=self._device)

    def outcome(self, array: np.ndarray) -> torch.Tensor:
        return self.of(array).as_subclass(_Outcome)

    @staticmethod
    def to_numpy(actions: Any) -> Any:
        return actions.numpy(force=True) if isinstance(actions, torch.Tensor) else actions

    def observation(self) -> torch.Tensor:
        """Of every episode as the last step left it, without a copy."""
        episodes = self._episodes
        exact = torch.from_dlpack(episodes.sim.compute_in_place(episodes.observe))
        return exact + self.of(episodes.sensing_errors(exact.shape[1])) if episodes.dynamics.noise else exact
