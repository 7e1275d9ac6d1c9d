"""One shape and a smooth motion from a sequence of scans."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from avatar.fitting.fit import Found, find_person, one_blas_thread, searcher, shipped
from avatar.fitting.frames import carried, check_frame, find_floor, find_up, frame_transform, in_metres
from avatar.fitting.inputs.cloud import Cloud
from avatar.fitting.inputs.clutter import Candidate
from avatar.fitting.inputs.scans import ScanLike, read_scan
from avatar.fitting.inputs.sequence import MAX_FRAMES, list_sequence
from avatar.fitting.result import Fit, other_than_shipped
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import Proxy
from avatar.fitting.solver.refine import refine
from avatar.fitting.solver.verdict import ON_BODY
from avatar.fitting.tracking.following import POINTS, Follower, Frame
from avatar.fitting.tracking.smoothing import smooth
from avatar.motion import Motion
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS, forward_kinematics

_FPS = 30.0
_SAMPLE = 30_000  # of each frame's points, before the floor and the rest of the room are removed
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
    smoothing: float = 1.0,
    progress: bool = False,
) -> Track:
    """Follow the one person in `scans`: a folder of files, or a sequence of what `fit` takes, all in one frame.

    A folder's files are put in the order of the numbers in their names, and a number that is skipped is a lost frame.

    fps: the rate at which they were recorded. By default 30, unless the files' names are times in seconds.
    smoothing: how strongly acceleration is resisted. 0 fits each frame by itself.
    `model`, `shape`, `unit` and `up` are as for `fit`. Raises ValueError if no person is found.
    """
    upward = check_frame(unit, up)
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
    first, found = _first_sighting(model, sources, known, unit)
    followed, dropped = _follow(model, sources, first, found, progress)
    by_number = dict(zip(numbers, followed, strict=True))
    frames = [by_number.get(number) for number in range(numbers[-1] + 1)]
    seen = np.flatnonzero([frame is not None for frame in frames])
    if not len(seen):
        raise ValueError("a person was found, but could not be followed in any frame")
    shape = _shared_shape(model, [frame for frame in frames if frame], found.shape) if known is None else known

    # From here on, every frame is relative to one centre, and a lost frame starts as the nearest that was seen.
    search = searcher(model, shape)
    nearest = np.interp(np.arange(len(frames)), seen, np.arange(len(seen))).round().astype(int)
    centre = next(frame.centre for frame in frames if frame)
    placements = np.array([frame.placement for frame in frames if frame])[nearest] - centre
    problems = [
        Problem(search.proxy, search.prior, _shifted(each, centre), POINTS) if each else None for each in frames
    ]
    span = slice(seen[0], seen[-1] + 1)
    for _ in tqdm(range(2), "smoothing", unit="pass", disable=None if progress else True, leave=False):
        placements[span] = smooth(model, shape, problems[span], placements[span], fps, smoothing)
    placements = placements[np.arange(len(frames)).clip(seen[0], seen[-1])]
    residuals = np.array([_residual(model, shape, *pair) for pair in zip(problems, placements, strict=True)])
    placements += centre

    transform = _upright_frame(search.proxy, placements[seen[:: 1 + len(seen) // 200]], found.candidate, upward)
    placements = carried(placements, np.linalg.inv(in_metres(transform)))
    rest = search.proxy.joints - [0, search.proxy.points[:, 1].min(), 0]
    poses = placements[:, 3:].reshape(-1, NUM_JOINTS, 3)
    motion = Motion(poses, placements[:, :3], fps, rest, transform=np.linalg.inv(transform))
    return Track(
        shape.astype(np.float32), motion, transform, residuals, dropped, other_than_shipped(model), model.sha256
    )


def _upright_frame(proxy: Proxy, placements: np.ndarray, scene: Candidate, up: np.ndarray | None) -> np.ndarray:
    """(4, 4) to the scans' frame from one that has Y up and the body standing on y = 0."""
    joints = forward_kinematics(proxy.joints, placements[:, 3:].reshape(-1, NUM_JOINTS, 3), placements[:, :3])[0]
    up = find_up(joints, find_floor(joints, scene.planes)) if up is None else up
    transform = frame_transform(up, scene.unit)
    level = np.quantile((proxy.pose(placements).points @ up).min(axis=1), 0.25)
    transform[:3, 3] = level * (abs(level) > _LEVEL) * transform[:3, 1]
    return transform


def _first_sighting(
    model: Avatar, sources: Sequence[ScanLike] | np.ndarray, shape: np.ndarray | None, unit: float | None
) -> tuple[int, Found]:
    reasons = []
    for index in np.unique(np.linspace(0, len(sources) - 1, _ATTEMPTS).astype(int)):
        found = find_person(model, read_scan(sources[index]), shape, unit)
        if not isinstance(found, str) and not found.verdict.objection():
            return int(index), found
        reasons.append(found if isinstance(found, str) else found.verdict.objection())
    raise ValueError(f"no person was found in {len(reasons)} frames across the sequence; in the first, {reasons[0]}")


def _follow(
    model: Avatar, sources: Sequence[ScanLike] | np.ndarray, first: int, found: Found, progress: bool
) -> tuple[list[Frame | None], int]:
    """Every frame, outwards from the `first`, and the count of dropped rows."""
    frames: list[Frame | None] = [None] * len(sources)
    dropped, search = 0, searcher(model, found.shape)
    with tqdm(
        desc="tracking", total=len(sources), unit="frame", disable=None if progress else True, leave=False
    ) as bar:
        for order in (range(first, len(sources)), range(first - 1, -1, -1)):
            follower = Follower(search, found.candidate.planes, found.view, deque([found.placement], maxlen=2))
            for index in order:
                scan = read_scan(sources[index], _SAMPLE)
                frames[index], dropped = follower.next(found.candidate.unit * scan.points), dropped + scan.dropped
                bar.update()
    # A limb or body is found again some frames after it went astray. Going backwards from there mends those frames too.
    follower.troubles = deque(frame.trouble for frame in frames if frame)
    for index in range(len(frames) - 2, -1, -1):
        frame, later = frames[index : index + 2]
        if frame and later:
            frames[index] = follower.revise(frame, later)
        elif later:
            back = replace(follower, view=later.cloud.view, recent=deque([later.placement], 2), next_search=np.inf)
            frames[index] = back.next(found.candidate.unit * read_scan(sources[index], _SAMPLE).points)
    return frames, dropped


def _shared_shape(model: Avatar, frames: list[Frame], shape: np.ndarray) -> np.ndarray:
    """The shape that best suits a well-fitted frame from each stretch of the sequence."""
    stretches = np.array_split(np.arange(len(frames)), min(_KEY_FRAMES, len(frames)))
    keys = [min((frames[index] for index in stretch), key=lambda frame: frame.trouble) for stretch in stretches]
    search = searcher(model, None)
    problems = [Problem(search.proxy, search.prior, key.cloud, POINTS) for key in keys]
    return refine(model, problems, np.array([key.placement - key.centre for key in keys]), shape, 8)[1]


def _shifted(frame: Frame, centre: np.ndarray) -> Cloud:
    return replace(frame.cloud, points=frame.cloud.points + (frame.centre - centre)[:3].astype(np.float32))


def _residual(model: Avatar, shape: np.ndarray, problem: Problem | None, placement: np.ndarray) -> float:
    if problem is None:
        return np.nan
    distances = np.abs(model.sdf(problem.cloud.points[:250], shape, placement[3:].reshape(-1, 3), placement[:3]))
    return float(distances[distances <= max(ON_BODY, distances.min())].mean())
