"""Pictures of the field on a plane."""

from collections.abc import Callable

import numpy as np
from matplotlib import colormaps

from avatar.runtime.model import Query

SIDE, PIXELS = 2.4, 320  # a slice is a square of this many metres
#: Each plane's axes as columns: along the picture's rows, down its columns, and away from whoever looks at it.
PLANES = {
    "front": np.array([[1, 0, 0], [0, -1, 0], [0, 0, -1]]).T,
    "side": np.array([[0, 0, -1], [0, -1, 0], [-1, 0, 0]]).T,
    "level": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]).T,
}
_RING = 0.05  # metres between contours
_INSIDE, _OUTSIDE = np.array([235, 110, 40]), np.array([60, 130, 215])
_PARTS = 255 * colormaps["hsv"](np.arange(24) * 7 % 24 / 24)[:, :3] * 0.75 + 40  # neighbours get distant hues


def slice_picture(
    query: Callable[[np.ndarray], Query], centre: np.ndarray, axes: np.ndarray, by_part: bool = False
) -> np.ndarray:
    """(PIXELS, PIXELS, 3) uint8: orange inside and blue outside, or a colour a part, with a black line on the skin."""
    pixel = SIDE / PIXELS
    steps = (np.arange(PIXELS) - (PIXELS - 1) / 2) * pixel
    points = centre + steps[None, :, None] * axes[:, 0] + steps[:, None, None] * axes[:, 1]
    distances, parts = query(points.reshape(-1, 3))
    inside, away = distances[:, None] < 0, np.abs(distances)[:, None]
    colours = _PARTS[parts] if by_part else np.where(inside, _INSIDE, _OUTSIDE)
    colours = colours + (255 - colours) * np.where(inside, 0, 1 - 0.6 * np.exp(-2 * away))
    off_ring = np.abs((away + _RING / 2) % _RING - _RING / 2)
    shade = 1 - np.where(away < _RING / 2, 0.9, 0.16) * (1 - off_ring / pixel).clip(0)
    return (colours * shade).reshape(PIXELS, PIXELS, 3).astype(np.uint8)
