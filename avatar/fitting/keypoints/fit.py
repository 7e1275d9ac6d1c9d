"""Shape, pose and placement from one set of keypoints."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from avatar.fitting.fit import one_blas_thread, shipped
from avatar.fitting.frames import carried, check_frame, frame_transform, in_metres
from avatar.fitting.inputs.cameras import CamerasLike
from avatar.fitting.keypoints.calibration import shared_precision
from avatar.fitting.keypoints.certainty import estimates, seen_joints
from avatar.fitting.keypoints.conventions import Convention
from avatar.fitting.keypoints.evidence import FEWEST, gather
from avatar.fitting.keypoints.search import PoseSearch
from avatar.fitting.keypoints.upright import nearest_axis
from avatar.fitting.keypoints.verdict import objection, on_body
from avatar.fitting.result import Fit, other_than_shipped
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.terms.term import Configuration
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS


@dataclass(frozen=True, eq=False, repr=False)
class KeypointFit(Fit):
    """A Fit whose `residual` is the mean distance from the keypoints to their places on the body."""

    #: (C, K, 2) or (1, K, 3): those places, laid out as the keypoints were. Points that were not used are NaN.
    keypoints: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 3)))


@one_blas_thread()
def fit_keypoints(
    keypoints: Any,
    convention: Convention | None = None,
    *,
    cameras: CamerasLike | None = None,
    model: Avatar | None = None,
    shape: ArrayLike | None = None,
    unit: float | None = None,
    up: str | None = None,
) -> KeypointFit:
    """Fit the avatar to `keypoints`: a mapping from names to points, an array (K, D), or a file of one frame.

    A point is (x, y, z) or, with `cameras`, (x, y) in pixels. A confidence may follow, and NaN means missing.

    convention: what an array's rows are, such as "coco", or a list of names. By default the one of their number.
    cameras: a Camera, several, or a calibration file. With several, `keypoints` is a list with an entry for each.
    `model`, `shape`, `unit` and `up` are as for `fit`. With cameras, `unit` is that of their translations.

    Keypoints that show no person give a result whose `success` is false. Input that cannot be read raises ValueError.
    """
    upward, model = check_frame(unit, up), model or shipped()
    known = None if shape is None else checked("shape", shape, SHAPE_SIZE)
    evidence = gather(model, keypoints, convention, cameras, unit)
    rig, observed = evidence.rig, evidence.observed
    if len(observed) != 1:
        raise ValueError(f"there are {len(observed):,} frames of keypoints; follow them with track_keypoints")
    count = int(np.count_nonzero(observed.confidences))
    counts: dict[str, Any] = {"points": count, "dropped": observed.confidences.size - count}
    if not evidence.usable[0]:
        return _failed(f"a fit needs {FEWEST} keypoints, and has {observed.confidences.any(axis=1).sum()}", counts)

    search = PoseSearch(rig, evidence.sides, rig.proxy(known, observed.monocular))
    found = search(observed, 8 if observed.monocular else 1)
    hedges = [search.consensus(found)] if observed.monocular else []
    observed = evidence.sides.exchanged(observed, found.swaps[:, 0])
    state = search.steps(observed, found.states[:, 0], (1, 1), *hedges)
    shape = rig.shape(state[0, PLACED:]) if known is None else known
    precision = shared_precision(search.proxy, rig.prior, observed, state) if known is None else None
    height, weight = estimates(rig, shape, precision)
    search = PoseSearch(rig, evidence.sides, rig.of_shape(shape))
    body = Configuration(search.proxy, search.steps(observed, state[:, :PLACED], (1, 1), *hedges))
    if reason := objection(evidence, observed, body, state[0, PLACED:]):
        return _failed(reason, counts)

    if upward is None:
        joints = body.posed.joints + evidence.centre
        upward = np.array([0.0, -1, 0]) if evidence.in_camera else nearest_axis(joints, evidence.given.unit is not None)
    transform = frame_transform(upward, evidence.unit)
    placement = carried(body.states + np.pad(evidence.centre, (0, PLACED - 3)), np.linalg.inv(in_metres(transform)))[0]
    return KeypointFit(
        shape.astype(np.float32),
        placement[3:].reshape(-1, 3),
        placement[:3],
        transform,
        residual=float(np.nanmean(observed.distances(body.posed.points))),
        inliers=float(on_body(observed, body.posed.points).sum() / observed.confidences.sum()),
        model=other_than_shipped(model),
        model_sha256=model.sha256,
        seen=seen_joints(rig, observed, body.posed.points)[0],
        height=height,
        weight=weight,
        keypoints=evidence.as_given(body.posed.points)[:, 0],
        **counts,
    )


def _failed(reason: str, counts: dict[str, Any]) -> KeypointFit:
    nobody = np.full(SHAPE_SIZE, np.nan), np.full((NUM_JOINTS, 3), np.nan), np.full(3, np.nan)
    return KeypointFit(*nobody, success=False, residual=np.inf, inliers=0.0, reason=reason, **counts)
