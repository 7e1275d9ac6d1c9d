"""Finding the body in a cloud with no starting guess: many starts, of which ever fewer get ever more care."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from avatar.fitting.inputs.cloud import Cloud
from avatar.fitting.inputs.cuts import long_axis
from avatar.fitting.solver.clothes import dress
from avatar.fitting.solver.distances import squared_distances
from avatar.fitting.solver.examples import Examples, make_examples, standing_starts
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import BELOW, JOINTS, PLACED, Proxy
from avatar.fitting.solver.proxy_making import fixed_proxy, shaped_proxy
from avatar.fitting.solver.terms.priors import PosePrior, pose_prior
from avatar.runtime.model import Avatar
from avatar.skeleton import JOINT_INDEX, MIRROR, axis_angle_to_matrix, matrix_to_axis_angle, mirror_pose

_LIMBS = BELOW[:, [JOINT_INDEX[f"{side}_{top}"] for top in ("hip", "collar") for side in ("left", "right")]].T > 0
_LIMB_TRIALS = 600
_LIMB_HANDICAP = 8.0  # an example's limb, not yet fitted, is tried if it costs at most this much more than the current
_UNEXPLAINED = 0.012  # of the points on clothes, below which no limb is missing
_BLURS = (0.09, 0.07, 0.06, 0.05, 0.04, 0.035, 0.03, 0.03)
# Differences of energy:
_HOPELESS = (150.0, 45.0)  # behind the best, from which a state is not worth repairing: bare, and dressed
_LOYALTY = 10.0  # by which a hint must be beaten
_GAIN = 3.0  # for a repair to be followed by another


@dataclass(frozen=True, eq=False)
class Searcher:
    proxy: Proxy
    prior: PosePrior

    @cached_property
    def dressed(self) -> "Searcher":
        return Searcher(dress(self.proxy), self.prior)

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

    def search(self, cloud: Cloud, hint: np.ndarray | None = None, starts: int = 64) -> np.ndarray:
        """(1, P) the best state found. One near the state `hint` (1, P) wins unless another is clearly better."""
        quick, careful = self.middling(cloud, 250), self.middling(cloud)
        standing = [
            standing_starts(self.examples, self.rough_proxy, self.prior, cloud, up) for up in _likely_ups(cloud)
        ]
        states = np.vstack([self.examples.starts(cloud, starts), *standing])
        states = self.rough(cloud).sinkhorn_steps(states, _BLURS)
        states = self._best(quick, states, starts // 2, 0.03)
        states = self._best(quick, quick.icp_steps(states, (0.04, 0.03, 0.02, 0.02)), starts // 6, 0.015)
        states = self._best(careful, careful.icp_steps(states, (0.02, 0.02, 0.015, 0.015, 0.01, 0.01)), 3, 0.01)
        energies = careful.energies(states)
        states = states[energies < energies[0] + _HOPELESS[self.proxy.dressed]]
        best = self._best(careful, np.vstack([self.repair(cloud, state[None]) for state in states]), 1, 0.01)
        if hint is None:
            return best
        hinted = self.repair(cloud, self.reach(cloud, hint))
        return hinted if careful.energies(hinted)[0] < careful.energies(best)[0] + _LOYALTY else best

    def rivals(self, cloud: Cloud, state: np.ndarray, keep: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`state` (1, P) and what one view may confuse it with, best first: (R, P), and their energies above the best.

        These are the body facing the other way, and with left and right limbs exchanged. `keep` favours `state`.
        """
        problem = self.middling(cloud)
        (state,) = problem.proxy.fitted(state)
        pose, about = state[3:PLACED].reshape(-1, 3), state.copy()
        turned = matrix_to_axis_angle(axis_angle_to_matrix(pose[0]) @ axis_angle_to_matrix([0, np.pi, 0]))
        about[3:PLACED] = np.append(turned, (pose[list(MIRROR)] * [-0.3, 1, -1])[1:])
        about = self.repair(cloud, self.reach(cloud, problem.limits.clipped(about[None])), 1)
        states = problem.icp_steps(np.array(_exchanged(state)), (0.04, 0.03, 0.02, 0.015))
        states = problem.icp_steps(np.vstack([state, about, states]), (0.01,) * 3)
        energies = problem.energies(states)
        energies[0] -= 2 * _LOYALTY * keep
        return states[np.argsort(energies)], np.sort(energies) - energies.min()

    def nudge(self, cloud: Cloud, state: np.ndarray) -> np.ndarray:
        """`state` (1, P) settled on a cloud that is a few centimetres away."""
        return self.middling(cloud).icp_steps(state, (0.04, 0.02, 0.015, 0.01))

    def reach(self, cloud: Cloud, states: np.ndarray) -> np.ndarray:
        """(1, P) the best state that any of `states` leads to, even from a limb's length away."""
        problem = self.middling(cloud)
        drawn = self.rough(cloud).sinkhorn_steps(states, (0.1, 0.07, 0.05, 0.035))
        states = np.vstack([problem.proxy.fitted(states), problem.proxy.fitted(drawn)])
        return problem.icp_steps(
            self._best(problem, problem.icp_steps(states, (0.03, 0.02, 0.015)), 1, 0.01), (0.01, 0.01)
        )

    def _best(self, problem: Problem, states: np.ndarray, count: int, scale: float) -> np.ndarray:
        """The `count` best of `states` that differ from each other."""
        states = states[np.argsort(problem.energies(states, scale))]
        joints = self.rough_proxy.pose(self.rough_proxy.fitted(states)).joints
        twins = np.linalg.norm(joints[:, None] - joints, axis=3).max(axis=2) < 0.08
        return states[~np.tril(twins, -1).any(axis=1)][:count]

    def repair(self, cloud: Cloud, state: np.ndarray, rounds: int = 4) -> np.ndarray:
        """`state` (1, P) with any limb that is stuck in the wrong place moved to where the points are."""
        problem = self.middling(cloud)
        state = problem.proxy.fitted(state)
        energy = problem.energies(state)[0]
        for attempt in range(rounds):
            trials = [state[0], *self._other_limbs(problem, state, attempt)]
            if cloud.view is not None:  # from the side, left and right look alike
                trials += _exchanged(state[0])
            states = problem.icp_steps(np.array(trials), (0.04, 0.03, 0.02))
            states = problem.icp_steps(self._best(problem, states, 3, 0.015), (0.015, 0.015, 0.01, 0.01))
            energies = problem.energies(states)
            if (gain := energy - energies.min()) > 0:
                state, energy = states[[energies.argmin()]], energies.min()
            if gain < _GAIN:
                break
        return state

    def _other_limbs(self, problem: Problem, state: np.ndarray, attempt: int) -> Iterator[np.ndarray]:
        """States that differ from `state` in one limb, taken from the examples that best cover unexplained points."""
        data = problem.cloud.points[:300]
        if self.proxy.dressed and np.mean(problem.surface(1)(problem.at(state)).residuals > 0.03) < _UNEXPLAINED:
            return
        poses = np.roll(self.prior.examples, attempt * _LIMB_TRIALS, axis=0)[:_LIMB_TRIALS]
        poses[0] = state[0, JOINTS]
        tried = self.rough_proxy.pose(_grafted(self.rough_proxy.fitted(state), poses, np.any(_LIMBS, axis=0))).points
        reaches = squared_distances(problem.proxy.pose(state).points[0], data)
        for limb in _LIMBS:
            inside = limb[problem.proxy.weights.argmax(axis=1)]
            others = reaches[~inside].min(axis=0)
            free = others > 0.03**2
            if free.sum() < 3:
                continue
            points = tried[:, inside[: tried.shape[1]]]
            squared = squared_distances(points.transpose(1, 0, 2).reshape(-1, 3), data[free])
            squared = squared.reshape(-1, _LIMB_TRIALS, free.sum())
            costs = np.log1p(np.minimum(squared.min(axis=0), others[free]) / 0.06**2).sum(axis=1)
            costs += (np.log1p(squared.min(axis=2) / 0.08**2) * ~problem.cloud.hidden(points).T).sum(axis=0)
            best, bar = 0, costs[0] + _LIMB_HANDICAP
            for _ in range(3):
                costs[np.linalg.norm(points - points[best], axis=2).mean(axis=1) < 0.05] = np.inf
                if costs[best := int(costs.argmin())] < bar:
                    yield _grafted(state[0], poses[best], limb)


