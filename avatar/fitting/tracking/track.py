"""One shape and a smooth motion from a sequence of scans."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from avatar.fitting.body import Found
from avatar.fitting.finding import Finder
from avatar.fitting.fit import estimates, one_blas_thread, shipped, upward
from avatar.fitting.frames import carried, check_frame, frame_transform, in_metres
from avatar.fitting.inputs.box import make_box
from avatar.fitting.inputs.scans import SAMPLE, Scan, ScanLike, read_scan
from avatar.fitting.inputs.sequence import MAX_FRAMES, list_sequence
from avatar.fitting.result import Estimate, Fit, other_than_shipped
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED, Proxy
from avatar.fitting.solver.refine import refine
from avatar.fitting.solver.search import Searcher, searcher
from avatar.fitting.solver.shape_map import ShapeMap
from avatar.fitting.solver.verdict import ON_BODY
from avatar.fitting.tracking.following import POINTS, Follower, Frame
from avatar.fitting.tracking.smoothing import smooth
from avatar.motion import Motion
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS, forward_kinematics

_FPS = 30.0
_SAMPLE, _ROOM_SAMPLE = 30_000, 80_000  # of each frame's points, before the floor and other things are removed
_ATTEMPTS = 8  # frames in which the person is looked for at first
_LEVEL = 0.1  # metres: scans whose floor is this near their own zero keep their heights
_KEY_FRAMES = 12  # that decide the shape


@dataclass(frozen=True, eq=False)
class Track:
    """A person's shape and movement, in the avatar's frame with the floor at y = 0."""

    shape: np.ndarray  #: (96,)
    motion: Motion  #: A frame for each scan, and for each that a folder skips, on this shape's own skeleton.
    transform: np.ndarray  #: (4, 4) to the scans' frame and unit.
    residuals: np.ndarray  #: (T,) each frame's mean distance in metres from its points to the body; NaN if it is lost.
    dropped: int  #: How many rows of the scans were not finite.
    model: Path | None = None  #: The avatar that `shape` belongs to, if it is not the shipped one.
    model_sha256: str | None = None  #: The checksum of that avatar, shipped or not.
    height: Estimate | None = None  #: As a Fit's.
    weight: Estimate | None = None

    def __repr__(self) -> str:
        return f"Track({self.motion}, residual {1000 * np.nanmean(self.residuals):.1f} mm, {self.lost.sum()} lost)"

    @property
    def lost(self) -> np.ndarray:
        """(T,) the frames with no scan or no person. Their poses are filled in from the frames around them."""
        return np.isnan(self.residuals)

    def fit(self, frame: int | None = None) -> Fit:
        """One frame, by default the best fitted, as a Fit to save or to start from."""
        frame = int(np.nanargmin(self.residuals)) if frame is None else frame
        body = self.shape, self.motion.poses[frame], self.motion.translations[frame]
        if self.lost[frame]:
            raise ValueError(f"no person was found in frame {frame}")
        return Fit(
            *body,
            self.transform,
            residual=float(self.residuals[frame]),
            model=self.model,
            model_sha256=self.model_sha256,
            height=self.height,
            weight=self.weight,
        )


@one_blas_thread()
def track(
    scans: str | os.PathLike[str] | Sequence[ScanLike] | np.ndarray,
    *,
    fps: float | None = None,
    model: Avatar | None = None,
    shape: ArrayLike | None = None,
    unit: float | None = None,
    up: str | None = None,
    intrinsics: ArrayLike | None = None,
    box: ArrayLike | None = None,
    clothes: bool | None = None,
    smoothing: float = 1.0,
    progress: bool = False,
) -> Track:
    """Follow one person in `scans`: a folder of files, or a sequence of what `fit` takes, all in one frame.

    A folder's files are put in the order of the numbers in their names, and a number that is skipped is a lost frame.

    fps: the rate at which they were recorded. By default 30, unless the files' names are times in seconds.
    smoothing: how strongly acceleration is resisted. 0 fits each frame by itself.
    box: which person, in the first frame.
    The other options are as for `fit`. Raises ValueError if no person is found.
    """
    given = check_frame(unit, up)
    if fps is not None and not 0 < fps <= 1000:
        raise ValueError(f"fps must be above 0 and at most 1000, not {fps}")
    if not 0 <= smoothing <= 100:
        raise ValueError(f"smoothing must be between 0 and 100, not {smoothing}")
    known = None if shape is None else checked("shape", shape, SHAPE_SIZE)
    sources: Sequence[ScanLike] | np.ndarray
    if isinstance(scans, str | os.PathLike):
        sequence = list_sequence(scans)
        sources, numbers, fps = sequence.files, sequence.frames, fps or sequence.fps or _FPS
    else:
        sources, numbers, fps = scans, np.arange(len(scans)), fps or _FPS
    if not 0 < len(sources) <= MAX_FRAMES:
        raise ValueError(f"a sequence must have from 1 to {MAX_FRAMES:,} frames, not {len(sources):,}")
    model = model or shipped()

    def read(index: int, limit: int) -> Scan:
        return read_scan(sources[index], limit, intrinsics=intrinsics)

    def finder(index: int) -> Finder:
        scan = read(index, SAMPLE)
        return Finder(model, scan, known, unit, clothes, None if box is None else make_box(box, scan.camera))

    first, found = _first_sighting(finder, len(sources) if box is None else 1)
    search = _fixed_searcher(model, known, found.shape, found.outfit)
    followed, dropped = _follow(search, read, len(sources), first, found, progress)
    by_number = dict(zip(numbers, followed, strict=True))
    frames = [by_number.get(number) for number in range(numbers[-1] + 1)]
    seen = np.flatnonzero([frame is not None for frame in frames])
    if not len(seen):
        raise ValueError("a person was found, but could not be followed in any frame")
    shape, outfit = _shared_build(model, [frame for frame in frames if frame], found, known)

    # From here on, every frame is relative to one centre, and a lost frame starts as the nearest that was seen.
    search, bare = _fixed_searcher(model, known, shape, outfit), searcher(model, shape).proxy
    nearest = np.interp(np.arange(len(frames)), seen, np.arange(len(seen))).round().astype(int)
    centre = next(frame.centre for frame in frames if frame)
    placements = np.array([frame.placement for frame in frames if frame])[nearest] - centre
    problems = [
        Problem(search.proxy, search.prior, each.cloud.shifted((each.centre - centre)[:3]), POINTS) if each else None
        for each in frames
    ]
    span = slice(seen[0], seen[-1] + 1)
    for _ in tqdm(range(2), "smoothing", unit="pass", disable=None if progress else True, leave=False):
        placements[span] = smooth(model, shape, problems[span], placements[span], fps, smoothing)
    placements = placements[np.arange(len(frames)).clip(seen[0], seen[-1])]
    residuals = np.array([_residual(model, shape, *pair) for pair in zip(problems, placements, strict=True)])
    placements += centre

    transform = _upright_frame(search.proxy, placements[seen[:: 1 + len(seen) // 200]], found, given)
    placements = carried(placements, np.linalg.inv(in_metres(transform)))
    rest = bare.joints - [0, bare.points[:, 1].min(), 0]
    poses = placements[:, 3:].reshape(-1, NUM_JOINTS, 3)
    motion = Motion(poses, placements[:, :3], fps, rest, transform=np.linalg.inv(transform))
    origin, size = (other_than_shipped(model), model.sha256), estimates(model, shape, found)
    return Track(shape.astype(np.float32), motion, transform, residuals, dropped, *origin, *size)


def _upright_frame(proxy: Proxy, placements: np.ndarray, found: Found, up: np.ndarray | None) -> np.ndarray:
    """(4, 4) to the scans' frame from one that has Y up and the body standing on y = 0."""
    joints = forward_kinematics(proxy.joints, placements[:, 3:].reshape(-1, NUM_JOINTS, 3), placements[:, :3])[0]
    up = upward(joints, found, up)
    transform = frame_transform(up, found.candidate.unit)
    level = np.quantile((proxy.pose(placements).points @ up).min(axis=1), 0.25)
    transform[:3, 3] = level * (abs(level) > _LEVEL) * transform[:3, 1]
    return transform


