"""Whether a fitted body really explains its keypoints."""

import numpy as np

from avatar.fitting.keypoints.evidence import Evidence
from avatar.fitting.keypoints.term import Observed
from avatar.fitting.solver.terms.term import Configuration

ON_BODY = 0.1  # metres from its landmark
_FEWEST_ON_BODY = 0.75
_MOST_SWAPPED = 0.75  # beyond which the frame is left-handed, and mending would give the movement to the other side
_WORST_IN_PICTURE = 1.8  # energy a keypoint. In one picture some body comes near most of any points, but not this near.
_ODDEST_POSE, _ODDEST_SHAPE = 75.0, 25.0  # energies of the priors


def on_body(observed: Observed, points: np.ndarray) -> np.ndarray:
    """(B, C, K) the confidences of the keypoints that are near their landmarks at `points`, and 0 for the others."""
    return observed.confidences * (observed.distances(points) < ON_BODY)


def objection(evidence: Evidence, observed: Observed, body: Configuration, coefficients: np.ndarray) -> str:
    """Why the frames of `body`, whose shape has these `coefficients`, show no person; or nothing."""
    near, all_of = on_body(observed, body.posed.points).sum(axis=(0, 2)), observed.confidences.sum(axis=(0, 2))
    causes = "the convention, and the cameras' order and calibration" if evidence.cameras else "the convention and unit"
    if (shares := (near + 1e-9) / (all_of + 1e-9)).min() < _FEWEST_ON_BODY:
        whose = f"camera {shares.argmin() + 1}'s" if len(shares) > 1 else "the"
        return f"only {shares.min():.0%} of {whose} keypoints lie on the best body found; check {causes}"
    paired = observed.confidences * evidence.sides.groups.any(axis=1)
    if len(observed) > 1 and (paired * observed.swapped).sum() > _MOST_SWAPPED * paired.sum():
        return f"the keypoints are a person's mirror image throughout; negate one axis, or check {causes}"
    if observed.monocular and observed(body).energy.sum() > _WORST_IN_PICTURE * all_of.sum():
        return "no body's picture matches the keypoints; check the convention and the camera"
    if np.median(evidence.rig.prior(body).energy) > _ODDEST_POSE or coefficients @ coefficients / 2 > _ODDEST_SHAPE:
        return f"the keypoints do not have a person's proportions and pose; check {causes}"
    return ""