def searcher(model: Avatar, shape: np.ndarray | None) -> Searcher:
    """For one `shape`, or for any. Measuring the avatar takes about a second, so the last few are kept."""
    return _searcher(model, None if shape is None else tuple(shape))


@lru_cache(maxsize=4)
def _searcher(model: Avatar, shape: tuple[float, ...] | None) -> Searcher:
    return Searcher(shaped_proxy(model) if shape is None else fixed_proxy(model, np.array(shape)), pose_prior(model))


def _likely_ups(cloud: Cloud) -> list[np.ndarray]:
    """The directions in which a person who is partly hidden may be standing."""
    if cloud.floor is not None:
        return [cloud.floor[:3]]
    axis = long_axis(cloud.points)
    cut = (np.abs(cloud.cuts[:, :3] @ axis) > 0.7).any()
    return [axis, -axis] if cut or cloud.silhouette is not None else []


def _exchanged(state: np.ndarray) -> list[np.ndarray]:
    """`state` (P,) with its legs, its arms, and both, exchanged between left and right."""
    mirrored = mirror_pose(state[3:PLACED].reshape(-1, 3))[1:].ravel()
    return [_grafted(state, mirrored, np.any(limbs, axis=0)) for limbs in (_LIMBS[:2], _LIMBS[2:], _LIMBS)]


def _grafted(states: np.ndarray, poses: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """`states` (..., P) with the rotations of `joints`, a (24,) mask, taken from `poses` (..., 69)."""
    result = np.broadcast_to(states, (*poses.shape[:-1], states.shape[-1])).copy()
    result[..., JOINTS] = np.where(joints[1:].repeat(3), poses, result[..., JOINTS])
    return result
