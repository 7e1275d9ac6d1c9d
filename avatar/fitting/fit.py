"""Shape, pose and placement from one unlabelled scan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from avatar.fitting.frames import carried, check_frame, find_floor, find_up, frame_transform, in_metres
from avatar.fitting.inputs.cloud import find_view, make_cloud
from avatar.fitting.inputs.clutter import FEWEST, PERSON, Candidate, candidates, distinct, length, off_pedestal
from avatar.fitting.inputs.scans import Scan, ScanLike, read_scan
from avatar.fitting.result import Fit, other_than_shipped
from avatar.fitting.solver.palms import turn_palms
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.proxy_making import fixed_proxy, shaped_proxy
from avatar.fitting.solver.refine import refine
from avatar.fitting.solver.search import Searcher
from avatar.fitting.solver.shape_map import ShapeMap
from avatar.fitting.solver.terms.priors import pose_prior
from avatar.fitting.solver.verdict import Verdict, judge
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar, load
from avatar.skeleton import NUM_JOINTS

_REFINED = 3000  # points
_ATTEMPTS = 5  # candidates
_CENTIMETRE, _INCH, _FOOT = 0.01, 0.0254, 0.3048
_SMALL = PERSON[1] * _CENTIMETRE / _INCH  # metres: anything shorter, read in centimetres, may be a person in inches

shipped = cache(load)


@dataclass(frozen=True, eq=False)
class Found:
    """A body fitted to a candidate, in the candidate's frame."""

    candidate: Candidate
    shape: np.ndarray
    placement: np.ndarray  # (75,)
    view: np.ndarray | None
    verdict: Verdict

    @property
    def body(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shape, pose and translation."""
        return self.shape, self.placement[3:].reshape(-1, 3), self.placement[:3]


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
) -> Fit:
    """Fit the avatar to the one person in `scan`: points (N, 3), a trimesh geometry, or a file that `read_scan` reads.

    model: an avatar other than the shipped one.
    start: an earlier fit in the same frame, whose unit and up axis are kept and whose body is tried first.
    shape: (96,) the person's shape, if it is known. It is kept as it is.
    unit: metres in one of the scan's units. By default whichever of m, cm, mm, in and ft shows a person.
    up: the scan's up axis, such as "Z" or "-Y". It decides only the result's frame: any orientation is fitted.

    A scan that shows no person gives a result whose `success` is false. A file that cannot be read raises ValueError.
    """
    upward = check_frame(unit, up)
    known = None if shape is None else checked("shape", shape, SHAPE_SIZE)
    if start is not None and not start.success:
        raise ValueError(f"start is a failed fit: {start.reason}")
    model, sample = model or shipped(), read_scan(scan)
    found = find_person(model, sample, known, unit or (start.unit if start else None), start)
    nobody = np.full(SHAPE_SIZE, np.nan), np.full((NUM_JOINTS, 3), np.nan), np.full(3, np.nan)
    result = Fit(*nobody, success=False, residual=np.inf, inliers=0.0, points=sample.total, dropped=sample.dropped)
    if isinstance(found, str):
        return replace(result, reason=found)
    result = replace(result, residual=found.verdict.residual, inliers=found.verdict.inliers)
    if reason := found.verdict.objection():
        return replace(result, reason=reason)

    joints = model.joints(*found.body)[None]
    if start is not None and upward is None and unit is None:
        transform = start.transform
    else:
        upward = find_up(joints, find_floor(joints, found.candidate.planes)) if upward is None else upward
        transform = frame_transform(upward, found.candidate.unit)
    placement = carried(found.placement[None], np.linalg.inv(in_metres(transform)))[0]
    result = replace(result, success=True, shape=found.shape.astype(np.float32), model=other_than_shipped(model))
    pose, translation = placement[3:].reshape(-1, 3), placement[:3]
    return replace(result, pose=pose, translation=translation, transform=transform, model_sha256=model.sha256)


def searcher(model: Avatar, shape: np.ndarray | None) -> Searcher:
    """For one `shape`, or for any. Measuring the avatar takes about a second, so the last few are kept."""
    return _searcher(model, None if shape is None else tuple(shape))


@lru_cache(maxsize=4)
def _searcher(model: Avatar, shape: tuple[float, ...] | None) -> Searcher:
    return Searcher(shaped_proxy(model) if shape is None else fixed_proxy(model, np.array(shape)), pose_prior(model))


def find_person(
    model: Avatar, scan: Scan, shape: np.ndarray | None, unit: float | None, start: Fit | None = None
) -> Found | str:
    """The first candidate in `scan` that is a person, or else the nearest miss, or else why there is no candidate."""
    points = distinct(scan.points)
    if len(points) < FEWEST:
        return f"a fit needs at least {FEWEST} different points, and the scan has {len(points)}"
    hint = None
    if start is not None:
        placement = np.append(checked("translation", start.translation, 3), checked("pose", start.pose, NUM_JOINTS, 3))
        hint = carried(placement[None], in_metres(start.transform))[0], checked("shape", start.shape, SHAPE_SIZE)
    misses = []
    for candidate in _readings(points, unit, None if hint is None else hint[0][:3]):
        found = _fit_candidate(model, candidate, shape, hint)
        distances = model.sdf(candidate.points, *found.body)
        if above := off_pedestal(candidate, model.joints(*found.body), distances):  # legs stretch into a pedestal
            found = _fit_candidate(model, above, shape, hint)
        if found.verdict.objection():
            misses.append(found)
            continue
        # Read in centimetres, an adult scanned in inches can pass for a small body that is curled up, if an odd one.
        if unit is None and candidate.unit == _CENTIMETRE and length(candidate.points) < _SMALL:
            rival = find_person(model, scan, shape, _INCH)
            if isinstance(rival, Found) and not rival.verdict.objection():
                return min(found, rival, key=lambda each: each.verdict.prior_energy)
        return found
    if misses:
        return max(misses, key=lambda miss: miss.verdict.inliers)
    reading = f"with a unit of {unit:g} m" if unit else "in m, cm, mm, inches or feet (or give its unit)"
    return (
        f"the scan is {length(points):.3g} units long, and apart from flat surfaces and stray points holds nothing "
        f"of a person's size, {PERSON[0]} to {PERSON[1]} m, {reading}"
    )


def _readings(points: np.ndarray, unit: float | None, near: np.ndarray | None) -> Iterator[Candidate]:
    """The candidates that are worth a fit, likeliest first: those in metric units, then inches and feet."""
    yield from islice(candidates(points, unit, near), _ATTEMPTS)
    for each in (_INCH, _FOOT) if unit is None else ():
        # Shrink anything enough and it lies close to some body, so these rarer units must give an adult's size.
        if each * length(points) > _SMALL:
            yield from islice((large for large in candidates(points, each, near) if length(large.points) > _SMALL), 2)


def _fit_candidate(
    model: Avatar, candidate: Candidate, known: np.ndarray | None, hint: tuple[np.ndarray, np.ndarray] | None
) -> Found:
    search, centre = searcher(model, known), np.pad(candidate.points.mean(axis=0), (0, PLACED - 3))
    mapping, cloud = ShapeMap(model, search.proxy), make_cloud(candidate.points - centre[:3], None)
    cloud, start = replace(cloud, view=find_view(cloud.points)), None
    if hint is not None:
        start = mapping.state(hint[0] - centre, hint[1])[None]
    state = search.search(cloud, start, 64 if cloud.view is None else 96)
    problem = Problem(search.proxy, search.prior, cloud, _REFINED)
    state = problem.icp_steps(state, (0.01,) * 3)[0]
    shape = mapping.shape(state[PLACED:]) if known is None else known
    (placement,), shape = refine(model, [problem], state[None, :PLACED], shape, 15)
    placement, shape = turn_palms(model, problem, placement, shape)
    distances = model.sdf(cloud.points[:_REFINED], shape, placement[3:].reshape(-1, 3), placement[:3])
    return Found(
        candidate, shape, placement + centre, cloud.view, judge(problem, mapping.state(placement, shape), distances)
    )
