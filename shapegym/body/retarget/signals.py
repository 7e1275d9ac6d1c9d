"""Filters along the first, time, axis of an array. Widths are in frames."""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d, maximum_filter1d


def smooth(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur that keeps the value and the slope at both ends."""
    radius = int(3 * sigma + 1)
    padded = np.pad(values, [(radius, radius)] + [(0, 0)] * (values.ndim - 1), mode="reflect", reflect_type="odd")
    return gaussian_filter1d(padded, sigma, axis=0, radius=radius)[radius:-radius]


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur that stays within the range of the values."""
    return gaussian_filter1d(np.asarray(values, dtype=float), sigma, axis=0, mode="nearest")


def envelope(values: np.ndarray, sigma: float) -> np.ndarray:
    """A smooth curve that is nowhere below the values."""
    radius = int(2.5 * sigma + 0.5)
    widened = maximum_filter1d(values, 2 * radius + 1, axis=0, mode="nearest")
    return gaussian_filter1d(widened, sigma, axis=0, mode="nearest", radius=radius)


def ramp(values: np.ndarray, zero: float | np.ndarray, one: float | np.ndarray) -> np.ndarray:
    """0 where the values are at or past `zero`, 1 at or past `one`, and an S-curve between."""
    share = np.clip((values - zero) / (one - zero), 0, 1)
    return share * share * (3 - 2 * share)


def velocity(values: np.ndarray, fps: float) -> np.ndarray:
    return np.gradient(values, axis=0) * fps if len(values) > 1 else np.zeros_like(values)


def limit_speed(values: np.ndarray, step: float) -> np.ndarray:
    """Values (T,) that change by at most `step` a frame. A jump becomes a slope centred on it; the rest is kept."""
    if np.abs(np.diff(values)).max(initial=0) <= step:
        return values
    slope = step * np.arange(len(values))

    def below(x: np.ndarray) -> np.ndarray:
        forwards = np.minimum.accumulate(x - slope) + slope
        return np.minimum(forwards, np.minimum.accumulate((x + slope)[::-1])[::-1] - slope)

    return (below(values) - below(-values)) / 2


def fill(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Values (T,) interpolated across the frames that are not `known`; zeros if none is."""
    frames = np.arange(len(values))
    return np.interp(frames, frames[known], values[known]) if known.any() else np.zeros(len(values))


def curvature_bands(frames: int) -> np.ndarray:
    """The diagonal and two subdiagonals (3, T) of the matrix whose quadratic form sums squared second differences."""
    bands = np.zeros((3, frames))
    if frames > 2:
        for band, stencil in enumerate(((1, 4, 1), (-2, -2), (1,))):
            bands[band, : frames - band] = np.convolve(np.ones(frames - 2), stencil)
    return bands


def cancel(steps: np.ndarray, weights: np.ndarray, fps: float) -> np.ndarray:
    """Small, smooth offsets (T, k) whose changes undo `steps` (T - 1, k) wherever `weights` (T - 1,) are near 1."""
    stiffness = weights * 3000 * (fps / 30) ** 2
    bands = curvature_bands(len(steps) + 1) * (fps / 30) ** 4
    bands[0] += 0.004 + np.pad(stiffness, (0, 1)) + np.pad(stiffness, (1, 0))
    bands[1, :-1] -= stiffness
    pulls = np.diff(np.pad(stiffness[:, None] * steps, [(1, 1), (0, 0)]), axis=0)
    return solveh_banded(bands[: len(pulls)], pulls, lower=True, check_finite=False)
