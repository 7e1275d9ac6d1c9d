"""The box with which a user picks one person."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from avatar.fitting.inputs.depth_camera import DepthCamera


@dataclass(frozen=True, eq=False)
class Box:
    corners: np.ndarray  # (2, 2) in a camera's pixels, or (2, 3) in the scan's frame and unit
    camera: DepthCamera | None  # whose pixels those are

    def _places(self, points: np.ndarray) -> np.ndarray:
        return points if self.camera is None else self.camera.project(points)[0]

    def holds(self, points: np.ndarray) -> np.ndarray:
        """(N,) for `points` (N, 3) in the scan's frame and unit."""
        places = self._places(points)
        return ((places >= self.corners[0]) & (places <= self.corners[1])).all(axis=1)

    def overlap(self, points: np.ndarray) -> float:
        """The intersection over the union of this box and that around `points`."""
        own = np.quantile(self._places(points), [0.002, 0.998], axis=0)
        shared = (np.minimum(own[1], self.corners[1]) - np.maximum(own[0], self.corners[0])).clip(0).prod()
        return float(shared / (np.ptp(own, axis=0).prod() + np.ptp(self.corners, axis=0).prod() - shared))


def make_box(box: ArrayLike, camera: DepthCamera | None) -> Box:
    values = np.asarray(box, float).ravel()
    if len(values) not in (4, 6) or not (
        np.isfinite(values).all() and (np.diff(values.reshape(2, -1), axis=0) > 0).all()
    ):
        raise ValueError(
            "box must be the left, top, right and bottom in pixels, or the least x, y and z and then the greatest"
        )
    if len(values) == 4 and camera is None:
        raise ValueError(
            "this scan has no pixels, so its box must be six numbers: the least x, y, z, then the greatest"
        )
    return Box(values.reshape(2, -1), camera if len(values) == 4 else None)
