"""One shape for several scans of a person, and its place in each, from whatever is known about them."""

from dataclasses import dataclass, replace

import numpy as np

from avatar.fitting.fit import fit
from avatar.fitting.inputs.cloud import find_view, make_cloud
from avatar.fitting.inputs.clutter import objects, remove_planes
from avatar.fitting.inputs.scans import Scan
from avatar.fitting.personal.registration import View
from avatar.fitting.result import Fit
from avatar.fitting.solver.limits import UNLIMITED
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import JOINTS
from avatar.fitting.solver.refine import refine
from avatar.fitting.solver.search import searcher
from avatar.fitting.solver.verdict import ON_BODY
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS, both, unit

_REACH = 0.2  # metres from the fitted body within which points may be clothes or hair
_FEWEST_ON_BODY = 0.6
_POINTS, _FEWEST_POINTS = 80_000, 10_000  # of all the scans, and of each
_HELD = 1e7  # the precision of a known joint angle


@dataclass(frozen=True, eq=False)
class Source:
    """A scan, and what is known of it."""

    name: str
    scan: Scan
    pose: np.ndarray | None = None
    alignment: np.ndarray | None = None  # (4, 4) from the avatar's frame to the scan's
    translation: np.ndarray | None = None


def align(model: Avatar, sources: list[Source], metres: float | None, up: str | None) -> tuple[list[Fit], list[View]]:
    """A fit for each of `sources`, all with one shape, and the person's points. What is known is kept."""
    fits, views = [], []
    for source in sources:
        found = _first_fit(model, source, metres, up)
        joints = model.joints(found.shape, found.pose, found.translation)
        source = replace(source, scan=_cleared(source.scan, found, joints))
        if source.pose is not None and source.alignment is not None:  # it was centred on the clutter as well
            found = _first_fit(model, source, metres, up)
        fits.append(found)
        views.append(_near(model, source, found, max(_POINTS // len(sources), _FEWEST_POINTS)))
    if len(sources) > 1 or sources[0].pose is not None:
        fits = _together(model, sources, fits, views)
    return fits, [replace(view, pose=f.pose, translation=f.translation) for view, f in zip(views, fits, strict=True)]


def _together(model: Avatar, sources: list[Source], fits: list[Fit], views: list[View]) -> list[Fit]:
    search, problems = searcher(model, None), []
    placements = np.array([np.append(np.zeros(3), each.pose) for each in fits])
    for view, placement in zip(views, placements, strict=True):
        cloud = make_cloud(objects(view.points)[0] - view.translation, None)
        problem = Problem(search.proxy, search.prior, replace(cloud, view=find_view(cloud.points)), 2000)
        if sources[0].pose is not None:
            pose, anywhere = placement[JOINTS].copy(), np.array([UNLIMITED.lower, UNLIMITED.upper])
            held = replace(search.prior, mean=pose, precision=_HELD * np.eye(len(pose)), usual=anywhere)
            problem = replace(problem, prior=held, limits=UNLIMITED)
        problems.append(problem)
    placements, shape = refine(model, problems, placements, np.mean([each.shape for each in fits], axis=0), 20)
    for index, (source, each, placement) in enumerate(zip(sources, fits, placements, strict=True)):
        pose = placement[3:].reshape(NUM_JOINTS, 3)
        pose[1:] = pose[1:] if source.pose is None else source.pose[1:]
        near = np.abs(model.sdf(problems[index].cloud.points, shape, pose, placement[:3])) < ON_BODY
        if near.mean() < _FEWEST_ON_BODY:
            raise ValueError(_misplaced(source))
        fits[index] = replace(
            each, shape=shape.astype(np.float32), pose=pose, translation=each.translation + placement[:3]
        )
    return fits


def _first_fit(model: Avatar, source: Source, metres: float | None, up: str | None) -> Fit:
    scan, counts = source.scan, {"points": source.scan.total, "dropped": source.scan.dropped}
    if source.alignment is None:
        found = fit(scan, model=model, unit=metres, up=up, clothes=False)
    else:
        pose = np.zeros((NUM_JOINTS, 3)) if source.pose is None else source.pose
        known = Fit(np.zeros(SHAPE_SIZE, np.float32), pose, np.zeros(3), source.alignment, **counts)  # type: ignore[arg-type]
        points = known.from_scan(scan.points)
        if source.pose is not None:
            return _placed(model, source, known, points)
        found = replace(fit(points, model=model, unit=1, up="Y", clothes=False), transform=source.alignment, **counts)  # type: ignore[arg-type]
    if not found.success:
        raise ValueError(found.reason_in(source.name))
    return found if source.pose is None else replace(found, pose=np.vstack([found.pose[:1], source.pose[1:]]))


def _placed(model: Avatar, source: Source, known: Fit, points: np.ndarray) -> Fit:
    """`known` moved onto the largest thing among `points`. No search is needed, so no clothes can mislead it."""
    if source.translation is not None:
        return replace(known, translation=source.translation)
    if not (found := objects(remove_planes(points)[0])):
        raise ValueError(_misplaced(source))
    skin = searcher(model, None).proxy
    middle = skin.pose(skin.fitted(np.append(np.zeros(3), known.pose)[None])).points[0].mean(axis=0)
    return replace(known, translation=found[0].mean(axis=0) - middle)


def _misplaced(source: Source) -> str:
    if source.pose is None:
        return f"{source.name} does not show the same person as the other scans"
    return f"{source.name} does not show a person in the pose and alignment given for it"


def _cleared(scan: Scan, found: Fit, joints: np.ndarray) -> Scan:
    """`scan` without floors, walls and whatever is under the feet, such as a turntable."""
    points = found.from_scan(scan.points)
    planes = remove_planes(points)[1]
    normals, shifts = (
        values * np.sign(planes[:, :3] @ joints[0] + planes[:, 3]) for values in (planes[:, :3].T, planes[:, 3])
    )
    heights, joint_heights = points @ normals + shifts, joints @ normals + shifts
    ground = (np.abs(joint_heights[both("ankle")].min(axis=0)) < 0.2) & (joint_heights[0] > 0.4)
    under = (heights < -planes[:, 4])[:, ground].any(axis=1)
    kept = (np.abs(heights) > planes[:, 4]).all(axis=1) & ~under
    return replace(scan, points=scan.points[kept], normals=None if scan.normals is None else scan.normals[kept])


def _near(model: Avatar, source: Source, found: Fit, most: int) -> View:
    """At `most` so many of the scan's points that could be the fitted body, its clothes or its hair."""
    scan, points = source.scan, found.from_scan(source.scan.points)
    kept = np.flatnonzero(np.abs(points - found.translation).max(axis=1) < 2)[: 2 * most]
    kept = kept[model.sdf(points[kept], found.shape, found.pose, found.translation) < _REACH][:most]
    if not objects(points[kept]):
        raise ValueError(_misplaced(source))
    normals = None if scan.normals is None else unit(scan.normals[kept] @ found.transform[:3, :3])
    return View(points[kept], normals, found.pose, found.translation)
