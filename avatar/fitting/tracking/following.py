"""Following one body from frame to frame, and finding it again when it is lost."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import KDTree

from avatar.fitting.inputs.cloud import Cloud, find_view, make_cloud
from avatar.fitting.inputs.clutter import FEWEST, Candidate, distinct, objects, off_planes, without_strays
from avatar.fitting.inputs.cuts import axis_cuts
from avatar.fitting.inputs.room import find_room
from avatar.fitting.inputs.scans import Scan
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import JOINTS, PLACED
from avatar.fitting.solver.search import Searcher
from avatar.fitting.solver.verdict import judge

POINTS = 1000  # kept of each frame
_REACH = 0.4  # metres from the body within which the next frame's points are looked for
_STRIDE = 0.3  # metres from the body, beyond which the middle of a camera's candidate is someone else's
_JUMP = 0.6  # radians in one frame that are more likely a correction than a movement
_UNEXPLAINED = 0.025  # metres
#: How much more trouble than usual has a frame's limbs, and then its whole body, searched for again.
_LIMB_ASTRAY, _BODY_ASTRAY = 0.012, 0.1
_PATIENCE = 10  # frames between searches of the whole scene that find nothing better
_VIEW_EVERY = 15  # frames


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame in which the body was found."""

    cloud: Cloud  # relative to `centre`
    centre: np.ndarray  # (75,) zero beyond the position, so that it adds to a placement
    placement: np.ndarray  # (75,) in the scan's axes, in metres
    trouble: float  # the share of points that the body leaves unexplained, plus that of its skin without points


