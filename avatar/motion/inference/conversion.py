"""From a file's own skeleton to a Motion on ours."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from avatar import skeleton
from avatar.motion.capture import Capture
from avatar.motion.clip import AVERAGE_JOINTS, Motion, Origin, blocks
from avatar.motion.inference import placement
from avatar.motion.inference.anatomy import identify
from avatar.motion.inference.limbs import SIDES
from avatar.motion.inference.proportions import check_t_pose
from avatar.motion.inference.rest_pose import SPINE, Samples, at_rest, find_frames, level_feet, standing_frame
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES, PARENTS, rotate

_SAMPLES = 400


def convert(capture: Capture, joint_map: Mapping[str, str] | None, up: str | None, unit: float | None) -> Motion:
    """Infer whatever of joints, up axis and unit is not given, and move the clip onto our skeleton and floor."""
    values, notes = capture.values, []
    anatomy = identify(
        capture.nodes, capture.kinematics(values[placement.sample_frames(len(values), 40)])[0], joint_map
    )
    if (roots := sum(node.parent < 0 for node in capture.nodes)) > 1:
        notes.append(f"The file has {roots} skeletons and one was read; a joint map of all limbs can choose another.")
    if anatomy.left_handed:
        capture = replace(capture, reflected=True)
        notes.append("The file's left and right are a mirror image of a body's, so its X axis was reversed.")

    def sample(rows: np.ndarray) -> Samples:
        positions, rotations = capture.kinematics(rows, anatomy.nodes.values())
        return Samples(*(dict(zip(anatomy.nodes, array, strict=True)) for array in (positions, rotations)))

    held = int(np.argmax((values[:2000] != values[0]).any(axis=1)))
    opening = sample(values[: held + 10])
    dropped = placement.count_calibration_frames(
        np.stack(list(opening.positions.values()), axis=1) / opening.leg_length(), capture.fps
    )
    if capture.authored and not at_rest(sample(values[:1])):
        dropped = 0
    values = values[dropped:]
    rows = placement.sample_frames(len(values), _SAMPLES)
    samples = sample(values[rows])
    leg = samples.leg_length()
    standing = standing_frame(sample(np.zeros_like(values[:1])))
    if standing is None:
        notes.append("The zero pose is not a standing one, so the T-pose was inferred from the movement.")
    if unit is None:
        unit, known = placement.find_unit(leg, capture.unit)
        if not known and capture.authored and capture.unit:  # a clip that was imported unscaled, and exported again
            factor, known = placement.find_unit(leg * capture.unit, None)
            unit = factor * capture.unit
        if not known:
            notes.append("No common unit gives the body a human size, so it was scaled to an average adult's legs.")
    frames = find_frames(samples, standing)
    soles = np.array([samples.rotations[f"{side}_ankle"] @ frames[f"{side}_ankle"][:, 1] for side in SIDES])
    joints = {name: positions * unit for name, positions in samples.positions.items()}
    flip = np.diag([-1.0 if capture.reflected else 1.0, 1, 1])
    up = up or capture.up
    turn = placement.UP_AXES[up or placement.find_up(joints, soles, None if standing is None else standing[:, 1])]
    if up and turn[1, 0] and capture.reflected:
        turn = turn * [[1], [-1], [-1]]
    if standing is not None and np.allclose(standing, standing.round()) and standing[:, 1] @ turn[1] > 0.5:
        turn = standing.T  # What the file calls forwards becomes +Z.

    gap = max(round(capture.fps / 30), 1)
    earlier, later = (sample(values[np.clip(rows + step, 0, len(values) - 1)]).positions for step in (-gap, gap))
    speeds = {
        name: np.linalg.norm(later[name] - earlier[name], axis=1) * capture.fps / (2 * gap * leg) for name in later
    }
    frames |= level_feet(samples, speeds, frames, turn[1])
    rig = _Rig(samples, frames)
    check_t_pose(rig.rest)

    poses, translations = np.empty((len(values), 24, 3)), np.empty((len(values), 3))
    for block in blocks(len(values)):
        pelvis, rotations = rig.pose(sample(values[block]))
        poses[block], translations[block] = skeleton.local_pose(rotations), pelvis @ turn.T * unit
        poses[block, 0] = skeleton.matrix_to_axis_angle(turn @ rotations[:, 0])
    rest = _stand(rig.rest * unit)
    motion = Motion(poses, translations, capture.fps, rest, np.arange(len(values)) + dropped)
    up = next(name for name, axes in placement.UP_AXES.items() if axes[1] @ flip @ turn[1] > 0.5)
    names = {name: capture.nodes[anatomy.nodes[name]].name for name in JOINT_NAMES if name in anatomy.nodes}
    origin = Origin(capture.format, up, unit, 0.0, dropped, {k: v for k, v in names.items() if v}, tuple(notes))
    if capture.frame_numbers is not None:
        motion, origin = _fill_gaps(motion, origin, capture.frame_numbers[dropped:])
    return put_on_floor(motion, turn @ flip * unit, origin)


def _fill_gaps(motion: Motion, origin: Origin, numbers: np.ndarray) -> tuple[Motion, Origin]:
    """The clip with a frame for every number from its first to its last, where it has those of `numbers` (T,)."""
    every = np.arange(numbers[0], numbers[-1] + 1)
    if len(every) == len(motion):
        return motion, origin
    filled = replace(motion, source_frames=numbers).interpolate(np.interp(every, numbers, np.arange(len(motion))))
    note = f"The frame numbers skip {len(every) - len(motion):,} frames, which were interpolated."
    return filled, replace(origin, notes=(*origin.notes, note))


def put_on_floor(motion: Motion, linear: np.ndarray, origin: Origin) -> Motion:
    """Lower a clip onto its floor, and record that with the `linear` (3, 3) map that it has already been through."""
    normal, floor = placement.find_floor(motion)
    level, transform = skeleton.rotation_between(normal, (0, 1, 0)), np.eye(4)
    transform[:3, :3], transform[1, 3] = level @ linear, -floor
    if normal[1] < 1:
        motion.poses[:, 0] = skeleton.matrix_to_axis_angle(level @ skeleton.axis_angle_to_matrix(motion.poses[:, 0]))
        note = f"The floor sloped by {np.degrees(np.arccos(normal[1])):.1f} degrees and was levelled."
        origin = replace(origin, notes=(*origin.notes, note))
    translations = motion.translations @ level.T - (0, floor, 0)
    return replace(motion, translations=translations, transform=transform, origin=replace(origin, floor=floor))


class _Rig:
    """Our 24 joints fitted to a file's skeleton. A joint that the file lacks is carried rigidly by its parent."""

    def __init__(self, samples: Samples, frames: Mapping[str, np.ndarray]) -> None:
        self.frames, self.size = frames, samples.leg_length() / placement.LEG_LENGTH
        rotations = self._rotations(samples)
        positions = self._positions(samples, rotations)
        self.rest = np.zeros((24, 3))
        #: Bones that span several of the file's, and so change direction within their joint's frame.
        self.aimed: list[tuple[int, int]] = []
        for joint, parent in enumerate(PARENTS[1:], start=1):
            bones = rotate(rotations[:, parent].mT, positions[:, joint] - positions[:, parent])
            bone = skeleton.unit(bones.mean(axis=0)) * np.linalg.norm(bones, axis=1).mean()
            self.rest[joint] = self.rest[parent] + bone
            if PARENTS.count(parent) == 1 and 1e-4 * self.size < bones.std(axis=0).max() < 0.5 * np.linalg.norm(bone):
                self.aimed += [(parent, joint)] if joint not in (10, 11, 22, 23) else []

    def pose(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """The pelvis's position (n, 3) and the joints' rotations (n, 24, 3, 3), in the file's world."""
        rotations = self._rotations(samples)
        positions = self._positions(samples, rotations)
        for joint, child in self.aimed:
            bone = rotate(rotations[:, joint], self.rest[child] - self.rest[joint])
            swing = skeleton.rotation_between(bone, positions[:, child] - positions[:, joint])
            rotations[:, joint] = swing @ rotations[:, joint]
        return positions[:, 0], rotations

    def _rotations(self, samples: Samples) -> np.ndarray:
        rotations = np.empty((len(samples.positions["pelvis"]), 24, 3, 3))
        for joint, name in enumerate(JOINT_NAMES):
            if name in self.frames:
                rotations[:, joint] = (samples.rotations[name].reshape(-1, 3) @ self.frames[name]).reshape(-1, 3, 3)
            else:
                rotations[:, joint] = rotations[:, PARENTS[joint]]
        return rotations

    def _positions(self, samples: Samples, rotations: np.ndarray) -> np.ndarray:
        # Files put their root anywhere from between the hips to the small of the back. Ours is always in one place.
        rise = (AVERAGE_JOINTS[0, 1] - AVERAGE_JOINTS[1, 1]) * self.size
        known = {**samples.positions, "pelvis": samples.centre("hip") + rotations[:, 0, :, 1] * rise}
        positions = np.empty((len(rotations), 24, 3))
        for joint, (name, parent) in enumerate(zip(JOINT_NAMES, PARENTS, strict=True)):
            later = SPINE[SPINE.index(name) :] if name in SPINE else (name.replace("collar", "shoulder"),)
            if name in known:
                positions[:, joint] = known[name]
            elif beyond := next((other for other in later if other in known), None):
                near, far = np.linalg.norm(
                    AVERAGE_JOINTS[[joint, JOINT_INDEX[beyond]]] - AVERAGE_JOINTS[parent], axis=1
                )
                positions[:, joint] = positions[:, parent] + (known[beyond] - positions[:, parent]) * near / far
            else:
                bone = (AVERAGE_JOINTS[joint] - AVERAGE_JOINTS[parent]) * self.size
                positions[:, joint] = positions[:, parent] + rotate(rotations[:, parent], bone)
        return positions


def _stand(rest: np.ndarray) -> np.ndarray:
    """Raise T-pose joints, in metres, until the soles are on y = 0."""
    soles = [
        min(rest[JOINT_INDEX[f"{side}_foot"], 1] - 0.02, rest[JOINT_INDEX[f"{side}_ankle"], 1] - 0.05) for side in SIDES
    ]
    return rest - (0, np.mean(soles), 0)
