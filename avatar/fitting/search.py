"""Finding the body in a cloud with no starting guess: many starts, of which ever fewer get ever more care."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from avatar.fitting.cloud import Cloud
from avatar.fitting.examples import Examples, make_examples
from avatar.fitting.priors import Prior
from avatar.fitting.proxy import BELOW, JOINTS, PLACED, Proxy
from avatar.fitting.solver import Problem, squared_distances
from avatar.skeleton import JOINT_INDEX, forward_kinematics

_LIMBS = BELOW[:, [JOINT_INDEX[f"{side}_{top}"] for top in ("hip", "collar") for side in ("left", "right")]].T > 0
_LIMB_TRIALS = 600
_LOYALTY = 10.0
_GAIN = 3.0  # of energy, for a repair to be worth keeping


@dataclass(frozen=True, eq=False)
class Searcher:
    proxy: Proxy
    prior: Prior

    @cached_property
    def examples(self) -> Examples:
        return make_examples(self.rough_proxy, self.prior)

    @cached_property
    def rough_proxy(self) -> Proxy:
        return self.proxy.coarser(192, 6)

    @cached_property
    def _middling(self) -> Proxy:
        return self.proxy.coarser(1024, 24)

    def rough(self, cloud: Cloud) -> Problem:
        return Problem(self.rough_proxy, self.prior, cloud)

    def middling(self, cloud: Cloud, count: int = 500) -> Problem:
        return Problem(self._middling, self.prior, cloud, count)

    def search(self, cloud: Cloud, hint: np.ndarray | None = None, starts: int = 48) -> np.ndarray:
        """(1, P) the best state found. One near the state `hint` (1, P) wins unless another is clearly better."""
        states = self.rough(cloud).attract(
            self.examples.starts(cloud, starts), (0.09, 0.07, 0.06, 0.05, 0.04, 0.035, 0.03, 0.03)
        )
        quick, careful = self.middling(cloud, 250), self.middling(cloud)
        states = self._best(quick, states, starts // 2, 0.03)
        states = self._best(quick, quick.settle(states, (0.04, 0.03, 0.02, 0.02)), starts // 6, 0.015)
        states = self._best(careful, careful.settle(states, (0.02, 0.02, 0.015, 0.015, 0.01, 0.01)), 2, 0.01)
        energies = careful.energies(states)
        states = states[energies < energies[0] + 150]
        best = self._best(careful, np.vstack([self.repair(cloud, state[None]) for state in states]), 1, 0.01)
        if hint is None:
            return best
        hinted = self.repair(cloud, self.follow(cloud, hint))
        return hinted if careful.energies(hinted)[0] < careful.energies(best)[0] + _LOYALTY else best

    def follow(self, cloud: Cloud, states: np.ndarray) -> np.ndarray:
        """(1, P) the best state near any of `states`."""
        problem = self.middling(cloud)
        drawn = self.rough(cloud).attract(states, (0.06, 0.04, 0.03))
        states = problem.settle(
            np.vstack([problem.proxy.fitted(states), problem.proxy.fitted(drawn)]), (0.03, 0.02, 0.015)
        )
        return problem.settle(self._best(problem, states, 1, 0.01), (0.01, 0.01))

    def _best(self, problem: Problem, states: np.ndarray, count: int, scale: float) -> np.ndarray:
        """The `count` best of `states` that differ from each other."""
        states = states[np.argsort(problem.energies(states, scale))]
        joints = forward_kinematics(self.proxy.joints, states[:, 3:PLACED].reshape(len(states), -1, 3), states[:, :3])[
            0
        ]
        twins = np.linalg.norm(joints[:, None] - joints, axis=3).max(axis=2) < 0.08
        return states[~np.tril(twins, -1).any(axis=1)][:count]

    def repair(self, cloud: Cloud, state: np.ndarray, rounds: int = 4) -> np.ndarray:
        """`state` (1, P) with any limb that is stuck in the wrong place moved to where the points are."""
        problem = self.middling(cloud)
        state = problem.proxy.fitted(state)
        energy = problem.energies(state)[0]
        for attempt in range(rounds):
            trials = problem.settle(self._other_limbs(problem, state, attempt), (0.04, 0.03, 0.02))
            trials = problem.settle(self._best(problem, trials, 3, 0.015), (0.015, 0.015, 0.01, 0.01))
            energies = problem.energies(trials)
            gain = energy - energies.min()
            if gain > 0:
                state, energy = trials[[energies.argmin()]], energies.min()
            if gain < _GAIN:
                break
        return state

    def _other_limbs(self, problem: Problem, state: np.ndarray, attempt: int) -> np.ndarray:
        """States that differ from `state` in one limb, taken from the examples that best cover unexplained points."""
        data = problem.cloud.points[:300]
        trials = np.repeat(self.rough_proxy.fitted(state), _LIMB_TRIALS, axis=0)
        poses = np.roll(self.prior.examples, attempt * _LIMB_TRIALS, axis=0)[:_LIMB_TRIALS]
        columns = _LIMBS[:, 1:].repeat(3, axis=1)
        trials[:, JOINTS] = np.where(columns.any(axis=0), poses, trials[:, JOINTS])
        tried, own = self.rough_proxy.pose(trials).points, problem.proxy.pose(state).points[0]
        parts, reaches = problem.proxy.weights.argmax(axis=1), squared_distances(own, data)
        results = []
        for limb, limb_columns in zip(_LIMBS, columns, strict=True):
            inside = limb[parts]
            others = reaches[~inside].min(axis=0)
            free = others > 0.03**2
            if free.sum() < 3:
                continue
            points = tried[:, inside[: tried.shape[1]]]
            squared = squared_distances(points.transpose(1, 0, 2).reshape(-1, 3), data[free]).reshape(
                -1, _LIMB_TRIALS, free.sum()
            )
            costs = np.log1p(np.minimum(squared.min(axis=0), others[free]) / 0.06**2).sum(axis=1)
            costs += np.log1p(squared.min(axis=2) / 0.08**2).sum(axis=0)
            taken = own[: tried.shape[1]][inside[: tried.shape[1]]]
            for _ in range(2):
                costs[np.linalg.norm(points - taken, axis=2).mean(axis=1) < 0.05] = np.inf
                taken, trial = points[best := costs.argmin()], state[0].copy()
                trial[JOINTS] = np.where(limb_columns, poses[best], trial[JOINTS])
                results.append(trial)
        return np.array([state[0], *results])
