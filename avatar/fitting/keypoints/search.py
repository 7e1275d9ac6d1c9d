"""Finding the pose in single frames, with no starting guess."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from avatar.fitting.keypoints.rig import Rig
from avatar.fitting.keypoints.starts import starts
from avatar.fitting.keypoints.swaps import LIKELY, Sides
from avatar.fitting.keypoints.term import Observed
from avatar.fitting.solver.gauss_newton import energy, step
from avatar.fitting.solver.proxy import Proxy
from avatar.fitting.solver.terms.priors import shape_prior
from avatar.fitting.solver.terms.term import Configuration, Term

_REACHES = (10, 10, 5, 3, 2)  # of the first steps, in which no keypoint may be given up for being far
_DOUBT = 3.0  # the difference of energy over which a hypothesis loses its say
_HEDGE = 0.03  # metres by which a landmark may stray from the hypotheses' mean
_SUSPECT = 28.0  # an energy of the priors, or of one camera's keypoints for each 17 of them, that hints at a swap


class Hypotheses(NamedTuple):
    """S ways to explain each of B frames."""

    states: np.ndarray  # (B, S, P)
    energies: np.ndarray  # (B, S)
    swaps: np.ndarray  # (B, S, C, G) for `Sides.exchanged`

    def joined(self, other: "Hypotheses") -> "Hypotheses":
        return Hypotheses(*map(np.hstack, zip(self, other, strict=True)))

    def best(self, count: int) -> "Hypotheses":
        rows, order = np.arange(len(self.states))[:, None], np.argsort(self.energies, axis=1)[:, :count]
        return Hypotheses(*(values[rows, order] for values in self))


@dataclass(frozen=True, eq=False)
class PoseSearch:
    rig: Rig
    sides: Sides
    proxy: Proxy

    def steps(self, observed: Observed, states: np.ndarray, reaches: tuple[float, ...], *more: Term) -> np.ndarray:
        """`states` (B, P) after one step for each of `reaches`; see `Observed.reach`."""
        for reach in reaches:
            terms: list[Term] = [replace(observed, reach=reach), self.rig.prior, shape_prior, *more]
            states = step(Configuration(self.proxy, states), terms)
        return states

    def __call__(self, observed: Observed, kept: int) -> Hypotheses:
        """The `kept` best states that were found for each frame."""
        count = max(kept, 8 if observed.monocular else 3)
        found = self._from(observed, np.zeros((count, LIKELY.shape[1]), bool)).best(kept)
        body = Configuration(self.proxy, found.states[:, 0])
        best = self.sides.exchanged(observed, found.swaps[:, 0])
        misfits = 17 * best(body).energy / best.confidences.sum(axis=(1, 2))
        misfits /= np.sqrt(best.targets.shape[1])  # several cameras also disagree, and seldom all swap at once
        odd = np.flatnonzero(np.maximum(energy(body, [self.rig.prior, shape_prior]), misfits) > _SUSPECT)
        if len(odd) and self.sides.groups.any():
            others = self._from(observed[odd], LIKELY.repeat(2, axis=0))
            both = Hypotheses(*(values[odd] for values in found)).joined(others)
            for values, better in zip(found, both.best(kept), strict=True):
                values[odd] = better
        return found

    def consensus(self, found: Hypotheses) -> Observed:
        """A term that draws one frame's landmarks to their mean over the hypotheses that are about as likely.

        One picture seldom says which way a limb points in depth, and on average the mean errs less than the likeliest.
        """
        (states,), (energies,), (swaps,) = found
        weights = np.exp((energies[0] - energies) / _DOUBT) * (swaps == swaps[0]).all(axis=(1, 2))
        count = len(self.rig.landmarks)
        mean = np.average(self.proxy.pose(states).points[:, :count], 0, weights)[None, None]
        everyone = np.ones(mean.shape[:3], bool)
        return Observed(mean, everyone * 1.0, ~everyone, None, np.full(count, _HEDGE), reach=5)

    def turned_about(self, observed: Observed) -> Hypotheses:
        """States for the case that the detector took front for back, which one picture alone hardly shows."""
        return self._from(observed, LIKELY[[-1] * 3])

    def _from(self, observed: Observed, swaps: np.ndarray) -> Hypotheses:
        """A hypothesis for each frame and each of `swaps` (S, G), whose equal rows are neighbours."""
        frames, count, agreed = len(observed), len(swaps), self.sides.agreed(observed)
        _, firsts, repeats = np.unique(swaps, axis=0, return_index=True, return_counts=True)
        states = np.hstack(
            [starts(self.rig, self.sides.exchanged(agreed, swaps[first]), repeats[0]) for first in np.sort(firsts)]
        )
        rows = np.arange(frames).repeat(count)
        tried = self.sides.exchanged(agreed[rows], np.tile(swaps, (frames, 1))[:, None])
        states = self.steps(tried, self.proxy.fitted(states.reshape(frames * count, -1)), _REACHES)
        tried = self.sides.nearest(tried, self.proxy.pose(states).points)
        states = self.steps(tried, states, (2, 1, 1))
        energies = energy(Configuration(self.proxy, states), [tried, self.rig.prior, shape_prior])
        values = (
            states,
            energies + self.sides.energy(tried),
            (tried.swapped ^ observed.swapped[rows]) @ self.sides.groups,
        )
        return Hypotheses(*(each.reshape(frames, count, *each.shape[1:]) for each in values))
