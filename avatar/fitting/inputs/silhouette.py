"""Where a depth camera leaves room for one person: behind their own points, behind nearer things, and out of frame."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from avatar.skeleton import rotation_between

_CELL = 0.012  # metres, at the least
_MARGIN = 0.3  # metres around the person's points that are mapped
_BEHIND = 0.08  # metres farther than the person's nearest point, within which something else may still hide them
_HOLE = 0.006  # m^2: a smaller gap in the points is a missed return, not a view past the person
_SLACK = 0.025  # metres along a ray


@dataclass(frozen=True, eq=False)
class Silhouette:
    """An image from the camera's position, aimed at the person, in metres."""

    position: np.ndarray  # (3,) of the camera
    axes: np.ndarray  # (3, 3) columns: along the image's rows and columns, and forwards
    corner: np.ndarray  # (2,) the tangents of the first cell's centre
    step: float  # between the tangents of neighbouring cells
    nearest: np.ndarray  # (H, W, 2) int16: each cell's nearest that has room for the person
    fronts: np.ndarray  # (H, W) float16: the depth from which there is room
    foreign: np.ndarray  # (H, W): whether the cell shows something other than the person

    def _located(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
        local = (points - self.position) @ self.axes
        depths = np.maximum(local[..., 2], 0.05)
        places = (local[..., :2] / depths[..., None] - self.corner) / np.float32(self.step)
        rows, columns = ((places[..., axis] + 0.5).astype(int).clip(0, self.fronts.shape[axis] - 1) for axis in (0, 1))
        return places, depths, (rows, columns)

    def intrusions(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) how far `points` (..., 3) are from where there is room: zero unless the camera saw through them."""
        places, depths, cells = self._located(points)
        nearest = self.nearest[cells]
        aside = places - nearest
        aside *= (1 - 0.8 / (np.sqrt(np.vecdot(aside, aside)) + 1e-6)).clip(0)[..., None]
        fronts = self.fronts[nearest[..., 0], nearest[..., 1]]
        aside *= (self.step * depths * (fronts >= 0))[..., None]
        ahead = np.minimum(depths + _SLACK - fronts, 0) / depths
        return aside @ self.axes[:, :2].T + ahead[..., None] * (points - self.position)

    def occluded(self, points: np.ndarray) -> np.ndarray:
        """Whether each of `points` (..., 3) is behind something other than the person."""
        _, depths, cells = self._located(points)
        return self.foreign[cells] & (depths > self.fronts[cells])


def trace_silhouette(
    own: np.ndarray, others: np.ndarray, position: np.ndarray, cuts: np.ndarray
) -> tuple[Silhouette, np.ndarray]:
    """The silhouette of the points `own` (N, 3) among `others` (M, 3), and which of the N are well inside it.

    `cuts` (C, 4) are the planes beyond which nothing was recorded.
    """
    axes = rotation_between([0, 0, 1], own.mean(axis=0) - position)
    own, others = (own - position) @ axes, (others - position) @ axes
    others, distance = others[others[:, 2] > 0.05], own[:, 2].mean()
    tangents = own[:, :2] / own[:, 2:].clip(0.05)
    spacing = np.median(KDTree(tangents).query(tangents[:200], [4])[0])
    step = max(_CELL / distance, 0.9 * spacing, np.ptp(tangents) / 300)
    corner = tangents.min(axis=0) - _MARGIN / distance
    shape = tuple(((tangents.max(axis=0) + _MARGIN / distance - corner) / step).astype(int) + 2)

    def drawn(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = ((points[:, :2] / points[:, 2:].clip(0.05) - corner) / step).round().astype(int)
        inside, image = ((cells >= 0) & (cells < shape)).all(axis=1), np.full(shape, np.inf)
        np.minimum.at(image, tuple(cells[inside].T), points[inside, 2])
        return image, cells

    (person, cells), rest = drawn(own), drawn(others)[0]
    beside = person[tuple(ndimage.distance_transform_edt(np.isinf(person), None, False, True))]
    seen = np.minimum(person, np.where(rest < beside + _BEHIND, rest, np.inf))
    empty = np.isinf(person) & np.isinf(rest)
    holes = ndimage.label(empty)[0]
    missed = (np.bincount(holes.ravel()) * (step * distance) ** 2 < _HOLE)[holes]
    room = np.isfinite(seen)
    room |= empty & (ndimage.binary_closing(room, np.ones((3, 3))) | (missed & ndimage.binary_fill_holes(room)))
    filled = tuple(ndimage.distance_transform_edt(np.isinf(seen), None, False, True))
    fronts, foreign = ndimage.minimum_filter(seen[filled], 3), room & np.isinf(person)[filled]

    rays = np.concatenate([np.moveaxis(np.indices(shape), 0, 2) * step + corner, np.ones((*shape, 1))], axis=2)
    beyond = (((beside[..., None] * rays) @ axes.T + position) @ cuts[:, :3].T + cuts[:, 3] < step * distance).any(
        axis=2
    )
    room, fronts = room | beyond, np.where(beyond, -1, fronts)
    nearest = np.moveaxis(ndimage.distance_transform_edt(~room, None, False, True), 0, 2).astype(np.int16)
    # Sensors disagree about outlines by a centimetre, mostly by widening them, so the outermost points go unused.
    inner = ndimage.binary_erosion(room, iterations=1) if step * distance < 1.5 * _CELL else room
    placed = (values.astype(np.float32) for values in (position, axes, corner))
    silhouette = Silhouette(*placed, float(step), nearest, fronts.astype(np.float16), foreign)  # type: ignore[call-arg,arg-type]
    return silhouette, inner[tuple(cells.T)]
