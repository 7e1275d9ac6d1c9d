"""The zero set of a field as a watertight mesh."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trimesh
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

Field = Callable[[np.ndarray], np.ndarray]
SPACINGS = (0.002, 0.03)  # a finer grid would take gigabytes, and a coarser one loses the forearms
_COARSEST = 0.04
_FLESH = 0.6  # no skin is this far outside the box of the joints
_MAX_NODES = 600_000_000


def mesh_body(sdf: Field, joints: np.ndarray, spacing: float, tidy: bool = True) -> trimesh.Trimesh:
    """The surface around `joints` (J, 3) of `sdf`, which maps points (N, 3) to signed distances (N,).

    The grid is halved again and again, down to `spacing`. New nodes are interpolated, and evaluated only if that puts
    them near the surface. `tidy` leaves out specks and enclosed pockets of air.
    """
    if not SPACINGS[0] <= spacing <= SPACINGS[1]:
        raise ValueError(f"spacing must be between {SPACINGS[0]} and {SPACINGS[1]} metres, not {spacing}")
    if (extent := np.ptp(joints, axis=0).max()) > 5:
        raise ValueError(f"this shape is {extent:.0f} m across, which is no human; its values should be within about 3")
    levels = math.ceil(math.log2(_COARSEST / spacing))
    step, origin = spacing * 2**levels, joints.min(axis=0) - _FLESH
    grid = sample_grid(sdf, origin, joints.max(axis=0) + _FLESH, step)
    for _ in range(levels):
        near = grid < step
        if not near.any():
            break
        spans = [np.flatnonzero(near.any(axis=others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
        low, high = np.maximum(np.add(spans, [-1, 2]).T, 0)
        if 8 * np.prod(high - low) > _MAX_NODES:
            raise ValueError(
                f"this body needs over {_MAX_NODES:,} grid nodes at a spacing of {spacing}; use a wider one"
            )
        origin, step = origin + low * step, step / 2
        grid = _doubled(grid[tuple(map(slice, low, high))])
        unknown = (grid < 1.25 * step) & (grid > -1.25 * step) if step <= spacing else np.abs(grid) < 2 * step
        unknown[::2, ::2, ::2] = False
        nodes = np.flatnonzero(unknown)
        grid.ravel()[nodes] = sdf(
            (np.column_stack(np.unravel_index(nodes, grid.shape)) * step + origin).astype(np.float32)
        )
    surface = zero_set(grid, origin, step)
    return _without_specks(surface) if tidy else surface


def sample_grid(field: Field, low: np.ndarray, high: np.ndarray, step: float) -> np.ndarray:
    """`field` at every node of a grid that starts at `low` and covers `high`."""
    axes = [np.arange(start, end + step, step, dtype=np.float32) for start, end in zip(low, high, strict=True)]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return np.array(field(nodes.reshape(-1, 3)), dtype=np.float32).reshape(nodes.shape[:3])


def zero_set(grid: np.ndarray, origin: np.ndarray, step: float) -> trimesh.Trimesh:
    """The surface where `grid`, negative inside, crosses zero. The grid is changed, to close that at its border."""
    for axis in range(3):
        np.moveaxis(grid, axis, 0)[[0, -1]] = step
    grid[(grid > -1e-3 * step) & (grid < 1e-3 * step)] = 1e-3 * step  # a surface through a node would pinch or tear
    inside = grid < 0
    if not inside.any():
        raise ValueError("the field has no inside for this shape, so there is no surface")
    # Marching cubes visits only the cells that have corners on both sides. It names a cell by its highest corner.
    crossed = np.zeros_like(inside)
    some = every = inside
    for axis in range(3):
        lower, upper = ((slice(None),) * axis + (cut,) for cut in (slice(-1), slice(1, None)))
        some, every = some[lower] | some[upper], every[lower] & every[upper]
    np.not_equal(some, every, out=crossed[1:, 1:, 1:])
    vertices, faces, _, _ = marching_cubes(grid, 0.0, mask=crossed)
    return trimesh.Trimesh(vertices * step + origin, faces, process=False)


def _doubled(grid: np.ndarray) -> np.ndarray:
    """`grid` with a node added, by linear interpolation, between each two."""
    for axis in (2, 1, 0):
        shape = [2 * size - 1 if index == axis else size for index, size in enumerate(grid.shape)]
        old, grid = np.moveaxis(grid, axis, 0), np.empty(shape, np.float32)
        new = np.moveaxis(grid, axis, 0)
        new[::2] = old
        np.add(old[:-1], old[1:], out=new[1::2])
        new[1::2] *= 0.5
    return grid


def write_mesh(mesh: trimesh.Trimesh, path: Path) -> None:
    """In the format that the suffix names."""
    if path.suffix.lower() == ".glb":  # without normals, glTF viewers shade every triangle flat
        mesh.export(path, include_normals=True)
    else:
        mesh.export(path)


def adjacency(mesh: trimesh.Trimesh) -> sparse.csr_array:
    """(V, V) ones for the edges of a closed mesh."""
    faces, count = np.asarray(mesh.faces), len(mesh.vertices)
    return sparse.csr_array(
        (np.ones(faces.size, np.float32), (faces.ravel(), faces[:, [1, 2, 0]].ravel())), (count, count)
    )


def _without_specks(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    labels = connected_components(adjacency(mesh), directed=False)[1]
    sizes = np.bincount(labels)
    kept = (sizes > 0.01 * sizes.max())[labels]
    faces = np.asarray(mesh.faces)
    return trimesh.Trimesh(mesh.vertices[kept], (kept.cumsum() - 1)[faces[kept[faces[:, 0]]]], process=False)
