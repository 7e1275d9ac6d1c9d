"""The candidates for a person in what a depth camera saw."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import ndimage

from avatar.fitting.inputs.box import Box
from avatar.fitting.inputs.cloud import POOL, find_view
from avatar.fitting.inputs.clutter import FEWEST, PERSON, UNITS, Candidate, length
from avatar.fitting.inputs.cuts import find_cuts, long_axis
from avatar.fitting.inputs.depth_camera import DepthCamera, origin_camera
from avatar.fitting.inputs.people import find_things
from avatar.fitting.inputs.range_image import DEPTH_ERROR, find_planes, range_image
from avatar.fitting.inputs.silhouette import trace_silhouette
from avatar.skeleton import unit as normalised

_USUAL_DEPTH = 2.5  # metres
_AREA = (0.08, 2.0)  # m^2 that a person shows to a camera
_SOLID = 0.25  # the least share of a person's cells that are not on their outline
_SHORTEST = 0.45  # metres: head and shoulders, which get a refusal of their own
_TOUCHING, _HIGHEST = 0.15, 1.5  # metres above the floor, of a person's lowest visible point


def find_room(points: np.ndarray, camera: DepthCamera | None, unit: float | None) -> "Room | None":
    """The room that `points` (N, 3) show, if they are from one camera: that given, or else one at the origin."""
    if len(points) < FEWEST or (camera := camera or origin_camera(points)) is None:
        return None
    return Room(points, camera, unit)


class Room:
    """`points` (N, 3) and `camera` are in the scan's unit. If that is not given, it is the metric one that suits."""

    def __init__(self, points: np.ndarray, camera: DepthCamera, unit: float | None) -> None:
        depths = camera.project(points)[1]
        self.depth = float(np.median(depths))
        self.unit = unit or min(UNITS, key=lambda each: abs(np.log(each * abs(self.depth) / _USUAL_DEPTH)))
        self.points, self.camera = self.unit * points[depths > 0], camera.scaled(self.unit)
        self.depths, self.image = self.unit * depths[depths > 0], range_image(self.points, self.camera)
        self.flat, self.planes, self.floor = find_planes(self.image, self.camera)

    @cached_property
    def groups(self) -> list[list[np.ndarray]]:
        return find_things(self.image, ~self.flat, self.camera.up if self.floor is None else self.floor[:3])

    def candidates(self, box: Box | None = None, near: np.ndarray | None = None) -> Iterator[Candidate]:
        """Largest first, or nearest to `near` (3,) in metres first. With a `box`, only the one that it picks."""
        spots = self.image.points.reshape(-1, 3)
        things = sorted((thing for group in self.groups for thing in group if len(thing)), key=len, reverse=True)
        # One person may have been taken for two.
        things += [np.concatenate(group) for group in self.groups if len(group) == 2]
        if box is not None:
            boxed = [
                thing[box.holds(spots[thing] / self.unit)] for thing in [*things, *map(np.concatenate, self.groups)]
            ]
            centred = [thing for thing in things if box.holds(np.median(spots[thing], axis=0)[None] / self.unit)[0]]
            things = [
                max(choices, key=lambda thing: box.overlap(spots[thing] / self.unit))
                for choices in (centred, [thing for thing in boxed if len(thing)])
                if choices
            ]
            things = things[: 1 if len(things) > 1 and abs(len(things[0]) / len(things[1]) - 1) < 0.1 else 2]
        elif near is not None:
            things.sort(key=lambda thing: float(np.linalg.norm(spots[thing].mean(axis=0) - near)))
        for thing in things:
            if self._plausible(thing) and (candidate := self._candidate(thing)):
                yield candidate

    def _mask(self, thing: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.flat.shape, bool)
        mask.flat[thing] = True
        return mask

    def _plausible(self, thing: np.ndarray) -> bool:
        mask, spots = self._mask(thing), self.image.points.reshape(-1, 3)[thing]
        return bool(
            len(thing) >= FEWEST // 3
            and _AREA[0] < self.image.areas[mask].sum() < _AREA[1]
            and _SHORTEST < length(spots) < PERSON[1]
            and ndimage.binary_erosion(mask).sum() > _SOLID * len(thing)
        )

    def _floor_under(self, points: np.ndarray) -> np.ndarray | None:
        """The room's floor, unless the camera is on its side and `points` stand on what looked like a wall."""
        planes = self.planes if self.floor is None else np.vstack([self.floor, self.planes])
        gaps = (points @ planes[:, :3].T + planes[:, 3]).min(axis=0)
        standing = np.abs(planes[:, :3] @ long_axis(points)) > 0.8
        if self.floor is not None and gaps[0] < (_HIGHEST if standing[0] else _TOUCHING):
            return self.floor
        if (others := standing & (gaps < _TOUCHING)).any():
            return planes[others.argmax()]
        return self.floor if self.floor is not None and gaps[0] < _HIGHEST / 2 else None

    def _candidate(self, thing: np.ndarray) -> Candidate | None:
        # A cell on the outline holds points of what is behind too, and may be known by one of those.
        depths = np.where(self._mask(thing), self.image.depths, np.nan).ravel()[self.image.cells]
        own = np.abs(self.depths - depths) < 0.04 + DEPTH_ERROR * depths**2
        if own.sum() < FEWEST:
            return None
        points, position, cuts = self.points[own], self.camera.position, self.camera.edges
        if self.camera.guessed:
            centre = points.mean(axis=0)
            view = find_view((points[:POOL] - centre).astype(np.float32))
            if view is None or view @ normalised(position - centre) < 0.85:
                return None
            if own.mean() > 0.8:  # it was cut out of its frame, so its bounds are the frame's only where they cut it
                cuts = find_cuts(points, cuts[:, :3])
        silhouette, inner = trace_silhouette(points, self.points[~own], position, cuts)
        points = points[inner if inner.sum() >= FEWEST else slice(None)][:POOL]
        return Candidate(points, self.unit, self.planes, cuts, self._floor_under(points), silhouette)
