"""Whether a fitted body really explains its cloud."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from avatar.fitting.solver import Problem

ON_BODY = 0.05  # metres from the surface
_FEWEST_ON_BODY = 0.7
_LEAST_COVERED = 0.8
_WORST_RESIDUAL = 0.02
_WORST_MISFIT = 0.011


@dataclass(frozen=True)
class Verdict:
    residual: float  # the mean distance of the points that are on the body
    inliers: float  # their share
    misfit: float  # what is left of the residual once noise is averaged out
    covered: float  # the share of the skin that has points near it, or is hidden from the camera

    @property
    def objection(self) -> str:
        """Why this is no person, or nothing."""
        if self.inliers < _FEWEST_ON_BODY:
            return f"only {self.inliers:.0%} of the points lie on the best body found"
        if self.residual > _WORST_RESIDUAL or self.misfit > _WORST_MISFIT:
            return f"the points do not have a person's shape: they lie {1000 * self.residual:.0f} mm from the best body"
        if self.covered < _LEAST_COVERED:
            return f"the points cover only {self.covered:.0%} of the best body found"
        return ""


def judge(problem: Problem, state: np.ndarray, distances: np.ndarray) -> Verdict:
    """`distances` (N,) are the signed ones of the first N points of the problem's cloud from the body `state` (P,)."""
    posed = problem.proxy.pose(state[None])
    near = np.abs(distances) < ON_BODY
    if near.sum() < 10:
        return Verdict(np.inf, float(near.mean()), np.inf, 0.0)
    points, distances = problem.cloud.points[: len(near)][near], distances[near]
    neighbours = KDTree(points).query(points[:1000], int(np.clip(len(points) // 100, 5, 30)))[1]
    covered = np.mean(problem.coverage(posed).residuals < 0.02)
    misfit = np.abs(distances[neighbours].mean(axis=1)).mean()
    return Verdict(*map(float, (np.abs(distances).mean(), near.mean(), misfit, covered)))
