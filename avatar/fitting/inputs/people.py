"""Dividing what a depth camera saw into things that may be people, even where they touch."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from avatar.fitting.inputs.range_image import DEPTH_ERROR, RangeImage

FARTHEST = 8.0  # metres
_STEP = 0.045  # metres of depth between neighbouring cells of one surface, besides the camera's error
_GAP = 0.3  # metres across which a limb that is partly hidden is joined to a body
_LIMB = (0.14, 0.3)  # m^2: a piece between these is a limb if it is close to a body, and else a thing of its own
_COLUMN, _APART = 0.22, 0.33  # metres: the radius that holds a standing trunk, and the least distance between two
_DIP = 0.1  # metres by which the outline falls between two heads


def find_things(image: RangeImage, kept: np.ndarray, up: np.ndarray) -> list[list[np.ndarray]]:
    """The `kept` cells (H, W) as groups of things that touch. Each thing is an array of flat indices of cells."""
    kept = kept & (image.depths < FARTHEST)
    cells, points, areas = np.flatnonzero(kept), image.points[kept], image.areas[kept]
    if len(cells) < 10:
        return []
    links = _links(image, kept)
    pieces = connected_components(_graph(links, np.ones(links.shape[1]), len(cells)), directed=False)[1]
    sizes = np.bincount(pieces, areas)
    owners = np.full(len(cells), -1)  # the cells from which each thing grows
    large = sizes[pieces] > 0.03
    for number, core in enumerate(_trunks(points[large], areas[large], up)):
        owners[np.flatnonzero(large)[core]] = number
    standing = KDTree(points[np.isin(pieces, pieces[owners >= 0])])
    for piece in np.setdiff1d(np.flatnonzero(sizes > _LIMB[0]), pieces[owners >= 0]):
        if (
            sizes[piece] > _LIMB[1]
            or standing.query(points[pieces == piece], distance_upper_bound=_GAP / 2)[0].min() > 1
        ):
            owners[pieces == piece] = owners.max() + 1
    if owners.max() < 0:
        owners[pieces == sizes.argmax()] = 0

    # Every other cell goes to the nearest along the surface. A loose piece is reached through the air.
    lengths = np.linalg.norm(points[links[0]] - points[links[1]], axis=1)
    held = np.isin(pieces, pieces[owners >= 0])
    loose = np.flatnonzero(~held & (sizes[pieces] > 0.002))
    gaps, nearest = KDTree(points[held]).query(points[loose], distance_upper_bound=_GAP)
    bridges = np.array([loose[gaps < np.inf], np.flatnonzero(held)[nearest[gaps < np.inf]]])
    graph = _graph(np.hstack([links, bridges]), np.append(lengths, 0.1 + 5 * gaps[gaps < np.inf]), len(cells))
    sources = dijkstra(graph, False, np.flatnonzero(owners >= 0), True, min_only=True)[2]
    owners = np.where(sources >= 0, owners[sources.clip(0)], -1)

    touching = owners[links[:, (owners[links] >= 0).all(axis=0)]]
    groups = connected_components(_graph(touching, np.ones(touching.shape[1]), owners.max() + 1), directed=False)[1]
    return [[cells[owners == thing] for thing in np.flatnonzero(groups == group)] for group in np.unique(groups)]


def _graph(links: np.ndarray, weights: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((weights + 1e-9, tuple(links.astype(np.int32))), (size, size))


def _links(image: RangeImage, kept: np.ndarray) -> np.ndarray:
    """(2, L) pairs of `kept` cells, numbered in order, that are side by side on one surface."""
    numbers, depths = np.where(kept, kept.cumsum().reshape(kept.shape) - 1, -1), image.depths[kept]
    pairs = [(numbers[1:], numbers[:-1]), (numbers[:, 1:], numbers[:, :-1])]
    pairs += [(numbers[1:, 1:], numbers[:-1, :-1]), (numbers[1:, :-1], numbers[:-1, 1:])]
    links = np.hstack([np.reshape(pair, (2, -1)) for pair in pairs])
    links = links[:, (links >= 0).all(axis=0)]
    first, second = depths[links]
    return links[:, np.abs(first - second) < _STEP + DEPTH_ERROR * first * second]


def _trunks(points: np.ndarray, areas: np.ndarray, up: np.ndarray) -> list[np.ndarray]:
    """The indices among `points` (N, 3) of each standing trunk: a tall column with much surface and its own top."""
    if not len(points):
        return []
    heights = points @ up
    ground = points - np.outer(heights, up)
    tree, spots = KDTree(ground), ground[np.unique(np.floor(ground / 0.07) @ [1, 1e3, 1e6], return_index=True)[1]]
    near = KDTree(spots).sparse_distance_matrix(tree, _COLUMN, output_type="ndarray")
    masses = np.bincount(near["i"], areas[near["j"]] * (1 - np.square(near["v"] / _COLUMN)), len(spots))
    found: list[tuple[np.ndarray, float, np.ndarray]] = []
    while masses.max() > 0.1:
        spot = spots[masses.argmax()]
        masses[np.linalg.norm(spots - spot, axis=1) < _APART] = 0
        column = np.array(tree.query_ball_point(spot, _COLUMN))
        if len(np.unique(heights[column] // 0.1)) < 9:
            continue
        top = heights[column].max()
        for other, its_top, _ in found:  # someone who bends over has two columns under one ridge
            between = (
                tree.query_ball_point(np.linspace(spot, other, 9)[1:-1], 0.1)
                if np.linalg.norm(spot - other) < 1
                else [[]]
            )
            if min(heights[each].max(initial=-np.inf) for each in between) > min(top, its_top) - _DIP:
                break
        else:
            middle = np.abs(heights[column] - np.quantile(heights[column], 0.6)) < 0.3
            found.append((spot, top, column[middle & (np.linalg.norm(ground[column] - spot, axis=1) < 0.15)]))
    return [core for *_, core in found if len(core)]
