"""From what the user gives to what the solver takes: named, in metres, near the origin, and free of lens distortion."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from avatar.fitting.inputs.cameras import Camera, CamerasLike, as_cameras
from avatar.fitting.inputs.keypoints import Keypoints, gather_keypoints
from avatar.fitting.keypoints.conventions import Convention, identify, unknown_name
from avatar.fitting.keypoints.rig import Rig, make_rig
from avatar.fitting.keypoints.swaps import Sides
from avatar.fitting.keypoints.term import Observed
from avatar.runtime.model import Avatar

FEWEST = 6  # keypoints that place a body
NOISE = 0.01  # metres, until a sequence shows its own
_MOST = 300  # keypoints in use
_UNSURE = 0.05  # a confidence below which a keypoint is missing
_UNITS = np.array([1, 0.01, 0.001, 0.0254, 0.3048])


@dataclass(frozen=True, eq=False)
class Evidence:
    given: Keypoints
    cameras: list[Camera]  # none for points in space
    used: np.ndarray  # (K,) the columns of `given` that are landmarks
    rig: Rig
    sides: Sides
    observed: Observed  # in metres, from `centre`
    centre: np.ndarray  # (3,) in metres
    unit: float

    @property
    def usable(self) -> np.ndarray:
        """(T,) the frames that have enough keypoints to be fitted by themselves."""
        return self.observed.confidences.any(axis=1).sum(axis=1) >= FEWEST

    @property
    def in_camera(self) -> bool:
        """Whether the frame is a camera's own, which says little of where up is."""
        return any(np.allclose(camera.extrinsics, np.eye(3, 4)) for camera in self.cameras)

    @property
    def eye(self) -> np.ndarray | None:
        """(3,) where the camera is, if there is just one."""
        cameras = self.observed.cameras
        return -cameras[0, :, 3] @ cameras[0, :, :3] if cameras is not None and len(cameras) == 1 else None

    def as_given(self, points: np.ndarray) -> np.ndarray:
        """(C, T, columns, D) the landmarks at `points` (T, K, 3) as the user's own are laid out. The rest are NaN."""
        result = np.full(self.given.points.shape, np.nan)
        world = (points[:, : len(self.used)] + self.centre) / self.unit
        result[:, :, self.used] = [camera.project(world) for camera in self.cameras] or world
        return result


def gather(
    model: Avatar, source: Any, convention: Convention | None, cameras: CamerasLike | None, unit: float | None
) -> Evidence:
    views = [] if cameras is None else as_cameras(cameras)
    given = gather_keypoints(source, len(views))
    landmarks = identify(given.labels, given.points.shape[2], convention)
    if isinstance(source, Mapping) and given.labels and not isinstance(convention, Mapping | list | tuple):
        for label in (label for label, landmark in zip(given.labels, landmarks, strict=True) if landmark is None):
            raise unknown_name(label)  # a file has other points beside, but a name that was typed is meant
    used = np.flatnonzero([landmark is not None for landmark in landmarks])
    if not len(used) or len(used) > _MOST:
        labels = ", ".join((given.labels or ())[:12])
        raise ValueError(f"from 1 to {_MOST} keypoints must be known, not {len(used)}; give a convention for {labels}")
    rig = make_rig(model, tuple(landmark for landmark in landmarks if landmark is not None))
    targets, confidences = given.points[:, :, used], given.confidences[:, :, used]
    if views:
        targets = np.array([camera.rays(pixels) for camera, pixels in zip(views, targets, strict=True)])
    confidences = (confidences * (confidences >= _UNSURE) * np.isfinite(targets).all(axis=3)).swapaxes(0, 1)
    targets = np.where(confidences[..., None] > 0, targets.swapaxes(0, 1), 0)
    if len(views) > 1 and len(sighted := np.flatnonzero(confidences.any(axis=(0, 2)))) == 1:
        raise ValueError(f"only camera {sighted[0] + 1} has keypoints, so depth is unknown; give that camera alone")
    poses = np.array([camera.extrinsics for camera in views]) if views else None
    noise = np.hypot(NOISE, [landmark.spread for landmark in rig.landmarks])
    observed = Observed(targets, confidences, np.zeros(confidences.shape, bool), poses, noise)

    seen = np.flatnonzero(confidences.any(axis=(1, 2)))
    points, weights = observed[seen[:: 1 + len(seen) // 50]].triangulated()
    unit = unit or given.unit or _unit(rig, points, weights, poses)
    centre = unit * np.median(points[weights > 0], axis=0) if weights.any() else np.zeros(3)
    if poses is None:
        observed = replace(observed, targets=(unit * targets - centre) * (confidences[..., None] > 0))
    else:
        poses[..., 3] = unit * poses[..., 3] + poses[..., :3] @ centre
    return Evidence(given, views, used, rig, Sides.of(rig.landmarks), observed, centre, float(unit))


def _unit(rig: Rig, points: np.ndarray, weights: np.ndarray, cameras: np.ndarray | None) -> float:
    """The unit in which the distances that posing changes least, between `points` (T, K, 3), are a person's."""
    first, second = np.triu_indices(points.shape[1], 1)
    usual = np.linalg.norm(rig.examples[1][12:40, first] - rig.examples[1][12:40, second], axis=2)
    steady = (usual.mean(axis=0) > 0.15) & (usual.std(axis=0) < 0.15 * usual.mean(axis=0))
    seen = (weights[:, first] > 0) & (weights[:, second] > 0) & steady
    if not seen.any():  # one camera shows no size, but none stands 100 m from its world's origin
        return 0.001 if cameras is not None and np.abs(cameras[..., 3]).max() > 100 else 1.0
    sizes = np.linalg.norm(points[:, first] - points[:, second], axis=2) / (usual.mean(axis=0) + 1e-9)
    return _UNITS[np.abs(np.log(_UNITS * np.median(sizes[seen]) + 1e-30)).argmin()]
