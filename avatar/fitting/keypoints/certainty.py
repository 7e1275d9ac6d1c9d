"""How much of a body its keypoints really show: which joints were seen, and how closely its size is known."""

from functools import lru_cache

import numpy as np

from avatar.fitting.fit import body_size, searcher
from avatar.fitting.keypoints.rig import Rig
from avatar.fitting.keypoints.term import Observed
from avatar.fitting.keypoints.verdict import on_body
from avatar.fitting.result import Estimate, height_and_weight
from avatar.fitting.solver.certainty import size_jacobian
from avatar.fitting.solver.proxy import BELOW
from avatar.runtime.model import Avatar
from avatar.skeleton import JOINT_INDEX, both

_IN_LIMB = BELOW[:, [*both("knee"), *both("shoulder")]].any(axis=1)
_AROUND = np.where(_IN_LIMB, 0.07, 0.16)  # metres from each joint within which a keypoint places it
_SPINE = [JOINT_INDEX[name] for name in ("spine1", "spine2", "spine3", "neck")]
#: The relative errors of height and weight that the linear model does not know of. They make the intervals hold on
#: simulated keypoints.
_UNMODELLED = np.array([0.005, 0.05])


def seen_joints(rig: Rig, observed: Observed, points: np.ndarray) -> np.ndarray:
    """(B, 24) the joints near a keypoint that lies on the body, whose landmarks are at `points` (B, K or more, 3).

    The spine counts as seen when both of its ends are.
    """
    rest = rig.every_shape
    near = np.linalg.norm(rest.points[: len(rig.landmarks), None] - rest.joints, axis=2) < _AROUND
    seen = on_body(observed, points).any(axis=1) @ near
    seen[:, _SPINE] |= seen[:, [JOINT_INDEX["pelvis"]]] & seen[:, both("collar")].any(axis=1, keepdims=True)
    return seen


def estimates(rig: Rig, shape: np.ndarray, precision: np.ndarray | None) -> tuple[Estimate, Estimate]:
    """The height and weight of `shape`, to first order about the average body's, since meshing outlasts a whole fit.

    `precision` is that of the coefficients of `rig.any_shape` and any that follow them, or None if the shape was given.
    The modes that keypoints cannot show keep their prior, so the weight's interval is much like the population's.
    """
    average, jacobian = _linear_sizes(rig.mapping.model)
    changes = jacobian @ rig.mapping.coefficients(shape)[0]
    values = average * [1 + changes[0], np.exp(changes[1])]
    if precision is None:
        return height_and_weight(values, np.zeros(2))
    main, covariance = rig.any_shape.modes, np.eye(jacobian.shape[1])
    covariance[np.ix_(main, main)] = np.linalg.inv(precision)[: len(main), : len(main)]
    return height_and_weight(values, values * np.sqrt(np.vecdot(jacobian @ covariance, jacobian) + _UNMODELLED**2))


@lru_cache(maxsize=4)
def _linear_sizes(model: Avatar) -> tuple[np.ndarray, np.ndarray]:
    """The height and weight (2,) of the average body, and their relative changes (2, K) with the skin's modes."""
    average = body_size(model, None)
    return average, size_jacobian(searcher(model, None).proxy) / average[:, None]
