"""Distances between two sets of points."""

import numpy as np


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(..., M, N) between `first` (..., M, 3) and `second` (..., N, 3), as one matrix product."""
    ones, others = np.ones_like(first[..., :1]), np.ones_like(second[..., :1])
    left = np.concatenate([first, np.vecdot(first, first)[..., None], ones], axis=-1)
    return left @ np.concatenate([-2 * second, others, np.vecdot(second, second)[..., None]], axis=-1).mT
