"""Where a scan was cropped, so that a limb which ends there is hidden and not short."""

import numpy as np
from scipy.spatial import KDTree

_SLAB = 0.045  # metres
_FEWEST, _LEAST = 14, 0.015  # points in it, and their share
_EVEN = (0.55, 1.5)  # their number over that of the next slab
_SHARP = 0.25  # the least share of them in its outer third
_SQUARE = 0.3  # the cosine between the skin's normal and a plane's, below which the plane cuts the skin


def long_axis(points: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(np.cov(points.T))[1][:, 2]


def axis_cuts(points: np.ndarray, view: np.ndarray | None) -> np.ndarray:
    """`find_cuts` across the scan's axes and the longest of `points`. One view always ends abruptly at its back."""
    axes = np.vstack([np.eye(3), long_axis(points)])
    normals = np.vstack([axes, -axes])
    return find_cuts(points, normals if view is None else normals[np.abs(normals @ view) < 0.7])


def find_cuts(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """(C, 4) the planes at which `points` (N, 3) end abruptly, of those with the inward `normals` (D, 3).

    Where a body ends of itself, its skin curves round to face the plane that touches it. Where it is cut, it does not,
    and the last slab of it is much like the one before.
    """
    points, cuts = points[:3000], []
    tree = KDTree(points)
    for normal in normals:
        end = np.quantile(heights := points @ normal, 0.001)
        slab = points[heights < end + _SLAB]
        rim, inner = np.histogram(heights - end, [-np.inf, _SLAB / 3, _SLAB, 2 * _SLAB])[0][[0, 2]]
        even = _EVEN[0] * inner < len(slab) < _EVEN[1] * inner and rim > _SHARP * len(slab)
        if len(slab) >= max(_FEWEST, _LEAST * len(points)) and even:
            near = points[tree.query(slab[:100], int(np.clip(len(points) // 100, 8, 24)))[1]]
            near -= near.mean(axis=1, keepdims=True)
            if np.median(np.abs(np.linalg.eigh(near.mT @ near)[1][..., 0] @ normal)) < _SQUARE:
                cuts.append(np.append(normal, -end))
    return np.reshape(cuts, (-1, 4))
