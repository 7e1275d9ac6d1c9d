"""Where a clip is in its file's world: the up axis, the unit, the floor, and where the movement starts."""

from collections.abc import Mapping

import numpy as np

from avatar.motion.clip import Motion
from avatar.skeleton import JOINT_NAMES, both, rotate, unit

#: For each up axis, the rotation from the file's coordinates to ours.
UP_AXES = {
    "+Y": np.eye(3),
    "+Z": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "+X": np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]),
    "-Y": np.diag([1.0, -1, -1]),
    "-Z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "-X": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
}
#: An average adult's thigh plus shin, in metres.
LEG_LENGTH = 0.82
# Metre, decimetre, centimetre, millimetre, inch, foot, and the CMU database's unit.
_UNITS = (1.0, 0.1, 0.01, 0.001, 0.0254, 0.3048, 0.0254 / 0.45)
_DIP = 0.06  # How far below the floor a hand may stay, rather than leave the feet above it.
_FLESH = {"pelvis": 0.09, "hip": 0.08, "spine": 0.08, "knee": 0.05, "ankle": 0.04, "foot": 0.02, "neck": 0.05}
_FLESH |= {"collar": 0.05, "head": 0.07, "shoulder": 0.05, "elbow": 0.04, "wrist": 0.03, "hand": 0.02}
#: How far the skin is from each joint, in metres.
JOINT_RADII = np.array([_FLESH[name.rpartition("_")[2].rstrip("123")] for name in JOINT_NAMES])


def up_axis(text: str) -> str:
    """The key of `UP_AXES` for a user's "z", "+Z" and the like."""
    if (name := text.upper().rjust(2, "+")) not in UP_AXES:
        raise ValueError(f"up must be one of {', '.join(UP_AXES)}, not {text!r}")
    return name


def find_unit(leg_length: float, stated: float | None) -> tuple[float, bool]:
    """Metres a unit, and whether that is a real unit. Where none gives human legs, they are made average."""
    if stated is not None and 0.4 < stated * leg_length < 1.2:
        return stated, True
    best = min(_UNITS, key=lambda metres: abs(np.log(metres * leg_length / LEG_LENGTH)))
    return (best, True) if 0.62 < best * leg_length < 1.08 else (LEG_LENGTH / leg_length, False)


def find_up(joints: Mapping[str, np.ndarray], soles: np.ndarray, expected: np.ndarray | None) -> str:
    """The up axis, given each joint's positions (n, 3) in metres and the upward normals (2, n, 3) of the soles.

    No one sign is enough: people lie down, floors are not always at zero, and exporters turn the zero pose over. So
    each axis is scored on all of them. `expected` is the up direction of the zero pose or of the format.
    """
    ankles, hips, shoulders = ((joints[f"left_{j}"] + joints[f"right_{j}"]) / 2 for j in ("ankle", "hip", "shoulder"))
    body, points = unit(shoulders - ankles), np.array(list(joints.values()))

    def score(name: str) -> float:
        axis = UP_AXES[name][1]
        lowest, cosine = (points @ axis).min(axis=0), body @ axis
        on_feet = np.exp(((soles @ axis).max(axis=0) - 1) / 0.05) * np.clip(1.5 * cosine, 0, 1)
        lying = _near(np.maximum(hips @ axis, shoulders @ axis) - lowest, 0, 0.28) * _near(hips @ axis, 0.15, 0.14)
        signs = 0.4 * cosine + on_feet * (0.6 + 1.2 * _near(lowest, 0.03, 0.07))
        signs += _near(lowest, 0.03, 0.13) * (0.6 + 1.2 * lying)
        usual = {"+Y": 0.3, "+Z": 0.15}.get(name, -0.3) + (0 if expected is None else 0.5 * max(expected @ axis, 0))
        return signs.mean() - 0.7 * min(lowest.std() / 0.3, 1.0) + usual

    return max(UP_AXES, key=score)


def _near(heights: np.ndarray, centre: float, width: float) -> np.ndarray:
    return np.exp(-(((heights - centre) / width) ** 4))


