"""Shape, pose and placement from one unlabelled scan."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from avatar.fitting.body import Found
from avatar.fitting.finding import MAX_PEOPLE, Finder
from avatar.fitting.frames import carried, check_frame, find_floor, find_up, frame_transform, in_metres
from avatar.fitting.inputs.box import make_box
from avatar.fitting.inputs.scans import Scan, ScanLike, read_scan
from avatar.fitting.result import Estimate, Fit, height_and_weight, other_than_shipped
from avatar.fitting.solver.search import searcher as searcher
from avatar.fitting.solver.verdict import ON_BODY
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.measuring import DENSITY
from avatar.runtime.model import Avatar, load
from avatar.skeleton import NUM_JOINTS

shipped = cache(load)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices here are small: numpy's and scipy's thread pools only fight over the cores, and slow it fourfold."""
    with threadpool_limits(1, "blas"):
        yield


@one_blas_thread()
def fit(
    scan: ScanLike,
    *,
    model: Avatar | None = None,
    start: Fit | None = None,
    shape: ArrayLike | None = None,
    unit: float | None = None,
    up: str | None = None,
    intrinsics: ArrayLike | None = None,
    box: ArrayLike | None = None,
    clothes: bool | None = None,
) -> Fit:
    """Fit the avatar to one person in `scan`: points (N, 3), a trimesh geometry, or a file that `read_scan` reads.

    model: an avatar other than the shipped one.
    start: an earlier fit in the same frame, whose unit and up axis are kept and whose body is tried first.
    shape: (96,) the person's shape, if it is known. It is kept as it is.
    unit: metres in one of the scan's units. By default whichever of m, cm, mm, in and ft shows a person.
    up: the scan's up axis, such as "Z" or "-Y". It decides only the result's frame: any orientation is fitted.
    intrinsics: (fx, fy, cx, cy) in pixels, for a depth image.
    box: which person, by default the one with the most points. (left, top, right, bottom) in a depth camera's pixels,
        or the least x, y and z and then the greatest, in the scan's frame and unit.
    clothes: whether the points lie on clothes around the body, or on its skin. By default the points decide.

    A scan that shows no person gives a result whose `success` is false. A file that cannot be read raises ValueError.
    """
    given = check_frame(unit, up)
    known = None if shape is None else checked("shape", shape, SHAPE_SIZE)
    hint = None
    if start is not None:
        if not start.success:
            raise ValueError(f"start is a failed fit: {start.reason}")
        placement = np.append(checked("translation", start.translation, 3), checked("pose", start.pose, NUM_JOINTS, 3))
        hint = carried(placement[None], in_metres(start.transform))[0], checked("shape", start.shape, SHAPE_SIZE)
    model, sample = model or shipped(), read_scan(scan, intrinsics=intrinsics)
    picked = None if box is None else make_box(box, sample.camera)
    finder = Finder(model, sample, known, unit or (start.unit if start else None), clothes, picked, hint)
    if not (people := finder.people()):
        return _refusal(finder)
    kept = start.transform if start is not None and given is None and unit is None else None
    return _result(model, sample, people[0], given, kept)


def fit_people(
    scan: ScanLike,
    *,
    model: Avatar | None = None,
    unit: float | None = None,
    up: str | None = None,
    intrinsics: ArrayLike | None = None,
    clothes: bool | None = None,
) -> list[Fit]:
    """A successful fit for each person in `scan`, up to 20, those with the most points first. The rest is as for `fit`.

    All the fits share one `transform`, so the people stand as they did. With nobody there, the list is empty.
    """
    fits = fit_room(read_scan(scan, intrinsics=intrinsics), model=model, unit=unit, up=up, clothes=clothes)
    return [each for each in fits if each.success]


@one_blas_thread()
def fit_room(
    scan: Scan, *, model: Avatar | None, unit: float | None, up: str | None, clothes: bool | None
) -> list[Fit]:
    """What `fit_people` gives, except that with nobody there it is one failed fit, which says why."""
    given, finder = check_frame(unit, up), Finder(model or shipped(), scan, None, unit, clothes)
    fits: list[Fit] = []
    for found in finder.people(MAX_PEOPLE):
        fits.append(_result(finder.model, scan, found, given, fits[0].transform if fits else None))
    return fits or [_refusal(finder)]


def _refusal(finder: Finder) -> Fit:
    """The failed fit for a `finder` that found nobody."""
    nobody = np.full(SHAPE_SIZE, np.nan), np.full((NUM_JOINTS, 3), np.nan), np.full(3, np.nan)
    miss = finder.nearest_miss
    residual, inliers = (np.inf, 0.0) if miss is None else (miss.verdict.residual, miss.verdict.inliers)
    scan = finder.scan
    return Fit(*nobody, np.eye(4), False, residual, inliers, scan.total, scan.dropped, finder.reason())


def _result(model: Avatar, scan: Scan, found: Found, up: np.ndarray | None, transform: np.ndarray | None) -> Fit:
    """`found` in the frame that `transform` leads from, or else in an upright one."""
    if transform is None:
        transform = frame_transform(upward(model.joints(*found.body)[None], found, up), found.candidate.unit)
    placement = carried(found.placement[None], np.linalg.inv(in_metres(transform)))[0]
    distances = np.abs(model.sdf(found.candidate.points[:3000], *found.body))
    height, weight = estimates(model, found.shape, found)
    return Fit(
        found.shape.astype(np.float32),
        placement[3:].reshape(-1, 3),
        placement[:3],
        transform,
        residual=float(distances[distances < ON_BODY].mean()),
        inliers=float(np.mean(distances < ON_BODY)),
        points=scan.total,
        dropped=scan.dropped,
        model=other_than_shipped(model),
        model_sha256=model.sha256,
        seen=found.verdict.seen,
        height=height,
        weight=weight,
        clothed=found.outfit is not None,
    )


def upward(joints: np.ndarray, found: Found, given: np.ndarray | None) -> np.ndarray:
    """(3,) up in the scan, in which the person who was `found` had the `joints` (T, 24, 3)."""
    if given is not None:
        return given
    floor = found.candidate.floor
    return find_up(joints, find_floor(joints, found.candidate.planes) if floor is None else floor)


def estimates(model: Avatar, shape: np.ndarray, found: Found) -> tuple[Estimate, Estimate]:
    """The height and weight of `shape`, each with the interval that the points of `found` leave."""
    values = body_size(model, shape)
    return height_and_weight(values, np.hypot(found.deviations[0], found.deviations[1] * values))


def body_size(model: Avatar, shape: np.ndarray | None) -> np.ndarray:
    """(2,) the height in metres and the weight in kilograms."""
    surface = model.mesh(shape, spacing=0.014)
    return np.array([surface.extents[1], DENSITY * surface.volume])
