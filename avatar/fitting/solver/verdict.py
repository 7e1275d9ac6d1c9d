"""Whether a fitted body really explains its cloud.

A small residual proves little: a contorted body comes within a centimetre of a box or a chair.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from avatar.fitting.solver.gauss_newton import energy
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.terms.coverage import Coverage
from avatar.fitting.solver.terms.priors import shape_prior

ON_BODY = 0.05  # metres from the surface
_FEWEST_ON_BODY = 0.7
_LEAST_COVERED = 0.8
_WORST_RESIDUAL, _WORST_MISFIT = 0.02, 0.011
_LEAST_HOLLOW = 0.006
_MOST_DOUBT = 0.42  # misfit times prior energy: the odder the body, the more closely it must fit
_ODD = 80.0  # a prior energy that few people reach, and that counts twice over
_MAIN_MODES = 10  # the rest take up clothes and hair, and say little of whether this is a person


@dataclass(frozen=True)
class Verdict:
    """Distances are in metres."""

    residual: float  # the mean distance of the points that are on the body
    inliers: float  # their share
    misfit: float  # what is left of the residual once noise is averaged out
    covered: float  # the share of the skin that has points near it, or is hidden from the camera
    hollow: float  # the points' median depth inside their own convex hull
    prior_energy: float  # the negative log probability of the pose and build

    def objection(self, lenience: float = 1.0) -> str:
        """Why this is no person, or nothing."""
        if self.inliers < _FEWEST_ON_BODY:
            return f"only {self.inliers:.0%} of the points lie on the best body found"
        if self.hollow < max(_LEAST_HOLLOW, 1.5 * self.residual):
            return "the points lie on something convex, like a box or a ball, and show no limbs"
        if self.residual > _WORST_RESIDUAL or self.misfit > _WORST_MISFIT:
            return f"the points do not have a person's shape: they lie {1000 * self.residual:.0f} mm from the best body"
        if self.misfit * self.prior_energy * max(1, self.prior_energy / _ODD) > lenience * _MOST_DOUBT:
            return f"only a contorted body comes near the points, and it is {1000 * self.residual:.0f} mm from them"
        if self.covered < _LEAST_COVERED:
            return f"the points cover only {self.covered:.0%} of the best body found"
        return ""


def judge(problem: Problem, state: np.ndarray, distances: np.ndarray) -> Verdict:
    """`distances` (N,) are the signed ones of the first N points of the problem's cloud from the body `state` (P,)."""
    near = np.abs(distances) < ON_BODY
    if near.sum() < 10:
        return Verdict(np.inf, float(near.mean()), np.inf, 0.0, 0.0, np.inf)
    points, distances = problem.cloud.points[: len(near)][near], distances[near]
    neighbours = KDTree(points).query(points[:1000], int(np.clip(len(points) // 100, 5, 30)))[1]
    misfit = np.abs(distances[neighbours].mean(axis=1)).mean()
    covered = np.mean(Coverage(problem.cloud)(problem.at(state[None])).residuals < 0.02)
    faces = ConvexHull(points[:1000], qhull_options="QJ").equations  # joggled, in case they are flat
    hollow = -np.median((points[:1000] @ faces[:, :3].T + faces[:, 3]).max(axis=1))
    prior_energy = energy(problem.at(state[None, : PLACED + _MAIN_MODES]), [problem.prior, shape_prior])[0]
    return Verdict(*map(float, (np.abs(distances).mean(), near.mean(), misfit, covered, hollow, prior_energy)))
