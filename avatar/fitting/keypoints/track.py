"""One shape and a smooth motion from a sequence of keypoints or markers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from avatar.fitting.fit import one_blas_thread, searcher, shipped
from avatar.fitting.frames import carried, check_frame, frame_transform, in_metres
from avatar.fitting.inputs.cameras import CamerasLike
from avatar.fitting.keypoints.calibration import calibrate, shared_precision
from avatar.fitting.keypoints.certainty import estimates, seen_joints
from avatar.fitting.keypoints.contacts import find_contacts, levelled
from avatar.fitting.keypoints.conventions import Convention
from avatar.fitting.keypoints.evidence import FEWEST, NOISE, Evidence, gather
from avatar.fitting.keypoints.landmarks import SOLES
from avatar.fitting.keypoints.search import PoseSearch
from avatar.fitting.keypoints.sequence import Smoother, cleared, first_motion
from avatar.fitting.keypoints.term import Observed
from avatar.fitting.keypoints.upright import against_gravity, nearest_axis
from avatar.fitting.keypoints.verdict import objection, on_body
from avatar.fitting.result import Fit, other_than_shipped
from avatar.fitting.solver.proxy import PLACED, Proxy
from avatar.fitting.solver.terms.term import Configuration
from avatar.fitting.tracking.track import Track
from avatar.motion import Motion
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS

_FPS = 30.0
_FIRST_FRAMES, _SHAPE_FRAMES = 5, 32  # that give a first shape, and the final one with the offsets
_LEAST_NOISE = 0.005  # metres: skin moves this much over the bones


@dataclass(frozen=True, eq=False, repr=False)
class KeypointTrack(Track):
    """A Track whose `residuals` are each frame's mean distance from the keypoints to their places on the body."""

    #: (C, T, K, 2) or (1, T, K, 3): those places, laid out as the keypoints were. Points that were not used are NaN.
    keypoints: np.ndarray = field(kw_only=True)
    swapped: np.ndarray = field(kw_only=True)  #: (C, T, K) the keypoints that were taken for the other side's.
    contacts: np.ndarray = field(kw_only=True)  #: (T, 4) whether the left and right heel, then balls, are planted.
    seen: np.ndarray = field(kw_only=True)  #: (T, 24) the joints that each frame shows. The others are guesses.

    def fit(self, frame: int | None = None) -> Fit:
        """One frame, by default the best fitted, as a Fit to save or to start from."""
        frame = int(np.nanargmin(self.residuals)) if frame is None else frame
        return replace(super().fit(frame), seen=self.seen[frame])


@one_blas_thread()
def track_keypoints(
    keypoints: Any,
    convention: Convention | None = None,
    *,
    cameras: CamerasLike | None = None,
    fps: float | None = None,
    model: Avatar | None = None,
    shape: ArrayLike | None = None,
    unit: float | None = None,
    up: str | None = None,
    smoothing: float = 1.0,
    plant_feet: bool = True,
) -> KeypointTrack:
    """Follow the person in `keypoints`: an array (T, K, D), a mapping from names to arrays (T, D), a list of frames,
    or a file or folder that `read_keypoints` reads. The other arguments are as for `fit_keypoints` and `track`.

    fps: by default the file's own rate, or else 30.
    plant_feet: hold each heel and ball still while it is on the ground and nearly still.

    Raises ValueError if the keypoints show no person.
    """
    upward, model = check_frame(unit, up), model or shipped()
    if fps is not None and not 0 < fps <= 2000:
        raise ValueError(f"fps must be above 0 and at most 2000, not {fps}")
    if not 0 <= smoothing <= 100:
        raise ValueError(f"smoothing must be between 0 and 100, not {smoothing}")
    known = None if shape is None else checked("shape", shape, SHAPE_SIZE)
    evidence = gather(model, keypoints, convention, cameras, unit)
    if not evidence.usable.any():
        raise ValueError(f"no frame has the {FEWEST} keypoints that a fit needs")
    smoother = Smoother(evidence.rig, fps or evidence.given.fps or _FPS, smoothing)
    shape, precision, proxy, observed, states = _follow(evidence, smoother, known)

    posed, seen, eye = proxy.pose(states), evidence.usable, evidence.eye
    vertical = _vertical(evidence, posed.joints[seen]) if upward is None else upward
    contacts = find_contacts(posed.points[:, -len(SOLES) :].astype(float), vertical, smoother.fps, eye)
    if eye is not None:
        contacts, normal = levelled(contacts, vertical, eye)
        vertical = normal if upward is None and evidence.in_camera else vertical
    states = smoother.steps(proxy, observed, states, (1, 1), contacts if plant_feet else None)

    points = proxy.pose(states).points
    seen = seen & (on_body(observed, points).sum(axis=(1, 2)) > observed.confidences.sum(axis=(1, 2)) / 2)
    residuals = np.full(len(states), np.nan)
    residuals[seen] = np.nanmean(observed[seen].distances(points[seen]), axis=(1, 2))
    motion, transform = _upright_motion(evidence, shape, proxy, states, vertical, smoother.fps)
    swapped = np.zeros(evidence.given.confidences.shape, bool)
    swapped[:, :, evidence.used] = observed.swapped.swapaxes(0, 1)
    return KeypointTrack(
        shape.astype(np.float32),
        motion,
        transform,
        residuals,
        int(np.sum(observed.confidences == 0)),
        other_than_shipped(model),
        model.sha256,
        *estimates(evidence.rig, shape, precision),
        keypoints=evidence.as_given(points),
        swapped=swapped,
        contacts=contacts.grips > 0,
        seen=seen_joints(evidence.rig, observed, points) & seen[:, None],
    )


