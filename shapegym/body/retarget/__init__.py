"""A captured Motion as a reference trajectory for any body."""

from math import ceil

import numpy as np

from avatar.motion import Motion
from avatar.motion.inference.placement import LEG_LENGTH
from avatar.skeleton import matrix_to_quaternion
from shapegym.body.anatomy import CONTROL_HZ, LINKS
from shapegym.body.retarget.angles import copy_pose
from shapegym.body.retarget.feet import carry, level_soles, pin, plant
from shapegym.body.retarget.inverse_kinematics import Goals, solve_pose
from shapegym.body.retarget.kinematics import FEET, HANDS, Kinematics, Pose
from shapegym.body.retarget.performance import SUPPORTS, analyse
from shapegym.body.retarget.signals import blur, envelope, ramp
from shapegym.body.shape import BodyShape

__all__ = ["Retargeter", "retarget"]


def retarget(motion: Motion, shape: BodyShape, fps: float = CONTROL_HZ) -> np.ndarray:
    """`qpos` (T, 35) for the body `shape`, with as many frames as `motion.resample(fps)`.

    Hinges stay within their limits, planted feet stay still on the floor, and nothing goes below it. Distances scale
    with the legs; timing is kept. `Retargeter` puts one clip on many bodies faster.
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
        base = Kinematics(BodyShape())
        placed = base.place(self._copied)
        self._soles = level_soles(self._performance, placed.rotations[:, FEET])
        self._lean = (base.centre_of_mass(placed) - placed.origins[:, FEET].mean(axis=1))[:, :2] / base.leg

    @property
    def planted(self) -> np.ndarray:
        """(T, 2): whether the left and the right foot are at rest on the floor."""
        return self._performance.planted[:: self._every]

    def __call__(self, shape: BodyShape) -> np.ndarray:
        kinematics, performance = Kinematics(shape), self._performance
        fps = performance.fps
        pose = carry(kinematics, performance, self._copied)
        pose = solve_pose(kinematics, pose, self._goals(kinematics, pose), fps)
        # Planting a foot can put its knee into the floor, and the second round raises the pelvis for that.
        for _ in range(2 if performance.resting.any() else 1):
            pose = plant(kinematics, performance, _lift(kinematics, pose, ~kinematics.is_foot, 0.07 * fps), self._soles)
        supported = np.maximum(performance.resting.max(axis=1), performance.planted.max(axis=1))
        pose.position[:, 2] -= blur(supported * kinematics.heights(kinematics.place(pose)).min(axis=1), 0.05 * fps)
        pose = _lift(kinematics, pose, slice(None), 0.04 * fps)[:: self._every]
        quaternions = matrix_to_quaternion(pose.rotation)
        quaternions[1:] *= np.cumprod(np.where(np.vecdot(quaternions[1:], quaternions[:-1]) < 0, -1, 1))[:, None]
        return np.hstack([pose.position, quaternions, pose.angles - kinematics.crouch])

    def _goals(self, kinematics: Kinematics, pose: Pose) -> Goals:
        performance, placed, leg = self._performance, kinematics.place(pose), kinematics.leg
        # A hand that merely comes near the floor is free to miss it. It bears weight once the body leans on it.
        resting = performance.resting
        leaning = np.maximum(ramp(np.linalg.norm(self._lean, axis=1), 0.2, 0.3), resting[:, :2].max(axis=1))
        leaning = blur(leaning, 0.1 * performance.fps)
        own = kinematics.centre_of_mass(placed)[:, :2]
        off = placed.origins[:, FEET, :2].mean(axis=1) + self._lean * leg - own
        off *= ramp(np.linalg.norm(off, axis=1, keepdims=True), 0.01 * leg, 0.1 * leg)
        return Goals(
            ankles=pin(kinematics, performance, placed.origins[:, FEET], self._soles),
            soles=self._soles,
            hands=placed.origins[:, HANDS, :2],
            pressing=resting[:, [list(SUPPORTS).index(LINKS[hand]) for hand in HANDS]] * leaning[:, None],
            planted=blur(performance.planted, 0.04 * performance.fps),
            heights=performance.heights * [leg / LEG_LENGTH if "shin" in link else 1 for link in SUPPORTS],
            resting=resting * (0.1 + 0.9 * leaning[:, None]),
            centre_of_mass=own + off,
            balancing=1 - leaning * resting.max(axis=1),
            # A body on its feet keeps well clear, since touching the floor would count as a fall.
            margin=0.002 + 0.03 * (1 - resting.max(axis=1)),
        )


def _lift(kinematics: Kinematics, pose: Pose, solids: np.ndarray | slice, sigma: float) -> Pose:
    """Raise the body, smoothly, wherever one of `solids` is below the floor."""
    depth = np.maximum(-kinematics.heights(kinematics.place(pose))[:, solids].min(axis=1), 0)
    return Pose(pose.position + envelope(depth, sigma)[:, None] * (0, 0, 1), pose.rotation, pose.angles)
