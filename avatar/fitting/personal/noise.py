"""How noisy a scan is, so that fine-tuning learns the person and not the scanner."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

_PATCH, _POINTS, _PATCHES = 0.03, 100, 400  # a patch's radius in metres, its points at most, and how many are measured
_SMOOTHEST = 0.05  # the quantile of patches that stands for the scanner: noise is everywhere, and folds are not
_LEARNED = 0.0007  # metres of speckle that may survive smoothing
_LUMP_SMOOTHING = 50.0  # metres of smoothing for each metre of lumps, beyond those that real skin has
_SKIN_LUMPS = 0.0003
_WIDEST = 0.04


class Noise(NamedTuple):
    """Standard deviations in metres."""

    speckle: float  # that differs from point to point, and so averages out
    lumps: float  # that neighbouring points share over a centimetre or two, as in a fused depth scan

    @property
    def total(self) -> float:
        return float(np.hypot(*self))

    def smoothing(self, area: float) -> float:
        """The length in metres over which offsets must be smoothed, with a point for each `area` of skin."""
        averaging = self.speckle / _LEARNED * np.sqrt(area / (4 * np.pi))
        return float(min(_WIDEST, max(averaging, _LUMP_SMOOTHING * (self.lumps - _SKIN_LUMPS))))


def estimate_noise(feet: np.ndarray, distances: np.ndarray, area: float) -> Noise:
    """From the `distances` (N,) of a scan's points from a fitted body, and their `feet` (N, 3) on it, in random order.

    `area` is the skin's for each point. A quadric is taken from each patch, which leaves what no person explains.
    """
    each = np.pi * _PATCH**2 / area
    count, size = int(len(feet) * min(1, _POINTS / each)), int(np.clip(each, 20, _POINTS))
    if count < 2 * size:
        return Noise(0.0, 0.0)
    tree = KDTree(feet[:count])
    patches = tree.query(feet[: min(count, _PATCHES)], size)[1]
    offsets = feet[patches] - feet[patches].mean(axis=1, keepdims=True)
    u, v = np.moveaxis(offsets @ np.linalg.eigh(offsets.mT @ offsets)[1][..., 1:], 2, 0) / _PATCH
    basis = np.linalg.qr(np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=2))[0]
    left = distances[patches] - (basis @ (basis.mT @ distances[patches, None]))[..., 0]
    gaps = np.hypot(u[:, None] - u[..., None], v[:, None] - v[..., None]) + 1e3 * np.eye(size)
    beside = np.take_along_axis(left, gaps.argmin(axis=2), axis=1)
    speckle = np.median(np.square(left - beside).mean(axis=1)) / 2
    shared = np.quantile((left * beside).mean(axis=1), _SMOOTHEST)
    lumps = shared + 1.3 * speckle / np.sqrt(size / 2) if each >= size else 0  # speckle alone lowers that quantile
    return Noise(float(np.sqrt(speckle)), float(np.sqrt(max(lumps, 0))))
