"""Skin that the scanner should have seen has points near it."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.cloud import Cloud
from avatar.fitting.solver.distances import squared_distances
from avatar.fitting.solver.terms.term import Configuration, Residuals, cauchy

_COVERED = 256  # proxy points that must each have data near them
_COVERING = 1500  # data points that they are compared with
_SCALE = 0.03
_SHADOW = 0.05  # how fast the space hidden behind the data widens, for perspective and an uncertain view


@dataclass(frozen=True)
class Coverage:
    """From the skin that should have been scanned to the nearest data, beyond the gaps that sampling leaves."""

    cloud: Cloud

    def __call__(self, body: Configuration) -> Residuals:
        data, view, posed = self.cloud.points[:_COVERING], self.cloud.view, body.posed
        at = posed.points[:, :_COVERED]
        index = np.empty(at.shape[:2], int)
        for skin, nearest in zip(at, index, strict=True):
            squared = squared_distances(skin, data)
            if view is not None:
                squared -= np.square(np.minimum((skin @ view)[:, None] - data @ view, 0))
            squared.argmin(axis=1, out=nearest)
        offsets, seen, gap = at - data[index], np.ones(index.shape, np.float32), self.cloud.gap(_COVERING)
        if view is not None:  # skin may hide at any depth behind the data
            behind = np.maximum(-offsets @ view, 0)
            offsets, gap = offsets + behind[..., None] * view, gap + _SHADOW * behind
            seen = (1 + 3 * posed.normals[:, :_COVERED] @ view).clip(0, 1)
        distances = np.sqrt(np.vecdot(offsets, offsets))
        excess = seen * ~self.cloud.hidden(at) * (distances - gap).clip(0)
        share = 3.0 if view is None else 8.0  # in one view, the outline is all that places a hidden limb
        own = np.broadcast_to(np.arange(at.shape[1]), index.shape)
        rows = cauchy(excess, own, at, offsets / (distances[..., None] + 1e-9), _SCALE, share)
        return rows._replace(weights=rows.weights * (excess > 0))

    def share(self, body: Configuration, beyond: float) -> float:
        """Of the skin, that is more than `beyond` metres from where it may be."""
        return float(np.mean(self(body).residuals > beyond))
