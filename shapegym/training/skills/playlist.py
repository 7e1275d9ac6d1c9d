"""Which reference frame each follower starts at, and which it cuts to next."""

from collections.abc import Sequence

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, JOINTS, LINKS
from shapegym.policies.skills import HOLD
from shapegym.tasks.reference import LOOKAHEAD, Reference
from shapegym.training.skills.repertoire import Segment

KINDS = ("move", "reach", "rise")
RISE = KINDS.index("rise")
_START_SHARES = np.array([0.46, 0.2, 0.34])
_MARGIN = max(LOOKAHEAD.values()) + HOLD
_JOINTS_OFF_GROUND = [index for index, link in enumerate(LINKS) if not link.endswith(("foot", "hand"))]
_IN_LEGS = np.array([joint.link.endswith(("thigh", "shin", "foot")) for joint in JOINTS])


def of_hinges(coordinates: np.ndarray) -> np.ndarray:
    """The hinges' part (n, 28) of `qpos` or `qvel`."""
    return coordinates[:, -len(JOINTS) :]


class Playlist:
    """The repertoires of several bodies in one table of frames. Each has the same number of segments."""

    def __init__(self, repertoires: Sequence[Sequence[Segment]], random: np.random.Generator) -> None:
        self._random = random
        segments = [segment for repertoire in repertoires for segment in repertoire]
        self.reference = reference = Reference.joined([segment.reference for segment in segments])
        lengths = np.array([len(segment.reference.qpos) for segment in segments])
        self.segment = np.repeat(np.arange(len(segments)), lengths)  # of each frame
        self.first = lengths.cumsum() - lengths
        self.last = self.first + np.maximum(lengths - _MARGIN, 1)
        self.kind = np.array([KINDS.index(segment.kind) for segment in segments])
        self.failure = np.full(len(segments), 0.5)  # a running rate for each segment
        self._each = len(repertoires[0])
        self.body = self.segment // self._each  # of each frame
        self._weight = np.array([segment.weight for segment in segments]).reshape(-1, self._each)
        for kind, share in enumerate(_START_SHARES):
            chosen = self.kind[: self._each] == kind
            self._weight[:, chosen] *= share / self._weight[:, chosen].sum(axis=1, keepdims=True).clip(1e-9)
        lowest = (reference.links[:, _JOINTS_OFF_GROUND, 2] + reference.qpos[:, 2:3]).min(axis=1)
        self.rising = self.kind[self.segment] == RISE  # of each frame
        self.on_ground = (lowest < 0.15) | self.rising
        velocity = (reference.qvel[:, None, :3] @ reference.rotation)[:, 0]
        # Frames that are close in these numbers can follow one another.
        self._likeness = np.hstack(
            [
                of_hinges(reference.qpos) * np.where(_IN_LEGS, 1.0, 0.3),
                of_hinges(reference.qvel)[:, _IN_LEGS] * 3 / CONTROL_HZ,
                2 * reference.rotation[:, 2],
                1.2 * velocity,
            ]
        ).astype(np.float32)

    def draw(self, bodies: np.ndarray, count: int, *, rises: bool, evenly: bool = False) -> np.ndarray:
        """(n, count) frames of the given bodies (n,), more often from segments that fail unless `evenly`."""
        allowed = (self.kind != RISE) | rises
        weights = self._weight * (allowed * (0.5 + self.failure * (not evenly))).reshape(self._weight.shape)
        cumulative = (weights / weights.sum(axis=1, keepdims=True)).cumsum()
        draws = bodies[:, None] + self._random.uniform(1e-9, 1 - 1e-9, (len(bodies), count))
        segments = cumulative.searchsorted(draws)
        return self._random.integers(self.first[segments], self.last[segments])

    def cut(self, frames: np.ndarray, candidates: int) -> np.ndarray:
        """For each frame, the likest of some random others on the same body."""
        options = self.draw(self.body[frames], candidates, rises=False)
        difference = self._likeness[options] - self._likeness[frames, None]
        distance = np.vecdot(difference, difference) + 1e3 * (self.segment[options] == self.segment[frames, None])
        return options[np.arange(len(frames)), distance.argmin(axis=1)]

    def rise_from(self, bodies: np.ndarray, up: np.ndarray) -> np.ndarray:
        """First frames of get-ups that start lying as `up` (n, 3), the world's up in the pelvis's frame, says."""
        options = self.first[bodies[:, None] * self._each + np.flatnonzero(self.kind[: self._each] == RISE)]
        score = np.vecdot(self.reference.rotation[options, 2], up[:, None])
        score += self._random.uniform(0, 0.4, options.shape)
        score -= 0.8 * self.failure[self.segment[options]]  # each body settles on the ways that work for it
        return options[np.arange(len(bodies)), score.argmax(axis=1)]

    def record(self, frames: np.ndarray, failed: np.ndarray) -> None:
        segments = self.segment[frames]
        self.failure[segments] += 0.05 * (failed - self.failure[segments])
