"""Whether a fitted body really explains its cloud.

A small residual proves little: a contorted body comes within a centimetre of a box or a chair.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from avatar.fitting.solver.certainty import proxy_distances, seen_joints, seen_skin
from avatar.fitting.solver.gauss_newton import energy
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.terms.priors import shape_prior
from avatar.skeleton import JOINT_INDEX, both

ON_BODY = 0.05  # metres from the surface
_FEWEST_ON_BODY = 0.7
_LEAST_COVERED = 0.8
_WORST_RESIDUAL, _WORST_MISFIT = 0.02, 0.011
_LEAST_HOLLOW = 0.006
_MOST_DOUBT = 0.42  # misfit times prior energy: the odder the body, the more closely it must fit
_SURE = 0.12  # the same for one view of clothes, on which a wrong pose fits far more easily
_ODD = 80.0  # a prior energy that few people reach, and that counts twice over
_MAIN_MODES = 10  # the rest take up clothes and hair, and say little of whether this is a person
_STATURE = (1.15, 2.4)  # metres
_LEGS = [*both("hip"), *both("knee")]
_TRUNK = [*both("collar"), *(JOINT_INDEX[name] for name in ("pelvis", "spine1", "spine2", "spine3", "neck", "head"))]
_ONE_SIDE = 0.45  # of the skin
_LEAST_TRUNK = 0.3
_LEAST_LEGS = 0.1  # of their skin that faces the scanner: down to about the crotch


@dataclass(frozen=True)
class Verdict:
    """Distances are in metres, and to the clothes if the body has any."""

    residual: float  # the mean distance of the points that are on the body
    inliers: float  # their share
    misfit: float  # what is left of the residual once noise is averaged out
    covered: float  # the share of the skin that has points near it, or is hidden from the camera
    hollow: float  # the points' median depth inside their own convex hull
    prior_energy: float  # the negative log probability of the pose and build
    stature: float
    legs: float  # how much of them was seen, where 1 is all that could be
    trunk: float  # likewise
    seen: np.ndarray  # (24,)
    one_sided_clothes: bool = False
    reversible: bool = False  # whether the body fits nearly as well facing the other way

    @property
    def doubt(self) -> float:
        """Above 1, this is no person."""
        return self.misfit * self.prior_energy * max(1, self.prior_energy / _ODD) / _MOST_DOUBT

    def mismatch(self, lenience: float = 1.0) -> str:
        """Why this is no person, nor part of one, or nothing."""
        if self.inliers < _FEWEST_ON_BODY:
            return f"only {self.inliers:.0%} of the points lie on the best body found"
        if self.hollow < max(_LEAST_HOLLOW, 1.5 * self.residual):
            return "the points lie on something convex, like a box or a ball, and show no limbs"
        far = self.residual > _WORST_RESIDUAL or self.misfit > _WORST_MISFIT
        if far or self.doubt > lenience:
            return "nothing has a person's shape, in any pose that a person can take"
        if self.covered < _LEAST_COVERED:
            return f"the points cover only {self.covered:.0%} of the best body found"
        if not _STATURE[0] < self.stature < _STATURE[1]:
            return f"the best body found is {self.stature:.2f} m tall"
        return ""

    def objection(self) -> str:
        """Why this body cannot be trusted, or nothing."""
        if mismatch := self.mismatch():
            return f"no person was found: {mismatch}"
        if self.one_sided_clothes and self.doubt > _SURE / _MOST_DOUBT:
            return "no person was found: the best body is too unusual, and fits too loosely, to trust from one view"
        chest = self.seen[[JOINT_INDEX["spine3"], *both("shoulder")]].any()
        if self.legs < _LEAST_LEGS and chest and self.seen[JOINT_INDEX["head"]]:
            return "only the upper body is in view; a fit needs the person down to the thighs"
        if not chest and self.seen[both("knee")].all():
            return "only the lower body is in view; a fit needs the person up to the shoulders"
        if self.legs < _LEAST_LEGS or self.trunk < _LEAST_TRUNK or not chest:
            return "no person was found: what could be one is almost wholly hidden"
        if self.reversible:
            return "the points do not show which way the person faces"
        return ""


def judge(problem: Problem, state: np.ndarray, distances: np.ndarray | None = None) -> Verdict:
    """Of the body `state` (P,). `distances` (N,) are the field's at the cloud's points, by default the proxy's."""
    body, proxy = problem.at(state[None]), problem.proxy
    distances = proxy_distances(problem, state) if distances is None else distances
    near, skin = np.abs(distances) < ON_BODY, seen_skin(problem, state)
    seen = seen_joints(proxy, skin)
    if near.sum() < 10:
        return Verdict(np.inf, float(near.mean()), np.inf, 0.0, 0.0, np.inf, 0.0, 0.0, 0.0, seen)
    points, distances = problem.cloud.points[: len(near)][near], distances[near]
    neighbours = KDTree(points).query(points[:1000], int(np.clip(len(points) // 100, 5, 30)))[1]
    misfit = np.abs(distances[neighbours].mean(axis=1)).mean()
    covered = 1 - problem.outline.share(body, 0.02)
    faces = ConvexHull(points[:1000], qhull_options="QJ").equations  # joggled, in case they are flat
    hollow = -np.median((points[:1000] @ faces[:, :3].T + faces[:, 3]).max(axis=1))
    prior_energy = energy(problem.at(state[None, : PLACED + _MAIN_MODES]), [problem.prior, shape_prior])[0]
    stature = np.ptp(proxy.frozen(body.states[0, PLACED:]).points[:, 1])
    legs, trunk = (np.average(skin, weights=proxy.weights[:, bones].sum(axis=1)) for bones in (_LEGS, _TRUNK))
    shown = np.array([legs, trunk]) / (1 if problem.cloud.view is None else _ONE_SIDE)
    figures = np.abs(distances).mean(), near.mean(), misfit, covered, hollow, prior_energy, stature, *shown
    return Verdict(*map(float, figures), seen, proxy.dressed and problem.cloud.view is not None)  # type: ignore[call-arg,arg-type]
