"""Picking a person's points out of a scan: its unit, floor and walls, stray points, and other objects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from avatar.fitting.inputs.cloud import POOL, Cloud, find_view, make_cloud, neighbour_distances
from avatar.fitting.inputs.cuts import axis_cuts, long_axis
from avatar.fitting.inputs.silhouette import Silhouette
from avatar.skeleton import both

FEWEST = 100
UNITS = (1.0, 0.01, 0.001)
#: The length in metres of anything from a curled-up teenager to a tall adult reaching up.
PERSON = (0.6, 2.9)
_SCENE = (0.5, 60.0)
_PLANES = 6
_PEDESTAL = 1.5  # metres high at most
_STRAY = 0.075  # metres: a point with eight neighbours this near is never a stray
_OBJECTS = 3  # tried, largest first


@dataclass(frozen=True, eq=False)
class Candidate:
    """Points that may be a person, in metres along the scan's own axes."""

    points: np.ndarray  # (N, 3) in random order
    unit: float  # metres in one of the scan's units
    planes: np.ndarray  # (P, 5) floor and walls: a unit normal, the offset added to give heights, half the thickness
    # What only a depth camera's frame tells; see `Cloud`.
    cuts: np.ndarray | None = None
    floor: np.ndarray | None = None
    silhouette: Silhouette | None = None

    @property
    def centre(self) -> np.ndarray:
        return self.points.mean(axis=0)

    def cloud(self) -> Cloud:
        """Relative to `centre`."""
        cloud = make_cloud(self.points - self.centre, None)
        if self.silhouette is None or self.cuts is None:
            view = find_view(cloud.points)
            return replace(cloud, view=view, cuts=axis_cuts(cloud.points, view))
        floor, view = None if self.floor is None else self.floor[:4], -self.silhouette.axes[:, 2]
        known = Cloud(cloud.points, cloud.sketch, view, self.cuts, floor, self.silhouette).shifted(-self.centre)
        return replace(known, points=cloud.points, sketch=cloud.sketch)


def length(points: np.ndarray) -> float:
    """Of `points` along their longest axis, ignoring the farthest few."""
    points = points[:POOL] - np.median(points[:POOL], axis=0)
    radii = np.linalg.norm(points, axis=1)
    points = points[radii <= 4 * np.median(radii)]
    return float(np.ptp(np.quantile(points @ long_axis(points), [0.005, 0.995])))


def distinct(points: np.ndarray) -> np.ndarray:
    """`points` in the same order without repeats, such as the zeros that depth cameras give for no return."""
    return points[_firsts(points)]


def _firsts(points: np.ndarray) -> np.ndarray:
    """The rising indices of each different row's first appearance."""
    return np.sort(np.unique(points @ [1, np.pi, np.e], return_index=True)[1])


def candidates(
    points: np.ndarray, unit: float | None, near: np.ndarray | None = None, most: int = _OBJECTS
) -> Iterator[Candidate]:
    """The readings of `points` (N, 3) that hold something of a person's size, likeliest first.

    `near` is where the person is expected, in metres. Each reading gives at `most` so many.
    """
    size = length(points)
    units = [unit] if unit else [each for each in UNITS if _SCENE[0] < each * size < _SCENE[1]]
    for each in sorted(units, key=lambda each: abs(np.log(each * size / 3))):
        standing, planes = remove_planes(each * points)
        # A plane may have been part of the person after all, as a long coat's back can be.
        for rest, removed in [(standing, planes), (each * points, planes[:0])][: 1 + (len(planes) == 1)]:
            found = [points for points in objects(rest, most) if PERSON[0] < length(points) < PERSON[1]]
            if near is not None:
                found.sort(key=lambda points: float(np.linalg.norm(points.mean(axis=0) - near)))
            yield from (Candidate(points, each, removed) for points in found[:most])


