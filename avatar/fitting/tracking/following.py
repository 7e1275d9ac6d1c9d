"""Following one body from frame to frame, and finding it again when it is lost."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import KDTree

from avatar.fitting.inputs.cloud import Cloud, find_view, make_cloud
from avatar.fitting.inputs.clutter import FEWEST, distinct, objects, off_planes, without_strays
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import JOINTS, PLACED
from avatar.fitting.solver.search import Searcher
from avatar.fitting.solver.terms.coverage import Coverage
from avatar.fitting.solver.verdict import judge

POINTS = 1000  # kept of each frame
_REACH = 0.4  # metres from the body within which the next frame's points are looked for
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
    planes: np.ndarray  # the floor and walls, which stay where they are
    view: np.ndarray | None
    recent: deque[np.ndarray]  # the last two placements
    troubles: deque[float] = field(default_factory=lambda: deque(maxlen=150))
    frames: int = 0
    next_search: float = 0  # the count of frames from which the whole scene may be searched again

    def next(self, points: np.ndarray) -> Frame | None:
        """The body among `points` (N, 3), in metres, or None if it is not there."""
        points, last = off_planes(distinct(points), self.planes), self.recent[-1]
        expected, self.frames = last.copy(), self.frames + 1
        for part in (slice(3), JOINTS):
            expected[part] += 0.6 * (last - self.recent[0])[part]
        skin = self.searcher.rough_proxy.pose(np.append([0, 0, 0], last[3:])[None]).points[0] + last[:3]
        near = points[KDTree(skin).query(points, distance_upper_bound=_REACH)[0] < np.inf]
        frame = self._frame(without_strays(near[: 2 * POINTS]), expected) if len(near) >= FEWEST else None
        if (frame is None or self._astray(frame, _BODY_ASTRAY)) and self.frames >= self.next_search:
            found = [each for own in objects(points)[:2] if (each := self._frame(own, None))]
            better = [each for each in found if self._is_person(each) and not (frame and frame.trouble < each.trouble)]
            if found and not better:
                self.next_search = self.frames + _PATIENCE
            frame = min(better, key=lambda each: each.trouble, default=frame)
        if frame is None or not self._is_person(frame):
            self.recent.append(last)
            return None
        jumped = (
            np.abs(frame.placement - last)[JOINTS].max() > _JUMP or np.abs(frame.placement - last)[:3].max() > _REACH
        )
        self.recent.extend([frame.placement] * (1 + jumped))
        self.troubles.append(frame.trouble)
        return frame

    def _frame(self, points: np.ndarray, expected: np.ndarray | None) -> Frame | None:
        if len(points) < FEWEST // 2:
            return None
        centre = np.pad(points.mean(axis=0), (0, PLACED - 3))
        cloud = make_cloud(points - centre[:3], self.view)
        if self.view is not None and not self.frames % _VIEW_EVERY and (view := find_view(cloud.points)) is not None:
            self.view = view * np.copysign(1, view @ self.view).astype(np.float32)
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
        return Frame(cloud, centre, state[0] + centre, float(trouble + np.mean(Coverage(cloud)(body).residuals > 0.02)))

    def _is_person(self, frame: Frame) -> bool:
        if not self._astray(frame, 3 * _LIMB_ASTRAY):
            return True
        problem, state = Problem(self.searcher.proxy, self.searcher.prior, frame.cloud), frame.placement - frame.centre
        rows = problem.surface(1)(body := problem.at(state[None]))
        signs = -np.sign(np.vecdot(rows.directions[0], body.posed.normals[0, rows.nearest[0]]))
        return not judge(problem, state, signs * rows.residuals[0]).objection(lenience=3)
