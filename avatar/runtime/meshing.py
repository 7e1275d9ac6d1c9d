"""The zero set of a field as a watertight mesh."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trimesh
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

Field = Callable[[np.ndarray], np.ndarray]
Block = tuple[np.ndarray, np.ndarray]  # the index (3,) of its lowest node in a larger grid, and its values
SPACINGS = (0.002, 0.03)  # a finer grid would take gigabytes, and a coarser one loses the forearms
_COARSEST = 0.04
_FLESH = 0.6  # no skin is this far outside the box of the joints
_MAX_NODES = 150_000_000
_SLAB = 12  # cells high, before doubling
_EMPTY = "the field has no inside for this shape, so there is no surface"


def mesh_body(sdf: Field, joints: np.ndarray, spacing: float, tidy: bool = True) -> trimesh.Trimesh:
    """The surface around `joints` (J, 3) of `sdf`, which maps points (N, 3) to signed distances (N,).

    The grid is halved again and again, down to `spacing`. New nodes are interpolated, and evaluated only if that puts
    them near the surface. `tidy` leaves out specks and enclosed pockets of air.
    """
    if not SPACINGS[0] <= spacing <= SPACINGS[1]:
        raise ValueError(f"spacing must be between {SPACINGS[0]} and {SPACINGS[1]} metres, not {spacing}")
    check_extent(joints)
    levels = math.ceil(math.log2(_COARSEST / spacing))
    step, origin = spacing * 2**levels, joints.min(axis=0) - _FLESH
    grid = sample_grid(sdf, origin, joints.max(axis=0) + _FLESH, step)
    for _ in range(levels - 1):
        corner, grid = _doubled(grid, step)
        step /= 2
        origin, nodes = origin + corner * step, _new_nodes(grid, 2 * step)
        grid[*nodes] = sdf((nodes.T * step + origin).astype(np.float32))
    surface = _surface(_slabs(sdf, _closed(grid, step), origin, step), origin, spacing)
    return _without_specks(surface) if tidy else surface


def check_extent(joints: np.ndarray) -> None:
    """Refuse a body whose `joints` (J, 3) are absurdly far apart."""
    if (extent := np.ptp(joints, axis=0).max()) > 5:
        raise ValueError(f"this shape is {extent:.0f} m across, which is no human; its values should be within about 3")


def _slabs(sdf: Field, grid: np.ndarray, origin: np.ndarray, step: float) -> list[Block]:
    """`grid` doubled in level slabs, each cut to the body, which then fills far more of them than of one box."""
    slabs = []
    for bottom in range(0, grid.shape[1] - 1, _SLAB):
        if (layers := grid[:, bottom : bottom + _SLAB + 1]).min() < step:
            corner, values = _doubled(layers, step)
            slabs.append((np.add(corner, (0, 2 * bottom, 0)), values))
    if not slabs:
        raise ValueError(_EMPTY)
    # Two slabs must agree on the layer that they share, so no node is evaluated twice.
    nodes, sizes = [_new_nodes(values, 0.625 * step) for _, values in slabs], 2 * np.array(grid.shape)
    keys = [np.ravel_multi_index(own + corner[:, None], sizes) for own, (corner, _) in zip(nodes, slabs, strict=True)]
    distinct, rows = np.unique(np.concatenate(keys), return_inverse=True)
    distances = sdf((np.column_stack(np.unravel_index(distinct, sizes)) * step / 2 + origin).astype(np.float32))[rows]
    for (_, values), own in zip(slabs, nodes, strict=True):
        values[*own], distances = np.split(distances, [own.shape[1]])
    return slabs


def _new_nodes(grid: np.ndarray, within: float) -> np.ndarray:
    """(3, N) the indices of a doubled grid's interpolated nodes that are `within` so far of the surface."""
    near = (grid < within) & (grid > -within)
    near[::2, ::2, ::2] = False
    return np.array(np.unravel_index(np.flatnonzero(near), grid.shape))


