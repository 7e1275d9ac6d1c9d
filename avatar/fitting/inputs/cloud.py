"""A person's points made ready for fitting: thinned evenly, with the side from which they were seen."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from avatar.fitting.inputs.silhouette import Silhouette
from avatar.skeleton import unit

SKIN_AREA = 1.8  # m^2, of an average adult
POOL = 6000
COVERING = 1500  # points that are enough to show where the skin is
_NEIGHBOURS = 8
_SKETCH = 192
_DIRECTIONS = 60
_LAYER = 0.03  # metres of depth between neighbours in the picture, from which they start to count as two layers
_MOST_LAYERED = 0.17


@dataclass(frozen=True, eq=False)
class Cloud:
    """In metres, near the origin, so that single precision is enough."""

    points: np.ndarray  # (N, 3) float32; any first few of them are about uniform over the surface
    sketch: np.ndarray  # (_SKETCH, 3) of them, evenly spaced
    view: np.ndarray | None  # (3,) towards the camera, if the scan shows only one side
    cuts: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # planes under which nothing was recorded
    floor: np.ndarray | None = None  # (4,) a plane: its normal upwards, and the offset added to give heights
    silhouette: Silhouette | None = None  # if the camera's position is known

    @cached_property
    def tree(self) -> KDTree:
        """Of the first COVERING points."""
        return KDTree(self.points[:COVERING])

    def shifted(self, offset: np.ndarray) -> "Cloud":
        """The same, with `offset` (3,) added to every position."""

        def planes(values: np.ndarray) -> np.ndarray:
            return values - (values[..., :3] @ offset)[..., None] * [0, 0, 0, 1]

        points, sketch = ((values + offset).astype(np.float32) for values in (self.points, self.sketch))
        silhouette = self.silhouette and replace(
            self.silhouette, position=(self.silhouette.position + offset).astype(np.float32)
        )
        floor = None if self.floor is None else planes(self.floor)
        return Cloud(points, sketch, self.view, planes(self.cuts), floor, silhouette)

    def hidden(self, points: np.ndarray) -> np.ndarray:
        """Whether each of `points` (..., 3) is out of frame, or behind something other than the person."""
        beyond = (points @ self.cuts[:, :3].T + self.cuts[:, 3] < 0).any(axis=-1)
        return beyond if self.silhouette is None else beyond | self.silhouette.occluded(points)

    def gap(self, count: int) -> float:
        """How far from the first `count` points a piece of scanned skin may well be."""
        area = SKIN_AREA if self.view is None else 0.45 * SKIN_AREA
        return float(np.sqrt(2 * area / (np.pi * min(count, len(self.points)))))


def neighbour_distances(points: np.ndarray) -> np.ndarray:
    """(N,) the radius that holds each point's eight nearest neighbours."""
    return KDTree(points).query(points, [_NEIGHBOURS + 1])[0][:, 0]


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """The indices of `count` of `points` (N, 3), each as far as can be from those before it."""
    points = np.asarray(points, np.float32)
    lifted = np.vstack([-2 * points.T, np.square(points).sum(axis=1), np.ones(len(points), np.float32)])
    probes = np.column_stack([points, lifted[4], lifted[3]])
    chosen, gaps = np.zeros(min(count, len(points)), int), np.full(len(points), np.inf, np.float32)
    for place in range(1, len(chosen)):
        chosen[place] = np.minimum(gaps, probes[chosen[place - 1]] @ lifted, out=gaps).argmax()
    return chosen


def make_cloud(points: np.ndarray, view: np.ndarray | None) -> Cloud:
    """`points` (N, 3) are in random order. Dense regions, like a mesh's face and fingers, go to the back."""
    points = points[:POOL].astype(np.float32)
    areas = np.square(neighbour_distances(points)) + 1e-10
    areas = np.minimum(areas, np.quantile(areas, 0.9))
    points = points[np.argsort(np.random.default_rng(0).exponential(size=len(points)) / areas)]
    return Cloud(points, points[farthest_points(points[:1000], _SKETCH)], view)


def spread_directions(count: int) -> np.ndarray:
    """(count, 3) unit vectors spread evenly over the upper half of the sphere."""
    heights, angles = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), heights, radii * np.sin(angles)])


def find_view(points: np.ndarray) -> np.ndarray | None:
    """The direction of the camera that saw `points` (N, 3), or None if they cover the body all round.

    Seen from its camera, a depth scan has one layer: points that are neighbours in the picture are near in depth.
    """
    few = points[:600]
    offsets = few[:200, None] - few
    squared = np.vecdot(offsets, offsets)
    np.fill_diagonal(squared, np.inf)
    directions, layered = spread_directions(_DIRECTIONS).astype(np.float32), []
    for depths in directions @ few.T:
        apart = np.square(depths[:200, None] - depths)
        steps = np.sqrt(apart[np.arange(len(apart)), (squared - apart).argmin(axis=1)])
        layered.append(np.mean((steps / _LAYER - 1).clip(0, 1)))
    if min(layered) > _MOST_LAYERED:
        return None
    view = directions[np.argmin(layered)]
    near = points[KDTree(points).query(points[:1000], int(np.clip(len(points) // 50, 12, 100)))[1]]
    centred = near - near.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(centred.mT @ centred)[1][..., 0]
    for _ in range(8):  # a camera gets few points from skin that it sees edge on
        facing = normals @ view
        view = unit((np.sign(facing) / np.maximum(np.abs(facing), 0.2)) @ normals)
    # Skin is mostly convex, so it bulges towards the camera from the middle of its neighbourhood.
    return (view * np.copysign(1, (normals @ view * np.vecdot(centred[:, 0], normals)).sum())).astype(np.float32)
