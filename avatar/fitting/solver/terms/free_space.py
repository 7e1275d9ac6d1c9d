"""The body is not where the camera saw through."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.silhouette import Silhouette
from avatar.fitting.solver.terms.term import Configuration, Residuals, intrusion

_TESTED = 512  # proxy points
_SCALE = 0.03
_SHARE = 2.0


@dataclass(frozen=True)
class FreeSpace:
    """From the skin to the nearest place where the camera leaves room for it. Hidden skin costs nothing."""

    silhouette: Silhouette

    def __call__(self, body: Configuration) -> Residuals:
        at = body.posed.points[:, :_TESTED]
        offsets = self.silhouette.intrusions(at)
        return intrusion(offsets, np.sqrt(np.vecdot(offsets, offsets)), at, _SCALE, _SHARE)

    def share(self, body: Configuration, beyond: float) -> float:
        """Of the skin, that intrudes by more than `beyond` metres."""
        return float((self(body).residuals > beyond).sum() / _TESTED)
