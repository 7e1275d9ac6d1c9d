"""The body, and its clothes if it has any, that best explains one candidate's points."""

from dataclasses import dataclass, replace

import numpy as np

from avatar.fitting.inputs.clutter import Candidate
from avatar.fitting.solver.certainty import laplace, proxy_distances, systematic_error
from avatar.fitting.solver.clothes import mean_thickness
from avatar.fitting.solver.palms import turn_palms
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED, ROOT
from avatar.fitting.solver.refine import refine
from avatar.fitting.solver.search import searcher
from avatar.fitting.solver.shape_map import ShapeMap
from avatar.fitting.solver.verdict import Verdict, judge
from avatar.runtime.model import Avatar
from avatar.skeleton import axis_angle_to_matrix

_BARE_POINTS, _DRESSED_POINTS = 3000, 1500
_RIVAL = 12.0  # energy above the best, within which another body is not ruled out
_UNUSUAL = 22.0  # a prior energy that is more often a wrong body's than a right one's, and worth a wider search
_ELSEWHERE = 0.08  # metres between a joint and a rival's
#: In metres. Skin that the avatar can match leaves no more systematic error than the first. A depth camera, or
#: clothes, leave more than the second. Clothes that are thinner than the third cannot be told from a real body's skin.
_EXACT, _ROUGH, _THINNEST = 0.001, 0.0017, 0.006
_DECISIVE = 5.0  # log odds
#: The relative errors of height and weight that Laplace's approximation does not know of: on skin that is matched
#: exactly, on what may be skin or tight clothes, on clothes, and on one view of clothes from an unknown place.
#: The third pair makes the intervals hold on simulated frames.
_UNMODELLED = np.array([[0.003, 0.015], [0.007, 0.07], [0.008, 0.075], [0.025, 0.1]])


@dataclass(frozen=True, eq=False)
class Found:
    """A body fitted to a candidate, in the candidate's frame."""

    candidate: Candidate
    shape: np.ndarray
    placement: np.ndarray  # (75,)
    view: np.ndarray | None
    verdict: Verdict
    deviations: np.ndarray  # (2, 2) errors of its height and weight: in metres and kilograms, then relative ones
    outfit: np.ndarray | None = None  # the coefficients of the dressed proxy, if it wears clothes

    @property
    def body(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shape, pose and translation."""
        return self.shape, self.placement[3:].reshape(-1, 3), self.placement[:3]


def fit_body(
    model: Avatar,
    candidate: Candidate,
    known: np.ndarray | None,
    clothes: bool | None,
    hint: tuple[np.ndarray, np.ndarray] | None = None,
) -> Found:
    """`known` is a shape to keep, `clothes` is as for `fit`, and `hint` is a placement and a shape to try first."""
    plain, cloud, centre = searcher(model, known), candidate.cloud(), np.pad(candidate.centre, (0, PLACED - 3))
    mapping, bare = ShapeMap(model, plain.proxy), Problem(plain.proxy, plain.prior, cloud, _BARE_POINTS)
    dressed = Problem(plain.dressed.proxy, plain.prior, cloud, _DRESSED_POINTS)
    search = plain.dressed if (cloud.silhouette is not None if clothes is None else clothes) else plain
    start = None
    if hint is not None:
        start = search.proxy.taken_from(plain.proxy, mapping.state(hint[0] - centre, hint[1])[None])
    states = search.search(cloud, start, 64 if cloud.view is None else 96 if cloud.silhouette is None else 32)
    if search is not plain:
        first = judge(search.middling(cloud), states[0])
        if first.prior_energy > _UNUSUAL and not first.mismatch(0.7) and first.trunk > 0.2:
            states = search.search(cloud, states, 64)
    if cloud.view is not None:
        states, excess = search.rivals(cloud, states, keep=hint is not None)
        states = states[excess < _RIVAL]
    inner = bare.icp_steps(bare.proxy.taken_from(search.proxy, states[:1]), (0.01,) * 3)[0]
    outer = dressed.icp_steps(dressed.proxy.taken_from(search.proxy, states[:1]), (0.01,) * 6)[0]

    def shape_of(state: np.ndarray) -> np.ndarray:
        return mapping.shape(state[PLACED:]) if known is None else known

    # People before a depth camera are taken to be dressed, unless its points are good enough to show that they are not.
    if clothes is None and cloud.silhouette is not None:
        clothes = systematic_error(bare, inner, proxy_distances(bare, inner)) > _ROUGH or None
    if not clothes:
        (placement,), shape = refine(model, [bare], inner[None, :PLACED], shape_of(inner), 15)
        placement, shape = turn_palms(model, bare, placement, shape)
        distances = model.sdf(cloud.points[:_BARE_POINTS], shape, placement[3:].reshape(-1, 3), placement[:3])
        inner = mapping.state(placement, shape)
        exact = systematic_error(bare, inner, distances) < _EXACT
        clothes = clothes is None and _is_dressed(bare, dressed, inner, outer, exact)
    if clothes and search is plain and cloud.view is not None:  # a bare body hides limbs in the clothes' bulk
        return fit_body(model, candidate, known, True, hint)
    if clothes:
        unplaced = cloud.view is not None and cloud.silhouette is None
        shape, placement = shape_of(bare.proxy.taken_from(dressed.proxy, outer[None])[0]), outer[:PLACED]
        verdict, deviations = judge(dressed, outer), np.array([laplace(dressed, outer)[1], _UNMODELLED[2 + unplaced]])
    else:
        verdict, deviations = judge(bare, inner, distances), np.array([laplace(bare, inner)[1], _UNMODELLED[1 - exact]])

    # Where a rival that fits as well has a joint elsewhere, the points do not show that joint.
    joints, forwards = search.middling(cloud).at(states).posed.joints, axis_angle_to_matrix(states[:, ROOT])[..., 2]
    agreed = (np.linalg.norm(joints - joints[0], axis=2) < _ELSEWHERE).all(axis=0)
    verdict = replace(verdict, seen=verdict.seen & agreed, reversible=bool((forwards @ forwards[0] < 0).any()))
    outfit = outer[PLACED:] if clothes else None
    return Found(candidate, shape, placement + centre, cloud.view, verdict, deviations * (known is None), outfit)


def _is_dressed(bare: Problem, dressed: Problem, inner: np.ndarray, outer: np.ndarray, exact: bool) -> bool:
    """Given the best states `inner` and `outer` of each problem, and whether the first leaves only noise."""
    if mean_thickness(bare.proxy, dressed.proxy, outer[PLACED:]) < _THINNEST:
        return False
    if not exact:
        return True
    # Sparse or noisy points hide the folds, but clothes may still make a far likelier body of them.
    alike = replace(dressed, proxy=replace(bare.proxy, folds=dressed.proxy.folds))
    return laplace(alike, alike.icp_steps(inner[None], (0.01,) * 3)[0])[0] - laplace(dressed, outer)[0] > _DECISIVE
