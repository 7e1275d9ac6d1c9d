"""Scanned points lie on the skin: the term of iterative closest points (ICP)."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.cloud import SKIN_AREA, Cloud
from avatar.fitting.solver.terms.term import Configuration, Residuals, cauchy

_HIDDEN = 0.05  # metres added to the distance of skin that faces away from the camera
_BLOCK = 100_000  # distances at a time, which then stay in the cache
#: How many measurements the points count for at most. Folds err alike over wide patches, so those on clothes are few.
_ON_SKIN, _ON_CLOTHES = 750, 300


@dataclass(frozen=True)
class SurfacePoints:
    """From each point to the nearest skin, which is a small disc around each of the proxy's points."""

    cloud: Cloud
    count: int  # of the cloud's points that are matched
    scale: float  # metres beyond which a point starts to be ignored

    def __call__(self, body: Configuration) -> Residuals:
        data, view, posed = self.cloud.points[: self.count], self.cloud.view, body.posed
        costs = np.vecdot(posed.points, posed.points)
        if view is not None:
            costs += _HIDDEN**2 * (-4 * posed.normals @ view).clip(0, 1)
        lifted = np.column_stack([-2 * data, np.ones(len(data), np.float32)])
        skins = np.concatenate([posed.points.mT, costs[:, None]], axis=1)
        blocks = np.array_split(lifted, 1 + len(lifted) * len(costs[0]) // _BLOCK)
        index = np.array([np.concatenate([(block @ skin).argmin(axis=1) for block in blocks]) for skin in skins])
        at, normals = (values[np.arange(len(index))[:, None], index] for values in posed[:2])
        across = np.vecdot(at - data, normals)[..., None] * normals
        along = at - data - across
        radius = 0.75 * (SKIN_AREA / len(body.proxy.points)) ** 0.5
        beyond = (1 - radius / (np.sqrt(np.vecdot(along, along)) + 1e-9)).clip(0)[..., None]
        offsets = across + beyond * along
        distances = np.sqrt(np.vecdot(offsets, offsets))
        directions = offsets / (distances[..., None] + 1e-9)
        folds = body.proxy.folds
        scale, worth = (self.scale, _ON_SKIN) if folds is None else (folds[index].clip(self.scale), _ON_CLOTHES)
        return cauchy(distances, index, data + offsets, directions, scale, min(1.5, worth / len(data)))