@dataclass
class Follower:
    """Fed with frames in order, forwards or backwards. The searcher's proxy has no modes."""

    searcher: Searcher
    scene: Candidate  # in which the person was first found. Its unit, floor and walls stay as they are.
    cropped: bool  # whether some of the person was unseen there
    view: np.ndarray | None
    recent: deque[np.ndarray]  # the last two placements
    troubles: deque[float] = field(default_factory=lambda: deque(maxlen=150))
    frames: int = 0
    lost: int = 0  # frames since the body was last found
    next_search: float = 0  # the count of frames from which the whole scene may be searched again

    def next(self, scan: Scan) -> Frame | None:
        """The body in `scan`, or None if it is not there."""
        points, last = distinct(scan.points), self.recent[-1]
        expected, self.frames = last.copy(), self.frames + 1
        for part in (slice(3), JOINTS):
            expected[part] += 0.6 * (last - self.recent[0])[part]
        skin = self.searcher.rough_proxy.pose(np.append([0, 0, 0], last[3:])[None]).points[0] + last[:3]
        room = None if self.scene.silhouette is None else find_room(points, scan.camera, self.scene.unit)
        candidate = None if room is None else next(room.candidates(near=skin.mean(axis=0)), None)
        if candidate is not None:
            frame = self._in_room(candidate, skin, expected)
        elif scan.camera is None or self.scene.silhouette is None:
            frame = self._among(off_planes(self.scene.unit * points, self.scene.planes), skin, expected)
        else:
            frame = None
        if frame is None or not self._is_person(frame):
            self.recent.append(last)
            self.lost += 1
            return None
        self.lost = 0
        jumped = (
            np.abs(frame.placement - last)[JOINTS].max() > _JUMP or np.abs(frame.placement - last)[:3].max() > _REACH
        )
        self.recent.extend([frame.placement] * (1 + jumped))
        self.troubles.append(frame.trouble)
        return frame

    def _in_room(self, candidate: Candidate, skin: np.ndarray, expected: np.ndarray) -> Frame | None:
        """The body in a camera's `candidate`, unless that is too far from where its `skin` was to be its own."""
        if KDTree(skin).query(candidate.centre)[0] > _STRIDE * (1 + self.lost / 4):
            return None
        cloud, centre = candidate.cloud(), np.pad(candidate.centre, (0, PLACED - 3))
        frame = self._settled(cloud, centre, expected)
        if self._astray(frame, _BODY_ASTRAY) and self.frames >= self.next_search:
            self.next_search = self.frames + _PATIENCE
            return min(frame, self._settled(cloud, centre, None), key=lambda each: each.trouble)
        return frame

    def _among(self, points: np.ndarray, skin: np.ndarray, expected: np.ndarray) -> Frame | None:
        """The body among `points` (N, 3) in metres: near where its `skin` was, or else anywhere."""
        near = points[KDTree(skin).query(points, distance_upper_bound=_REACH)[0] < np.inf]
        frame = self._frame(without_strays(near[: 2 * POINTS]), expected) if len(near) >= FEWEST else None
        if (frame is None or self._astray(frame, _BODY_ASTRAY)) and self.frames >= self.next_search:
            found = [each for own in objects(points)[:2] if (each := self._frame(own, None))]
            better = [each for each in found if self._is_person(each) and not (frame and frame.trouble < each.trouble)]
            if found and not better:
                self.next_search = self.frames + _PATIENCE
            frame = min(better, key=lambda each: each.trouble, default=frame)
        return frame

    def _frame(self, points: np.ndarray, expected: np.ndarray | None) -> Frame | None:
        if len(points) < FEWEST // 2:
            return None
        centre = np.pad(points.mean(axis=0), (0, PLACED - 3))
        cloud = make_cloud(points - centre[:3], self.view)
        if self.view is not None and not self.frames % _VIEW_EVERY and (view := find_view(cloud.points)) is not None:
            self.view = view * np.copysign(1, view @ self.view).astype(np.float32)
        if self.cropped:
            cloud = replace(cloud, cuts=axis_cuts(cloud.points, self.view))
        return self._settled(cloud, centre, expected)

    def _settled(self, cloud: Cloud, centre: np.ndarray, expected: np.ndarray | None) -> Frame:
        cloud = replace(cloud, points=cloud.points[:POINTS].copy())
        if expected is None:
            return self._scored(cloud, centre, self.searcher.search(cloud, starts=24))
        frame = self._scored(cloud, centre, state := self.searcher.nudge(cloud, (expected - centre)[None]))
        if self._astray(frame, _LIMB_ASTRAY / 2):
            state = self.searcher.reach(cloud, np.vstack([state, self.recent[-1] - centre]))
            frame = self._scored(cloud, centre, state)
        if self._astray(frame, _LIMB_ASTRAY):
            frame = self._scored(cloud, centre, self.searcher.repair(cloud, state, 2))
        return frame

    def _astray(self, frame: Frame, margin: float) -> bool:
        usual = float(np.quantile(self.troubles, 0.3)) if self.troubles else frame.trouble
        return frame.trouble > 1.3 * usual + margin

    def revise(self, frame: Frame, neighbour: Frame) -> Frame:
        """`frame`, or what its `neighbour` leads to if that fits it as well."""
        astray = self._astray(frame, _LIMB_ASTRAY)
        if not astray and np.abs(frame.placement - neighbour.placement)[JOINTS].max() < _JUMP:
            return frame
        own, start = (np.array([each.placement - frame.centre]) for each in (frame, neighbour))
        other = (self.searcher.reach if astray else self.searcher.nudge)(frame.cloud, start)
        energies = self.searcher.middling(frame.cloud).energies(np.vstack([own, other]))
        return self._scored(frame.cloud, frame.centre, other) if energies[1] < energies[0] + 3 else frame

    def _scored(self, cloud: Cloud, centre: np.ndarray, state: np.ndarray) -> Frame:
        problem = self.searcher.middling(cloud)
        body = problem.at(state)
        trouble = np.mean(problem.surface(1)(body).residuals > _UNEXPLAINED)
        return Frame(cloud, centre, state[0] + centre, float(trouble + problem.outline.share(body, 0.02)))

    def _is_person(self, frame: Frame) -> bool:
        if not self._astray(frame, 3 * _LIMB_ASTRAY):
            return True
        problem, state = Problem(self.searcher.proxy, self.searcher.prior, frame.cloud), frame.placement - frame.centre
        return not judge(problem, state).mismatch(lenience=3)
