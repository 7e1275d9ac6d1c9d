"""Undoing a detector's confusions of left and right, which come a pair of limbs at a time."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from avatar.fitting.keypoints.landmarks import Landmark
from avatar.fitting.keypoints.term import Observed

#: The joints whose landmarks change sides together.
_GROUPS = (("hip",), ("knee", "ankle", "foot"), ("collar", "shoulder"), ("elbow", "wrist", "hand"), ("head",))
#: The swaps to try on a pose that looks wrong: legs and arms, each with and without their roots, and everything.
LIKELY = np.array([[0, 1, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 1, 1, 0], [1, 1, 1, 1, 1]], bool)
_EVERY = np.array([*np.ndindex((2,) * len(_GROUPS))], bool)
_RARITY = 5.0  # the energy of believing that one group is swapped
_JUMP = 0.04  # of the person's size: a move between frames that starts to be surprising
_LASTING, _FLICKER = 8.0, 2.0  # the energies of a swap's lasting one second, and of its beginning or ending


@dataclass(frozen=True, eq=False)
class Sides:
    partners: np.ndarray  # (K,) each landmark's counterpart, or itself
    groups: np.ndarray  # (K, G) whether it has one, and belongs to each group

    @staticmethod
    @lru_cache(maxsize=16)
    def of(landmarks: tuple[Landmark, ...]) -> "Sides":
        partners, groups = np.arange(len(landmarks)), np.zeros((len(landmarks), len(_GROUPS)), bool)
        for index, each in enumerate(landmarks):
            if (twin := each.mirrored()) != each and landmarks.count(each) == landmarks.count(twin) == 1:
                partners[index], groups[index] = landmarks.index(twin), [*map(each.joint.endswith, _GROUPS)]
        return Sides(partners, groups)

    def exchanged(self, observed: Observed, which: np.ndarray) -> Observed:
        """`observed` with the sides exchanged in the groups `which` (B, C, G)."""
        moved = which @ self.groups.T
        return replace(
            observed,
            targets=np.where(moved[..., None], observed.targets[:, :, self.partners], observed.targets),
            confidences=np.where(moved, observed.confidences[:, :, self.partners], observed.confidences),
            swapped=observed.swapped ^ moved,
        )

    def energy(self, observed: Observed) -> np.ndarray:
        """(B,) how unlikely it is that the detector made the swaps that `observed` undoes."""
        return _RARITY * np.sqrt((observed.swapped @ self.groups).sum(axis=2)).sum(axis=1)  # they come together

    def nearest(self, observed: Observed, points: np.ndarray) -> Observed:
        """`observed` with each group's sides as they best suit landmarks at `points` (B, K, 3)."""
        other = self.exchanged(observed, _EVERY[-1])
        kept, changed = (
            each.loss(each.errors(points)[0])[0] @ self.groups + _RARITY * (each.swapped @ self.groups)
            for each in (observed, other)
        )
        return self.exchanged(observed, changed < kept)

    def agreed(self, observed: Observed) -> Observed:
        """`observed` with the sides exchanged in the cameras whose rays then cross the others' better."""
        cameras = np.arange(observed.targets.shape[1])
        for _ in range(len(cameras) // 2):
            trials = [observed, *(self.exchanged(observed, np.outer(cameras == each, _EVERY[-1])) for each in cameras)]
            energies = [
                each.loss(each.errors(each.triangulated()[0])[0])[0].sum(axis=1) @ self.groups for each in trials
            ]
            energies[0] -= _RARITY
            if not (best := np.argmin(energies, axis=0)).any():
                break
            observed = self.exchanged(observed, best[:, None] == cameras[:, None] + 1)
        return observed

    def continuous(self, observed: Observed, fps: float) -> Observed:
        """The frames of `observed` with the sides that make each camera's keypoints jump least, by Viterbi's method."""
        targets, confidences = observed.targets, observed.confidences
        weights = confidences[..., None] / (confidences.sum(axis=2)[..., None, None] + 1e-9)
        centred = targets - (weights * targets).sum(axis=2, keepdims=True)
        sizes = 4 * np.sqrt((weights * centred**2).sum(axis=(2, 3)))[1:, :, None] + 1e-9
        scales = _JUMP * sizes[..., None] * max(1, 30 / fps)
        kept, crossed = (
            # A keypoint that was missing just before costs what an ordinary move does, whichever side it is on.
            (confidences[1:] * confidences[:-1, :, before] * (np.log1p(np.vecdot(moves, moves)) - 1)) @ self.groups
            for before in (slice(None), self.partners)
            for moves in [(targets[1:] - targets[:-1, :, before]) / scales]
        )
        stay = (
            _LASTING
            / fps
            * np.sqrt(_EVERY.sum(axis=1))
            * np.where((_EVERY[:, None] == LIKELY).all(axis=2).any(axis=1), 1, 2)
        )
        differs, cameras = _EVERY[:, None] ^ _EVERY, np.arange(targets.shape[1])
        costs, origins = np.tile(stay, (len(cameras), 1)), []
        for change in crossed - kept:
            options = costs[:, None] + (differs @ change.T).transpose(2, 0, 1) + _FLICKER * differs.any(axis=2)
            origins.append(options.argmin(axis=2).astype(np.uint8))
            costs = options.min(axis=2) + stay
        path = [costs.argmin(axis=1)]
        for origin in origins[::-1]:
            path.append(origin[cameras, path[-1]])
        return self.exchanged(observed, _EVERY[np.array(path[::-1])])