def _first_sighting(finder: Callable[[int], Finder], count: int) -> tuple[int, Found]:
    tried = []
    for index in np.unique(np.linspace(0, count - 1, _ATTEMPTS).astype(int)):
        tried.append(finder(index))
        if people := tried[-1].people():
            return int(index), people[0]
    raise ValueError(f"no person to follow is in the {len(tried)} frames tried; in the first, {tried[0].reason()}")


def _fixed_searcher(model: Avatar, known: np.ndarray | None, shape: np.ndarray, outfit: np.ndarray | None) -> Searcher:
    """For the one body of this `shape`, or for the outside of its clothes if it has an `outfit`."""
    if outfit is None:
        return searcher(model, shape)
    dressed = searcher(model, known).dressed
    return Searcher(dressed.proxy.frozen(outfit), dressed.prior)


def _follow(
    search: Searcher, read: Callable[[int, int], Scan], count: int, first: int, found: Found, progress: bool
) -> tuple[list[Frame | None], int]:
    """Every frame, outwards from the `first`, and the count of dropped rows."""
    frames: list[Frame | None] = [None] * count
    dropped, limit = 0, _SAMPLE if found.candidate.silhouette is None else _ROOM_SAMPLE
    cropped = not found.verdict.seen.all()
    with tqdm(desc="tracking", total=count, unit="frame", disable=None if progress else True, leave=False) as bar:
        for order in (range(first, count), range(first - 1, -1, -1)):
            follower = Follower(search, found.candidate, cropped, found.view, deque([found.placement], maxlen=2))
            for index in order:
                scan = read(index, limit)
                frames[index], dropped = follower.next(scan), dropped + scan.dropped
                bar.update()
    # A limb or body is found again some frames after it went astray. Going backwards from there mends those frames too.
    follower.troubles = deque(frame.trouble for frame in frames if frame)
    for index in range(len(frames) - 2, -1, -1):
        frame, later = frames[index : index + 2]
        if frame and later:
            frames[index] = follower.revise(frame, later)
        elif later:
            back = replace(
                follower, view=later.cloud.view, recent=deque([later.placement], 2), next_search=np.inf, lost=0
            )
            frames[index] = back.next(read(index, limit))
    return frames, dropped