def remove_planes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`points` (N, 3), in metres and random order, without floors and walls; and those planes (P, 5)."""
    planes: list[np.ndarray] = []
    while len(planes) < _PLANES and len(points) >= FEWEST and (plane := _find_plane(points[:2000])) is not None:
        points = off_planes(points, plane[None])
        planes.append(plane)
    return points, np.reshape(planes, (-1, 5))


def off_planes(points: np.ndarray, planes: np.ndarray) -> np.ndarray:
    return points[(np.abs(points @ planes[:, :3].T + planes[:, 3]) > planes[:, 4]).all(axis=1)]


def off_pedestal(candidate: Candidate, joints: np.ndarray, distances: np.ndarray) -> Candidate | None:
    """`candidate` without the sides of a turntable or box that the person stands on, or None if there is none.

    `joints` (24, 3) are those of a body fitted to it, and `distances` (N,) its points' from that body.
    """
    planes = candidate.planes.copy()
    planes[:, :4] *= np.sign(planes[:, :3] @ joints[0] + planes[:, 3])[:, None]
    heights = joints @ planes[:, :3].T + planes[:, 3]
    slabs = planes[(heights[both("ankle")].min(axis=0) < 0.2) & (heights[0] > 0.4)]
    under = candidate.points @ slabs[:, :3].T + slabs[:, 3] < 0
    # Under the top of a bench nearby there are only legs, which the body explains.
    slabs = slabs[(np.abs(distances) > 0.02) @ under.astype(int) > 0.4 * under.sum(axis=0) + 0.002 * len(under)]
    slabs[:, 3:] += _PEDESTAL / 2
    points = off_planes(candidate.points, slabs)
    return (
        replace(candidate, points=points, planes=np.vstack([planes, slabs]))
        if FEWEST <= len(points) < len(under)
        else None
    )


def _find_plane(points: np.ndarray) -> np.ndarray | None:
    """A plane that is flatter, wider and more sharply bounded than any slice of a body."""
    centre = np.median(points, axis=0)
    points = points - centre
    patches = points[KDTree(points).query(points[:60], 16)[1]]
    anchors = patches.mean(axis=1)
    patches = patches - anchors[:, None]
    normals = np.vstack([np.linalg.eigh(patches.mT @ patches)[1][..., 0], np.eye(3).repeat(len(anchors), axis=0)])
    heights = np.abs(normals @ points.T - np.vecdot(normals, np.tile(anchors, (4, 1)))[:, None])
    heights = heights[(3 * (heights < 0.02).sum(axis=1) - (heights < 0.1).sum(axis=1)).argmax()]
    thickness = 0.02
    for _ in range(6):
        if (heights < thickness).sum() < 20:
            return None
        slab = points[heights < thickness]
        variances, axes = np.linalg.eigh(np.cov(slab.T))
        offset = -np.median(slab @ axes[:, 0])
        heights = np.abs(points @ axes[:, 0] + offset)
        thickness = float(np.clip(4.5 * np.median(heights[heights < 1.5 * thickness + 0.01]), 0.004, 0.08))
    inside, width = (heights < thickness).sum(), np.sqrt(max(variances[1], 0))
    beside = (heights < 3 * thickness).sum() - inside
    if inside < 0.03 * len(points) or beside > 0.5 * inside or width < max(0.1, 7 * thickness):
        return None
    return np.append(axes[:, 0], [offset - axes[:, 0] @ centre, thickness])


def without_strays(points: np.ndarray) -> np.ndarray:
    """The first few thousand of `points`, less those whose neighbours are farther off than they would be on skin."""
    # Keeping one point a centimetre stops the dense face and fingers of a mesh from crowding out its thighs.
    points = points[: 2 * POOL]
    points = points[_firsts(np.floor(points / 0.01))][:POOL]
    reaches = neighbour_distances(points)
    return points[reaches < max(2.1 * np.median(reaches), _STRAY)]


def objects(points: np.ndarray, most: int = _OBJECTS) -> list[np.ndarray]:
    """The separate things among `points` (N, 3), in metres and random order, largest first."""
    if len(points) < FEWEST or len(kept := without_strays(points)) < FEWEST // 2:
        return []
    cell = max(0.05, 0.8 * float(np.median(neighbour_distances(kept))))
    cells, owners = np.unique(np.floor(kept / cell), axis=0, return_inverse=True)
    links = KDTree(cells).query_pairs(1.8, output_type="ndarray").T
    graph = sparse.coo_array((np.ones(links.shape[1]), links), (len(cells), len(cells)))
    labels = connected_components(graph, directed=False)[1][owners]
    sizes, found = np.bincount(labels), []
    for label in np.argsort(-sizes)[: 2 * most]:
        if sizes[label] < FEWEST // 3:
            continue
        # One view shows a limb cut off from the body that hides part of it.
        close = KDTree(kept[labels == label]).query(kept, distance_upper_bound=0.25)[0] < np.inf
        joined = (np.bincount(labels, close) > 0) & (sizes < 0.4 * sizes[label])
        joined[label] = True
        own, sizes[joined] = kept[joined[labels]], 0
        if len(points) > POOL > 2 * len(own):  # a small part of a large scene has more points than were looked at
            own = without_strays(points[KDTree(own).query(points, distance_upper_bound=2 * cell)[0] < np.inf])
        found.append(own)
    return [own for own in found if len(own) >= 0.8 * FEWEST]
