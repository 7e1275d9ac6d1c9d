"""Which clips each body trains on, and which seconds of them."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from shapegym.body.shape import BodyShape
from shapegym.motions.clips import Clip

# How much a second of each kind of clip counts, where that is not 1. Walks and gestures are plentiful and easy.
_WEIGHTS = {"walk": 0.4, "gesture": 0.3, "run": 2.5, "jump": 1.8, "martial": 2.0, "floor": 1.5, "acrobatics": 4.0}
_SHARE = 0.3  # of the clips of weight 1 that a body gets
_SMALL_LIBRARY_SECONDS = 600
_LEG_CLASSES = (0.7, 1.35)  # short, usual and long legs fail at different things
_LEAST_ODDS, _MEMORY = 0.05, 0.15


def weight(clip: Clip) -> float:
    return _WEIGHTS.get(clip.kind, 1.0)


def clips_for(shape: BodyShape, clips: Sequence[Clip]) -> list[Clip]:
    """The base body gets every clip, and each other body a draw of its own, which is the same in every run."""
    if shape == BodyShape() or sum(clip.seconds for clip in clips) < _SMALL_LIBRARY_SECONDS:
        return list(clips)
    lots = np.array([zlib.crc32(f"{shape.label}/{clip.name}".encode()) for clip in clips])
    draws = np.array([np.random.default_rng(lot).random() for lot in lots])
    return [clip for clip, draw in zip(clips, draws, strict=True) if draw < _SHARE * weight(clip)]


class Syllabus:
    """Draws where episodes start. `failure` is the running rate at which each second of each clip is lost."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = list(clips)
        self._bins = np.ceil([clip.seconds for clip in clips]).astype(int)
        self._first = self._bins.cumsum() - self._bins
        self._clip = np.repeat(np.arange(len(clips)), self._bins)
        self.failure = np.full((len(_LEG_CLASSES) + 1, len(self._clip)), 0.15)
        self.emphasis = np.array([weight(clip) ** 0.5 for clip in clips])
        self._own: dict[BodyShape, np.ndarray] = {}
        self._cumulative: dict[BodyShape, np.ndarray] = {}

    def restore(self, failure: np.ndarray) -> None:
        """Take the rates of another syllabus, unless its clips differ in length."""
        if failure.shape == self.failure.shape:
            self.failure[:] = failure
            self._cumulative.clear()

    def draw(self, shapes: Sequence[BodyShape], random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each body, the index of a clip and how far through it to start, from 0 to 1."""
        bins = np.array([self._odds(shape).searchsorted(random.random()) for shape in shapes])
        clips = self._clip[bins]
        # A little before, so that clips are often started at their first frame, as users start them.
        place = bins - self._first[clips] + random.uniform(-0.5, 0.7, len(bins))
        return clips, np.maximum(place, 0) / self._bins[clips]

    def _odds(self, shape: BodyShape) -> np.ndarray:
        if shape not in self._cumulative:
            if shape not in self._own:
                own = set(clips_for(shape, self.clips))
                self._own[shape] = np.array([clip in own for clip in self.clips])
            failure = self.failure[np.searchsorted(_LEG_CLASSES, shape.legs)]
            # What is always lost may be beyond the body, and gets no more than what is lost half of the time.
            odds = (
                (_LEAST_ODDS + failure * (1 - 0.7 * failure)) * (self.emphasis * self._own[shape])[self._clip]
            ).cumsum()
            self._cumulative[shape] = odds / odds[-1]
        return self._cumulative[shape]

    def record(self, outcomes: Iterable[tuple[BodyShape, int, float, float, bool]]) -> None:
        """Learn from episodes: the body, the clip, how far through it each began and ended, and whether it failed."""
        for shape, clip, began, ended, failed in outcomes:
            count = self._bins[clip]
            first, last = (min(int(phase * count), count - 1) for phase in (began, ended))
            rates = self.failure[np.searchsorted(_LEG_CLASSES, shape.legs), self._first[clip] :][first : last + 1]
            rates *= 1 - _MEMORY
            rates[-2:] += _MEMORY * failed  # a fall begins a second or so before it ends the episode
        self._cumulative.clear()
