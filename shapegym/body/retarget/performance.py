"""What a Motion does, in terms that suit any body: smoothed, Z up, and with its contacts with the floor found."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_closing, binary_opening, distance_transform_edt, grey_opening

from avatar.motion import Motion
from avatar.motion.clip import blocks
from avatar.motion.inference.placement import JOINT_RADII, LEG_LENGTH, sole_points
from avatar.skeleton import JOINT_INDEX, unit
from shapegym.body.anatomy import SIDES
from shapegym.body.physique import FROM_AVATAR
from shapegym.body.retarget.signals import blur, fill, ramp, smooth, velocity

_TURNED = ("pelvis", "spine3", "head", *(f"{side}_{joint}" for joint in ("shoulder", "hip", "ankle") for side in SIDES))
_SMOOTHING_SECONDS = 0.028
#: For each part that can bear weight: its joints, and the height up to which it is taken to rest on the floor.
SUPPORTS = {"pelvis": (("left_hip", "right_hip"), 0.1), "torso": (("spine3",), 0.12)} | {
    f"{side}_{link}": (tuple(f"{side}_{joint}" for joint in joints), slack)
    for side in SIDES
    for link, joints, slack in (
        ("hand", ("wrist", "hand"), 0.06),
        ("forearm", ("elbow",), 0.04),
        ("shin", ("knee",), 0.06),
    )
}


@dataclass(frozen=True)
class Performance:
    """Lengths are those of a performer with legs of `LEG_LENGTH`. An axis of size 2 is left, right."""

    fps: float
    positions: dict[str, np.ndarray]  #: (T, 3) by the avatar's joint names.
    rotations: dict[str, np.ndarray]  #: (T, 3, 3), relative to the T-pose.
    planted: np.ndarray  #: (T, 2) whether a foot is at rest on the floor.
    clearance: np.ndarray  #: (T, 2) the height of a foot's lowest point; 0 when planted.
    heights: np.ndarray  #: (T, len(SUPPORTS)) above the floor; 0 when resting on it.
    resting: np.ndarray  #: (T, len(SUPPORTS)) from 0 to 1, as a part settles on the floor.

    def centre(self, joint: str) -> np.ndarray:
        return (self.positions[f"left_{joint}"] + self.positions[f"right_{joint}"]) / 2

    def direction(self, start: str, end: str) -> np.ndarray:
        return unit(self.positions[end] - self.positions[start])


def analyse(motion: Motion, fps: float) -> Performance:
    """Resample `motion` to `fps` and find what touches the floor when."""
    points, turns = _sample(motion, fps)
    # No jump lasts this long, so a body that stays higher is on something, or has drifted. Here all is level floor.
    lowest = (points[..., 2] - np.pad(JOINT_RADII, (0, 4))).min(axis=1)
    ground = blur(grey_opening(lowest, 2 * round(0.6 * fps) + 1, mode="reflect"), 0.3 * fps)
    points[..., 2] -= np.maximum(ground, 0)[:, None]
    joints, soles = points[:, :24], points[:, 24:].reshape(-1, 2, 2, 3)
    above = joints[..., 2] - JOINT_RADII
    gaps = np.stack([above[:, [JOINT_INDEX[name] for name in names]].min(axis=1) for names, _ in SUPPORTS.values()], 1)
    slack = np.array([slack for _, slack in SUPPORTS.values()])
    resting = blur(ramp(gaps, slack + 0.1, slack), 0.07 * fps)
    lying = resting[:, :2].max(axis=1, keepdims=True)
    planted, clearance = _foot_contacts(soles, joints[:, 0], lying, fps)
    positions = {name: joints[:, index] for name, index in JOINT_INDEX.items()}
    rotations = {name: turns[:, index] for index, name in enumerate(_TURNED)}
    return Performance(fps, positions, rotations, planted, clearance, np.maximum(gaps - slack, 0), resting)


def _sample(motion: Motion, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """Joints then sole points (T, 28, 3) and rotations (T, 9, 3, 3), filtered before frames are left out."""
    every = int(np.clip(round(motion.fps / fps), 1, 4))
    dense = motion.resample(fps * every)
    bones = np.linalg.norm(motion.rest_joints[[4, 5, 7, 8]] - motion.rest_joints[[1, 2, 4, 5]], axis=1)
    sigma, turned = _SMOOTHING_SECONDS * dense.fps, [JOINT_INDEX[name] for name in _TURNED]
    margin, parts = int(3 * sigma + 1), []
    for block in blocks(len(dense)):
        start = max(block.start - margin, 0)
        positions, rotations = dense.kinematics(slice(start, block.stop + margin))
        soles = sole_points(dense.rest_joints, positions, rotations).reshape(-1, 4, 3)
        points = np.concatenate([positions, soles], axis=1) * (2 * LEG_LENGTH / bones.sum())
        rows = np.concatenate([points, rotations[:, turned][:, :, FROM_AVATAR].reshape(len(points), -1, 3)], axis=1)
        first = block.start + -block.start % every
        parts.append(smooth(rows[..., FROM_AVATAR], sigma)[first - start : block.stop - start : every].copy())
    rows = np.concatenate(parts)
    x, y, _ = np.moveaxis(rows[:, 28:].reshape(len(rows), -1, 3, 3), -1, 0)
    x, z = unit(x), unit(np.cross(x, y))
    return rows[:, :28], np.stack([x, np.cross(z, x), z], axis=-1)


def _foot_contacts(soles: np.ndarray, pelvis: np.ndarray, lying: np.ndarray, fps: float) -> tuple[np.ndarray, ...]:
    """Whether each foot is planted, and its clearance, from its heel and ball (T, 2, 2, 3)."""
    lowest = soles[..., 2].min(axis=2)
    speeds = np.linalg.norm(velocity(soles, fps), axis=-1)
    speed = np.where(soles[..., 2] < lowest[..., None] + 0.04, speeds, np.inf).min(axis=2)
    pace = blur(np.linalg.norm(velocity(pelvis, fps)[:, :2], axis=1, keepdims=True), 0.2 * fps)
    low = (lowest < 0.1 + 0.08 * lying) & (lowest < lowest[:, ::-1] + 0.06 + 0.1 * lying)
    planted = low & (speed < 0.22 + 0.25 * pace)
    pad = round(0.1 * fps)
    padded = np.pad(planted, [(pad, pad), (0, 0)], mode="edge")
    closed = binary_closing(padded, np.ones((pad, 1)))
    planted = binary_opening(closed, np.ones((max(round(0.06 * fps), 1), 1)))[pad:-pad]
    clearance = np.empty_like(lowest)
    for side in range(2):
        # Captured floors wander by centimetres, so each step is measured from where it lifts and where it lands.
        rise = np.maximum(lowest[:, side] - fill(lowest[:, side], planted[:, side]), 0)
        away = distance_transform_edt(~planted[:, side]) / fps if planted[:, side].any() else np.ones(len(rise))
        # A foot that travels must clear the floor, or a simulated body that follows it trips.
        least = 0.025 * ramp(blur(speed[:, side], 0.05 * fps), 0.2, 0.8) * (1 - lying[:, 0])
        clearance[:, side] = blur(np.maximum(rise, least), 0.03 * fps) * ramp(away, 0, 0.1)
    return planted, clearance
