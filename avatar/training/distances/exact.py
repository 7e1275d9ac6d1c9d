"""Exact distances and winding numbers of closed triangle meshes."""

import numpy as np
import torch
from torch import Tensor


def search(vertices: Tensor, faces: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unsigned distance, nearest face and winding number, each (B, N), of `points` (B, N, 3) to B meshes."""
    if points.is_cuda:
        from avatar.training.distances import exact_kernel

        return exact_kernel.search(vertices, faces, points)
    from avatar.training.distances import exact_cpu

    rows = [
        exact_cpu.search(mesh, faces.numpy(), own, 64)
        for mesh, own in zip(vertices.numpy(), points.numpy(), strict=True)
    ]
    distances, nearest, windings = torch.from_numpy(np.array(rows)).unbind(1)
    return distances, nearest.long(), windings.int()


def neighbourly_order(centres: np.ndarray, size: int = 64) -> np.ndarray:
    """An order of triangles, given their `centres` (F, 3), in which each run of `size` is compact."""
    if len(centres) <= size:
        return np.arange(len(centres))
    order = centres[:, np.ptp(centres, axis=0).argmax()].argsort()
    halves = np.split(order, [size * ((len(order) + size) // (2 * size))])
    return np.concatenate([half[neighbourly_order(centres[half], size)] for half in halves])
