"""Exact distances and winding numbers of closed triangle meshes."""

import numpy as np
import torch
from torch import Tensor

from avatar.extras import require_extra


def search(vertices: Tensor, faces: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unsigned distance, nearest face and winding number, each (B, N), of `points` (B, N, 3) to B meshes."""
    if points.is_cuda:
        from avatar.training import exact_kernel

        return exact_kernel.search(vertices, faces, points)
    require_extra("train", "igl")
    import igl

    results = []
    for mesh, queries in zip(vertices.double().numpy(), points.double().numpy(), strict=True):
        squared, nearest, _ = igl.point_mesh_squared_distance(queries, mesh, faces.numpy())
        results.append([np.sqrt(squared), nearest, np.rint(igl.fast_winding_number(mesh, faces.numpy(), queries))])
    distances, nearest, windings = torch.from_numpy(np.array(results)).unbind(1)
    return distances.float(), nearest.long(), windings.int()


def neighbourly_order(centres: np.ndarray, size: int = 64) -> np.ndarray:
    """An order of triangles, given their `centres` (F, 3), in which each run of `size` is compact."""
    if len(centres) <= size:
        return np.arange(len(centres))
    order = centres[:, np.ptp(centres, axis=0).argmax()].argsort()
    halves = np.split(order, [size * ((len(order) + size) // (2 * size))])
    return np.concatenate([half[neighbourly_order(centres[half], size)] for half in halves])