def _shared_build(
    model: Avatar, frames: list[Frame], found: Found, known: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The shape, and the outfit if there is one, that best suit a well-fitted frame from each stretch of a sequence."""
    if known is not None and found.outfit is None:
        return known, None
    stretches = np.array_split(np.arange(len(frames)), min(_KEY_FRAMES, len(frames)))
    keys = [min((frames[index] for index in stretch), key=lambda frame: frame.trouble) for stretch in stretches]
    search, placements = searcher(model, known), np.array([key.placement - key.centre for key in keys])
    if found.outfit is None:
        problems = [Problem(search.proxy, search.prior, key.cloud, POINTS) for key in keys]
        return refine(model, problems, placements, found.shape, 8)[1], None
    # The same clothes mislead every frame alike, so the frames are averaged, and do not add up against the prior.
    dressed = search.dressed.proxy
    states = [
        Problem(dressed, search.prior, key.cloud, POINTS).icp_steps(
            np.append(placement, found.outfit)[None], (0.01,) * 4
        )
        for key, placement in zip(keys, placements, strict=True)
    ]
    mean = np.mean(states, axis=0)
    coefficients = search.proxy.taken_from(dressed, mean)[0, PLACED:]
    return ShapeMap(model, search.proxy).shape(coefficients) if known is None else known, mean[0, PLACED:]


def _residual(model: Avatar, shape: np.ndarray, problem: Problem | None, placement: np.ndarray) -> float:
    if problem is None:
        return np.nan
    distances = np.abs(model.sdf(problem.cloud.points[:250], shape, placement[3:].reshape(-1, 3), placement[:3]))
    return float(distances[distances <= max(ON_BODY, distances.min())].mean())