def sample_grid(field: Field, low: np.ndarray, high: np.ndarray, step: float) -> np.ndarray:
    """`field` at every node of a grid that starts at `low` and covers `high`."""
    axes = [np.arange(start, end + step, step, dtype=np.float32) for start, end in zip(low, high, strict=True)]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return np.array(field(nodes.reshape(-1, 3)), dtype=np.float32).reshape(nodes.shape[:3])


def zero_set(grid: np.ndarray, origin: np.ndarray, step: float) -> trimesh.Trimesh:
    """The surface where `grid`, negative inside, crosses zero. The grid is changed, to close that at its border."""
    return _surface([(np.zeros(3, int), _closed(grid, step))], origin, step)


def _closed(grid: np.ndarray, step: float) -> np.ndarray:
    for axis in range(3):
        border = np.moveaxis(grid, axis, 0)
        border[[0, -1]] = np.maximum(border[[0, -1]], step)
    return grid


def _surface(blocks: list[Block], origin: np.ndarray, step: float) -> trimesh.Trimesh:
    """Marching cubes in each block, joined where they meet."""
    points, triangles, count = [], [], 0
    for corner, grid in blocks:
        grid[(grid > -1e-3 * step) & (grid < 1e-3 * step)] = 1e-3 * step  # a surface through a node would pinch or tear
        if (crossed := _crossed_cells(grid < 0)).any():
            vertices, faces, _, _ = marching_cubes(grid, 0.0, mask=crossed)
            points.append(vertices + corner)
            triangles.append(faces + count)
            count += len(vertices)
    if not count:
        raise ValueError(_EMPTY)
    vertices = np.concatenate(points)
    edges = (np.floor(vertices) + np.ceil(vertices)).astype(int).T  # each edge of the grid has one vertex at most
    _, first, rows = np.unique(np.ravel_multi_index(edges, edges.max(axis=1) + 1), True, True)
    return trimesh.Trimesh(vertices[first] * step + origin, rows[np.concatenate(triangles)], process=False)


def _crossed_cells(inside: np.ndarray) -> np.ndarray:
    """The cells that have corners on both sides, each marked at its highest corner as marching cubes wants."""
    crossed = np.zeros_like(inside)
    some = every = inside
    for axis in range(3):
        lower, upper = ((slice(None),) * axis + (cut,) for cut in (slice(-1), slice(1, None)))
        some, every = some[lower] | some[upper], every[lower] & every[upper]
    np.not_equal(some, every, out=crossed[1:, 1:, 1:])
    return crossed


def _doubled(grid: np.ndarray, step: float) -> Block:
    """The box of `grid` around the body, with a node added by linear interpolation between each two."""
    if not (near := grid < step).any():
        raise ValueError(_EMPTY)
    spans = [np.flatnonzero(near.any(axis=others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
    low, high = np.maximum(np.add(spans, [-1, 2]).T, 0)
    if 8 * np.prod(high - low) > _MAX_NODES:
        raise ValueError(f"this body needs over {_MAX_NODES:,} grid nodes at so fine a spacing; use a wider one")
    grid = grid[tuple(map(slice, low, high))]
    for axis in (2, 1, 0):
        shape = [2 * size - 1 if index == axis else size for index, size in enumerate(grid.shape)]
        old, grid = np.moveaxis(grid, axis, 0), np.empty(shape, np.float32)
        new = np.moveaxis(grid, axis, 0)
        new[::2] = old
        np.add(old[:-1], old[1:], out=new[1::2])
        new[1::2] *= 0.5
    return 2 * low, grid


def write_mesh(mesh: trimesh.Trimesh, path: Path) -> None:
    """In the format that the suffix names."""
    if path.suffix.lower() == ".glb":  # without normals, glTF viewers shade every triangle flat
        mesh.export(path, include_normals=True)
    elif path.suffix.lower() == ".obj":  # a material would be further files, whose names the user did not give
        text = trimesh.exchange.obj.export_obj(mesh, write_texture=False)
        path.write_text(re.sub(r"(?m)^(mtllib|usemtl) .*\n", "", text))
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
