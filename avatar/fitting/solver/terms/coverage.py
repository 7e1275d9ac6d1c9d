"""Skin that the scanner should have seen has points near it."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.cloud import COVERING, Cloud
from avatar.fitting.solver.distances import squared_distances
from avatar.fitting.solver.terms.term import Configuration, Residuals, intrusion

_COVERED = 256  # proxy points that must each have data near them
_BLOCK = 48  # of them at a time, whose distances then stay in the cache
_SCALE = 0.03
_SHADOW = 0.05  # how fast the space hidden behind the data widens, for perspective and an uncertain view


@dataclass(frozen=True)
class Coverage:
    """From the skin that should have been scanned to the nearest data, beyond the gaps that sampling leaves."""

    cloud: Cloud

    def __call__(self, body: Configuration) -> Residuals:
        view, at, gap = self.cloud.view, body.posed.points[:, :_COVERED], self.cloud.gap(COVERING)
        facing = np.ones(at.shape[:2], np.float32) if view is None else 1 + 3 * body.posed.normals[:, :_COVERED] @ view
        seen = facing.clip(0, 1) * ~self.cloud.hidden(at)
        far = seen > 0
        far[far] = np.isinf(self.cloud.tree.query(at[far], eps=1, distance_upper_bound=gap)[0])
        offsets, excess = np.zeros_like(at), np.zeros_like(seen)
        offsets[far], behind = self._from_data(at[far])
        excess[far] = (np.linalg.norm(offsets[far], axis=1) - gap - _SHADOW * behind).clip(0)
        share = 3.0 if view is None else 8.0  # in one view, the outline is all that places a hidden limb
        return intrusion(offsets, seen * excess, at, _SCALE, share)

    def _from_data(self, skin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offsets (M, 3) of `skin` from the nearest data, less the depths (M,) at which it hides behind them."""
        data, view = self.cloud.points[:COVERING], self.cloud.view
        if view is None:
            return skin - data[self.cloud.tree.query(skin)[1]], np.zeros(len(skin))
        depths, nearest = data @ view, []
        for block in np.array_split(skin, 1 + len(skin) // _BLOCK):
            squared = squared_distances(block, data) - np.square(np.minimum((block @ view)[:, None] - depths, 0))
            nearest.append(squared.argmin(axis=1))
        offsets = skin - data[np.concatenate(nearest)]
        behind = np.maximum(-offsets @ view, 0)
        return offsets + behind[:, None] * view, behind

    def share(self, body: Configuration, beyond: float) -> float:
        """Of the skin, that is more than `beyond` metres from where it may be."""
        return float((self(body).residuals > beyond).sum() / _COVERED)