def sole_points(rest_joints: np.ndarray, positions: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """The heel and the ball of the left and the right sole, (T, 2, 2, 3), from a Motion's kinematics."""
    ankles, balls = both("ankle"), both("foot")
    rest = np.stack([rest_joints[ankles] - (0, 0, 0.04), rest_joints[balls]], axis=1) * (1, 0, 1)
    return positions[:, ankles, None] + rotate(rotations[:, ankles, None], rest - rest_joints[ankles, None])


def find_floor(motion: Motion) -> tuple[np.ndarray, float]:
    """The floor's unit normal and its height along it: where the body rests at its lowest, ignoring brief dips.

    Badly calibrated studios slope by about a degree, which over a walk lifts the feet by a hand's breadth.
    """
    positions, rotations = motion.kinematics(sample_frames(len(motion), 2000))
    soles = sole_points(motion.rest_joints, positions, rotations).reshape(-1, 4, 3)
    # Hands are captured badly, and often dip through the floor. Where the body is on its feet, only they count.
    points = np.concatenate([soles, (positions - JOINT_RADII[:, None] * (0, 1, 0))[:, :-2]], axis=1)
    frames, low = np.arange(len(points)), points[..., 1]
    sole, lowest = points[frames, low[:, :4].argmin(axis=1)], points[frames, low.argmin(axis=1)]
    on_feet = (sole[:, 1] < lowest[:, 1] + 0.1) & (positions[:, 0, 1] > sole[:, 1] + 0.3)
    if on_feet.mean() > 0.1 and sole[on_feet, 1].min() < lowest[:, 1].min() + 0.15:
        lowest = sole[on_feet]
    normal = _floor_normal(lowest)
    heights = lowest @ normal
    floor = np.median(heights[heights <= np.quantile(heights, 0.1) + 0.03])
    return normal, float(min(floor, np.quantile((positions @ normal).min(axis=1), 0.05) + _DIP))


def _floor_normal(lowest: np.ndarray) -> np.ndarray:
    """Straight up, unless a gentle slope fits the body's `lowest` points (n, 3) far better than a level floor."""
    ground, heights = (lowest - lowest.mean(axis=0))[:, ::2], lowest[:, 1]
    design, weights = np.column_stack([ground, np.ones(len(ground))]), np.ones(len(ground))
    for _ in range(20):  # Least absolute deviations, with no slope across a path that is too narrow to show one.
        weighted = design.T * weights / weights.sum()
        plane = np.linalg.solve(weighted @ design + np.diag([0.05, 0.05, 0]), weighted @ heights)
        misses = np.abs(heights - design @ plane)
        weights = 1 / np.maximum(misses, 0.003)
    better = misses.mean() < 0.6 * np.abs(heights - np.median(heights)).mean()
    sloping = better and np.ptp(ground @ plane[:2]) > 0.03 and np.hypot(*plane[:2]) < np.radians(2)
    return unit([-plane[0], 1, -plane[1]]) if sloping else np.array([0.0, 1, 0])


def sample_frames(frames: int, most: int) -> np.ndarray:
    """At most `most` frame numbers, spread evenly over a clip."""
    return np.linspace(0, frames - 1, min(frames, most)).round().astype(int)


def count_calibration_frames(joints: np.ndarray, fps: float) -> int:
    """How many leading frames of `joints` (n, J, 3), in leg lengths, are a pose that the movement jumps away from.

    A file that has been filtered spreads the jump over several frames, which are counted too.
    """
    steps = np.linalg.norm(np.diff(joints, axis=0), axis=-1).max(axis=1)
    # How far each frame is from where the next two say that it should be.
    surprises = np.linalg.norm(np.diff(joints, 2, axis=0), axis=-1).mean(axis=1)
    held = int(np.argmax(steps > 1e-6)) if len(steps) else 0
    if blended := _count_blended_frames(steps[held:], fps):
        return held + blended
    for last in reversed(range(held, min(held + 3, len(surprises) - 1))):
        usual = np.median(surprises[last + 1 : last + 6])
        if surprises[last] > max(0.02, 5 * usual) and steps[last] > 2 * steps[last + 1]:
            return last + 1
    return 0


def _count_blended_frames(steps: np.ndarray, fps: float) -> int:
    """The length of an opening rush that no body could make: a third of a leg in 0.1 s, and then a dead stop."""
    for end in range(3, min(int(0.1 * fps), len(steps) - 2) + 1):
        stopped = steps[end] < 0.25 * steps[:end].max() and steps[end + 1] > 0.7 * steps[end]
        if stopped and steps[:end].sum() > 0.33 and steps[:3].min() > max(3 * steps[end:].max(), 0.05):
            return end
    return 0
