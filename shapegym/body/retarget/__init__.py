"""A captured Motion as a reference trajectory for any body."""

from math import ceil

import numpy as np

from avatar.motion import Motion
from avatar.motion.placement import LEG_LENGTH
from avatar.skeleton import matrix_to_quaternion
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.retarget.angles import copy_pose
from shapegym.body.retarget.feet import carry, footholds, plant
from shapegym.body.retarget.performance import analyse
from shapegym.body.retarget.puppet import FEET, Pose, Puppet
from shapegym.body.retarget.settle import Goals, settle
from shapegym.body.retarget.signals import blur, envelope
from shapegym.body.shape import BodyShape

__all__ = ["Retargeter", "retarget"]


def retarget(motion: Motion, shape: BodyShape, fps: float = CONTROL_HZ) -> np.ndarray:
    """`qpos` (T, 35) for the body `shape`, with as many frames as `motion.resample(fps)`.

    Hinges stay within their limits, planted feet stay still on the floor, and nothing goes below it. Distances scale
    with the legs; timing is kept. To put one clip on many bodies, `Retargeter` shares the work that they have in common.
    """
    return Retargeter(motion, fps)(shape)


class Retargeter:
    """One clip, ready for any body: `Retargeter(motion, fps)(shape)` is `retarget(motion, shape, fps)`."""

    def __init__(self, motion: Motion, fps: float = CONTROL_HZ) -> None:
        if not 0 < fps < np.inf:
            raise ValueError(f"fps must be a positive number, not {fps}")
        self._every = ceil(CONTROL_HZ / fps)  # Contacts cannot be told apart at a lower rate.
        self._performance = analyse(motion, fps * self._every)
        self._copied = copy_pose(self._performance)
        # The base body stands in for the performer, to tell where the weight was over the feet.
        base = Puppet(BodyShape())
        placed = base.place(self._copied)
        self._lean = (base.centre_of_mass(placed) - placed.origins[:, FEET].mean(axis=1))[:, :2] / (
            base.thigh + base.shin
        )

    @property
    def planted(self) -> np.ndarray:
        """(T, 2): whether the left and the right foot are at rest on the floor."""
        return self._performance.planted[:: self._every]

    def __call__(self, shape: BodyShape) -> np.ndarray:
        puppet, performance = Puppet(shape), self._performance
        fps, leg = performance.fps, puppet.thigh + puppet.shin
        clearance = performance.clearance * leg / LEG_LENGTH
        pose = carry(puppet, performance, self._copied)
        placed = puppet.place(pose)
        ankles = footholds(puppet, performance, placed, clearance)
        goals = Goals(
            ankles,
            blur(performance.planted, 0.04 * fps),
            performance.heights,
            performance.resting,
            placed.origins[:, FEET, :2].mean(axis=1) + self._lean * leg,
            1 - performance.resting.max(axis=1),
        )
        pose = settle(puppet, pose, goals, fps)
        pose = plant(puppet, performance, _lift(puppet, pose, ~puppet.is_foot, 0.1 * fps), clearance)
        pose = _lift(puppet, pose, slice(None), 0.05 * fps)[:: self._every]
        quaternions = matrix_to_quaternion(pose.rotation)
        quaternions[1:] *= np.cumprod(np.where(np.vecdot(quaternions[1:], quaternions[:-1]) < 0, -1, 1))[:, None]
        return np.hstack([pose.position, quaternions, pose.angles])


def _lift(puppet: Puppet, pose: Pose, solids: np.ndarray | slice, sigma: float) -> Pose:
    """Raise the body, smoothly, wherever one of `solids` is below the floor."""
    depth = np.maximum(-puppet.heights(puppet.place(pose))[:, solids].min(axis=1), 0)
    return Pose(pose.position + envelope(depth, sigma)[:, None] * (0, 0, 1), pose.rotation, pose.angles)
