"""A body is above the floor, and most likely touches it. This places feet that are out of frame."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.solver.terms.term import Configuration, Residuals, cauchy

_LOWEST = 12  # proxy points
_SCALE = 0.03
_SHARE = 1.5


@dataclass(frozen=True)
class Floor:
    plane: np.ndarray  # (4,) its normal upwards, and the offset added to give heights

    def __call__(self, body: Configuration) -> Residuals:
        normal, points = self.plane[:3].astype(np.float32), body.posed.points
        index = np.argpartition(points @ normal, [0, _LOWEST], axis=1)[:, :_LOWEST]
        at = points[np.arange(len(points))[:, None], index]
        heights = at @ normal + np.float32(self.plane[3])
        heights[:, 1:] = np.minimum(heights[:, 1:], 0)  # only the very lowest is drawn down
        rows = cauchy(heights, index, at, np.broadcast_to(normal, at.shape), _SCALE, _SHARE)
        return rows._replace(weights=rows.weights * (heights != 0))
