"""Scanned points lie on the field's own surface, which is exact where the proxy is only near."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.cloud import Cloud
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.terms.surface import SurfacePoints
from avatar.fitting.solver.terms.term import Configuration, Residuals, cauchy
from avatar.runtime.model import Avatar
from avatar.skeleton import unit

_INDEPENDENT = 1000  # more points than this mostly repeat each other's errors
_SCALES = (0.003, 0.04)
_BURIED = 0.005
_NUDGES = 0.0005 * np.eye(4, 3, -1, np.float32)


@dataclass(frozen=True)
class FieldPoints:
    """The term for the one state at which `rows` were measured. The field is slow, so they are measured beforehand."""

    rows: Residuals  # from `field_rows`
    scale: float  # from `noise_scale`

    def __call__(self, body: Configuration) -> Residuals:
        rows, share = self.rows, 2.5 * min(1, _INDEPENDENT / self.rows.nearest.shape[1])
        return cauchy(rows.residuals, rows.nearest, rows.at, rows.directions, self.scale, share)


def field_rows(model: Avatar, shape: np.ndarray, cloud: Cloud, count: int, body: Configuration) -> Residuals:
    """The proxy's matches, corrected by the field except where it has no surface: where limbs sink into the body."""
    data, rows, (state,) = cloud.points[:count], SurfacePoints(cloud, count, 1.0)(body), body.states
    placed = shape, state[3:PLACED].reshape(-1, 3), state[:3]
    samples = model.sdf((data[:, None] + _NUDGES).reshape(-1, 3), *placed).reshape(-1, 4)
    distances, normals = samples[:, 0], unit(samples[:, 1:] - samples[:, :1])
    exact = -distances < rows.residuals[0] + _BURIED
    return rows._replace(
        residuals=np.where(exact, -distances, rows.residuals),
        at=np.where(exact[:, None], data - distances[:, None] * normals, rows.at),
        directions=np.where(exact[:, None], normals, rows.directions),
    )


def noise_scale(found: list[Residuals]) -> float:
    """The distance beyond which a point starts to be ignored, judged from all of them."""
    return float(np.clip(3.5 * np.median(np.abs(np.hstack([rows.residuals for rows in found]))), *_SCALES))
