"""Which of the things in a scan are people, in which unit, and why none is."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.spatial import KDTree

from avatar.fitting.body import Found, fit_body
from avatar.fitting.inputs.box import Box
from avatar.fitting.inputs.clutter import FEWEST, PERSON, Candidate, candidates, distinct, length, objects, off_pedestal
from avatar.fitting.inputs.people import FARTHEST
from avatar.fitting.inputs.room import Room, find_room
from avatar.fitting.inputs.scans import Scan
from avatar.runtime.model import Avatar

MAX_PEOPLE = 20
_ATTEMPTS = 5  # candidates that are no person, after which the search ends
_CENTIMETRE, _INCH, _FOOT = 0.01, 0.0254, 0.3048
_SMALL = PERSON[1] * _CENTIMETRE / _INCH  # metres: anything shorter, read in centimetres, may be a person in inches
_ADULT = 1.7  # metres


@dataclass(eq=False)
class Finder:
    """Looks for people in one scan. The options are those of `fit`."""

    model: Avatar
    scan: Scan
    shape: np.ndarray | None = None
    unit: float | None = None
    clothes: bool | None = None
    box: Box | None = None
    hint: tuple[np.ndarray, np.ndarray] | None = None  # a placement in metres along the scan's axes, and a shape
    misses: list[Found] = field(default_factory=list, init=False)

    @cached_property
    def _points(self) -> np.ndarray:
        return distinct(self.scan.points)

    @cached_property
    def _boxed(self) -> np.ndarray:
        return self._points if self.box is None else self._points[self.box.holds(self._points)]

    @cached_property
    def _room(self) -> Room | None:
        return find_room(self._points, self.scan.camera, self.unit)

    def people(self, most: int = 1) -> list[Found]:
        """At `most` so many, those with the most points first."""
        people: list[Found] = []
        for candidate in self._candidates(most) if len(self._boxed) >= FEWEST else ():
            if any(_repeats(candidate, other.candidate) for other in people):
                continue
            found = self._fit(candidate)
            (self.misses if found.verdict.objection() else people).append(found)
            if len(people) == most or len(self.misses) == _ATTEMPTS + 2 * len(people):
                break
        return people

    def _candidates(self, most: int) -> Iterator[Candidate]:
        """Those that are worth a fit, likeliest first: a camera's, or those in metric units, then inches and feet."""
        points, near, any_seen = self._boxed, None if self.hint is None else self.hint[0][:3], False
        if self._room is not None:
            for candidate in self._room.candidates(self.box, near):
                any_seen = True
                yield candidate
            if any_seen or not self._room.camera.guessed:
                return
        metric = candidates(points, self.unit, near, most + 2)
        yield from islice(metric, 3) if most == 1 and self.unit is None else metric
        for each in (_INCH, _FOOT) if self.unit is None else ():
            # Shrink anything enough and it lies close to some body, so these rarer units must give an adult's size.
            if each * length(points) > _SMALL:
                large = (one for one in candidates(points, each, near, most + 2) if length(one.points) > _SMALL)
                yield from islice(large, most)

    def _fit(self, candidate: Candidate) -> Found:
        found = fit_body(self.model, candidate, self.shape, self.clothes, self.hint)
        if candidate.silhouette is not None:
            return found
        distances = self.model.sdf(candidate.points, *found.body)
        if above := off_pedestal(candidate, self.model.joints(*found.body), distances):  # legs stretch into a pedestal
            found = fit_body(self.model, above, self.shape, self.clothes, self.hint)
        # Read in centimetres, an adult scanned in inches can pass for a small body that is curled up, if an odd one.
        small = self.unit is None and candidate.unit == _CENTIMETRE and length(candidate.points) < _SMALL
        rivals = replace(self, unit=_INCH).people() if small and not found.verdict.objection() else []
        return min([found, *rivals], key=lambda each: each.verdict.prior_energy)

    @property
    def nearest_miss(self) -> Found | None:
        """Part of a person if there was one, and else the body that explains most of its candidate."""
        return max(self.misses, key=lambda miss: (not miss.verdict.mismatch(), miss.verdict.inliers), default=None)

    def reason(self) -> str:
        """Why `people` gave nobody."""
        if len(self._boxed) < FEWEST:
            place = "scan" if self.box is None else "box"
            return f"no person was found: a fit needs {FEWEST} different points, and the {place} has {len(self._boxed)}"
        miss, room = self.nearest_miss, self._room
        if miss is not None and not miss.verdict.mismatch():
            return miss.verdict.objection()
        if room is not None and not room.camera.guessed:
            if not 0.5 < room.unit * room.depth < 0.8 * FARTHEST:
                return (
                    f"the unit seems wrong: with one of {room.unit:g} m, the scene is {room.unit * room.depth:.3g} m "
                    f"away, and people are found within {FARTHEST:g} m; give the metres in one unit of depth"
                )
            return miss.verdict.objection() if miss else "no person was found: nothing in view has a person's size"
        size = length(self._boxed)
        reading = f"with a unit of {self.unit:g} m" if self.unit else "in m, cm, mm, inches or feet"
        if size > 0 and self._fits_rescaled(_ADULT / size):
            return (
                f"the unit is unknown: the scan shows a person {size:.3g} units long, which is no one's size "
                f"{reading}; give the metres in one of its units"
            )
        if miss is not None:
            return miss.verdict.objection()
        return (
            f"no person was found: the scan is {size:.3g} units long, and apart from flat surfaces and stray points "
            f"holds nothing of a person's size, {PERSON[0]} to {PERSON[1]} m, {reading}"
        )

    def _fits_rescaled(self, unit: float) -> bool:
        if any(0.8 < miss.candidate.unit / unit < 1.25 for miss in self.misses):
            return False
        whole = [Candidate(points, unit, np.zeros((0, 5))) for points in objects(unit * self._boxed)[:1]]
        return any(not fit_body(self.model, each, None, False).verdict.objection() for each in whole)


def _repeats(candidate: Candidate, person: Candidate) -> bool:
    """Whether `candidate` is another reading of a scan in which `person` was found, or holds that person's points."""
    near = KDTree(candidate.points).query(person.points[:200], distance_upper_bound=0.04)[0] < np.inf
    return candidate.unit != person.unit or bool(near.mean() > 0.3)