def _follow(
    evidence: Evidence, smoother: Smoother, known: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, Proxy, Observed, np.ndarray]:
    """The shape, its precision unless it is `known`, its proxy with the offsets solved for, the keypoints with their
    sides mended, and the placements."""
    rig, sides, usable = evidence.rig, evidence.sides, evidence.usable
    observed = sides.continuous(evidence.observed, smoother.fps)
    free = rig.proxy(known, observed.monocular)
    few = cleared(observed, _best_frames(observed, usable, _FIRST_FRAMES), smoother.fps)
    found = PoseSearch(rig, sides, free)(few, 1)
    found.states[..., PLACED:] = np.median(found.states[:, 0, PLACED:], axis=0)
    coefficients = calibrate(free, rig.prior, sides.exchanged(few, found.swaps[:, 0]), found.states[:, 0], 3)[
        0, PLACED:
    ]

    proxy = free.frozen(coefficients)
    states = first_motion(PoseSearch(rig, sides, proxy), observed, usable, smoother.fps)
    for reach in (5.0, 2.0):
        observed = sides.nearest(observed, proxy.pose(states).points)
        states = smoother.steps(proxy, observed, states, (reach,))
    observed = sides.nearest(observed, proxy.pose(states).points)

    # One camera cannot tell an offset from a turn of the body, so there the offsets stay as they usually are.
    keys, flexible = (
        _best_frames(observed, usable, _SHAPE_FRAMES),
        free if observed.monocular else rig.with_offsets(free),
    )
    solved = flexible.fitted(np.hstack([states[keys], np.tile(coefficients, (len(keys), 1))]))
    if not observed.monocular:
        observed = replace(observed, noise=np.full_like(observed.noise, NOISE))
    for reach in (4, 1.5, 1):
        solved = calibrate(flexible, rig.prior, replace(observed[keys], reach=reach), solved, 2)
    if reason := objection(evidence, observed[keys], Configuration(flexible, solved), solved[0, PLACED : free.size]):
        raise ValueError(f"no person was found: {reason}")
    shape = rig.shape(solved[0, PLACED : free.size]) if known is None else known
    precision = shared_precision(flexible, rig.prior, observed[keys], solved) if known is None else None
    proxy = rig.of_shape(shape)
    if not observed.monocular:
        proxy = rig.with_offsets(proxy).frozen(solved[0, free.size :])
    states = smoother.steps(proxy, observed, states, (3,))
    observed = replace(observed, noise=_noise(observed[usable], proxy.pose(states[usable]).points))
    return shape, precision, proxy, observed, smoother.steps(proxy, observed, states, (1,))


def _best_frames(observed: Observed, usable: np.ndarray, count: int) -> np.ndarray:
    """The most confident frame of each of `count` stretches."""
    stretches = np.array_split(np.flatnonzero(usable), min(count, usable.sum()))
    return np.array([each[observed.confidences[each].sum(axis=(1, 2)).argmax()] for each in stretches])


def _noise(observed: Observed, points: np.ndarray) -> np.ndarray:
    """(K,) from what the fit leaves over, allowing for the part that it has absorbed."""
    typical = float(np.nanmedian(observed.distances(points)))
    if observed.monocular:
        return np.maximum(observed.noise, 1.5 * typical)
    return np.full_like(observed.noise, max(_LEAST_NOISE, typical))


def _vertical(evidence: Evidence, joints: np.ndarray) -> np.ndarray:
    if evidence.in_camera:
        return against_gravity(joints, np.array([0.0, -1, 0]))
    return nearest_axis(joints + evidence.centre, evidence.given.unit is not None)


def _upright_motion(
    evidence: Evidence, shape: np.ndarray, proxy: Proxy, states: np.ndarray, up: np.ndarray, fps: float
) -> tuple[Motion, np.ndarray]:
    """The motion with Y up and the floor at y = 0, and the transform (4, 4) from there to the keypoints' frame."""
    skin = searcher(evidence.rig.mapping.model, None).proxy
    skin = replace(skin.frozen(evidence.rig.mapping.coefficients(shape)[0]), joints=proxy.joints)
    some = states[evidence.usable][:: 1 + evidence.usable.sum() // 60]
    level = np.quantile((skin.pose(some).points @ up).min(axis=1), 0.25) + evidence.centre @ up
    transform = frame_transform(up, evidence.unit)
    transform[:3, 3] = level * transform[:3, 1]
    states = carried(states + np.pad(evidence.centre, (0, PLACED - 3)), np.linalg.inv(in_metres(transform)))
    rest = skin.joints - [0, skin.points[:, 1].min(), 0]
    poses = states[:, 3:].reshape(-1, NUM_JOINTS, 3)
    return Motion(poses, states[:, :3], fps, rest, transform=np.linalg.inv(transform)), transform
