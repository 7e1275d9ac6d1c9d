"""The term that puts landmarks where keypoints were observed: at points in space, or on cameras' rays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from avatar.fitting.solver.terms.term import Configuration, Residuals

_TAILS = 4.0  # the degrees of freedom of Student's t, under which a wrong keypoint loses its pull
_NEAREST = 0.2  # metres in front of a camera


@dataclass(frozen=True, eq=False)
class Observed:
    """K keypoints in each of B frames, from C cameras. Points in space count as one camera's.

    An error in a picture is measured in metres at the body's distance, so one noise serves every lens.
    """

    targets: np.ndarray  # (B, C, K, 3) in metres, or (B, C, K, 2): a ray's x / z and y / z in its camera's frame
    confidences: np.ndarray  # (B, C, K) from 0, for a keypoint that is missing, to 1
    swapped: np.ndarray  # (B, C, K) those that are taken from the other side's label
    cameras: np.ndarray | None  # (C, 3, 4) from the world's frame to each camera's
    noise: np.ndarray  # (K,) standard deviations in metres
    reach: float = 1.0  # how many times further than usual a keypoint may be before it is doubted

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, frames: Any) -> "Observed":
        rows = {name: getattr(self, name)[frames] for name in ("targets", "confidences", "swapped")}
        return replace(self, **rows)

    @property
    def monocular(self) -> bool:
        return self.cameras is not None and len(self.cameras) == 1

    def errors(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors (B, C, K, D) of landmarks at `points` (B, K or more, 3), and their gradients (B, C, K, D, 3)."""
        points = points[:, None, : self.targets.shape[2]]
        if self.cameras is None:
            return points - self.targets, np.broadcast_to(np.eye(3), (*self.targets.shape, 3))
        turns = self.cameras[..., :3]
        local = points @ turns.mT + self.cameras[:, None, :, 3]
        depths = np.maximum(local[..., 2:], _NEAREST)
        rays, distances = local[..., :2] / depths, depths.mean(axis=2, keepdims=True)
        # The distance only sets the scale. Its own gradient is left out, or it would draw the body to the camera.
        gradients = (turns[:, None, :2] - rays[..., None] * turns[:, None, 2:]) * (distances / depths)[..., None]
        return (rays - self.targets) * distances, gradients

    def distances(self, points: np.ndarray) -> np.ndarray:
        """(B, C, K) the lengths of the errors, or NaN for a keypoint that is missing."""
        return np.where(self.confidences > 0, np.linalg.norm(self.errors(points)[0], axis=3), np.nan)

    def loss(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energies (B, C, K) of `errors`, and their weights in least squares."""
        scales, squared = _TAILS * np.square(self.reach * self.noise), np.vecdot(errors, errors)
        shares = self.confidences * (_TAILS + errors.shape[3]) * self.reach**2 / 2
        return shares * np.log1p(squared / scales), 2 * shares / (scales + squared)

    def __call__(self, body: Configuration) -> Residuals:
        errors, gradients = self.errors(body.posed.points)
        (count, cameras, keypoints, size), (energies, weights) = errors.shape, self.loss(errors)
        index = np.tile(np.arange(keypoints).repeat(size), cameras)
        return Residuals(
            errors.reshape(count, -1),
            weights.reshape(count, -1).repeat(size, axis=1),
            np.broadcast_to(index, (count, len(index))),
            body.posed.points[:, index],
            gradients.reshape(count, -1, 3),
            energies.reshape(count, -1).repeat(size, axis=1) / size,
        )

    def triangulated(self) -> tuple[np.ndarray, np.ndarray]:
        """Points (B, K, 3) in space and their confidences (B, K), which are 0 where fewer than two rays cross."""
        if self.cameras is None:
            return self.targets[:, 0], self.confidences[:, 0]
        planes = self.cameras[:, None, :2] - self.targets[..., None] * self.cameras[:, None, 2:]
        moments = (planes.mT @ (planes * self.confidences[..., None, None])).sum(axis=1)
        points = -np.linalg.solve(moments[..., :3, :3] + 1e-9 * np.eye(3), moments[..., :3, 3:])[..., 0]
        return points, np.sort(self.confidences, axis=1)[:, -2:][:, 0] * (not self.monocular)
