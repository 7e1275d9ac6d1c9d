"""Training in several processes under `torchrun`. In a process on its own, everything here does nothing.

Each process draws its own samples, and all take the same step along their mean gradient. Every process must make
the same calls in the same order, so whatever depends on a clock goes through `total`.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def rank() -> int:
    """This process's number. Only the first, 0, writes files."""
    return distributed.get_rank() if size() > 1 else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


@contextmanager
def joined(cuda: bool) -> Iterator[None]:
    """Meet the other processes. With `cuda`, the device "cuda" becomes this process's own GPU."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    if cuda:
        local, present = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local >= present:
            raise ValueError(f"Each process needs a CUDA GPU of its own, but torch finds {present} here")
        torch.cuda.set_device(local)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


@torch.no_grad()
def average(tensors: Iterable[Tensor | None]) -> None:
    """Replace each floating-point tensor by its mean over the processes, in one exchange."""
    if size() > 1:
        parts = [tensor for tensor in tensors if tensor is not None and tensor.is_floating_point()]
        flat = torch.cat([part.flatten() for part in parts]) / size()
        distributed.all_reduce(flat)
        for part, mean in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
            part.copy_(mean.view_as(part))


def total(number: float) -> float:
    """The sum of `number` over the processes."""
    if size() == 1:
        return number
    summed = torch.tensor(number, dtype=torch.float64)
    distributed.all_reduce(summed)
    return summed.item()
