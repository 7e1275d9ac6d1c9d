"""The T-pose of a file's skeleton, whatever its zero pose looks like.

Each of our joints gets a *frame*: the matrix whose columns are the T-pose's left, up and forward directions, written in
the coordinates of the file's node. The node's world rotation times that frame is the joint's world rotation.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from avatar.motion.inference.limbs import LIMB_JOINTS, SIDES
from avatar.skeleton import axis_angle_to_matrix, rotate, rotation_between, unit

X, Y, _ = np.eye(3)
SPINE = ("pelvis", "spine1", "spine2", "spine3", "neck", "head")
# How steeply the line from the ankle to the ball of a flat foot usually falls.
_TOE_SLOPE = np.radians(23)
# A part of the trunk that leans less than this from the whole shows posture, not a fault of the skeleton.
_POSTURE = np.radians(4)


@dataclass(frozen=True)
class Samples:
    """World positions (n, 3) and rotations (n, 3, 3) of the file's nodes in some frames, by our joints' names."""

    positions: Mapping[str, np.ndarray]
    rotations: Mapping[str, np.ndarray]

    def bone(self, start: str, end: str) -> np.ndarray:
        return self.positions[end] - self.positions[start]

    def centre(self, joint: str) -> np.ndarray:
        return (self.positions[f"left_{joint}"] + self.positions[f"right_{joint}"]) / 2

    def local(self, joint: str, vectors: np.ndarray) -> np.ndarray:
        """The mean of world `vectors` (n, 3) in the coordinates of the joint's node."""
        return rotate(self.rotations[joint].mT, vectors).mean(axis=0)

    def length(self, start: str, end: str) -> float:
        return float(np.linalg.norm(self.bone(start, end), axis=-1).mean())

    def leg_length(self) -> float:
        return sum(self.length(f"{side}_knee", f"{side}_{end}") for side in SIDES for end in ("hip", "ankle")) / 2


def frame_from(axis: int, direction: np.ndarray, other_axis: int, other_direction: np.ndarray) -> np.ndarray:
    """The rotation whose column `axis` is `direction`, with column `other_axis` as near `other_direction` as can be."""
    frame = np.empty((3, 3))
    frame[:, axis] = first = unit(direction)
    second = other_direction - first * (first @ other_direction)
    frame[:, other_axis] = unit(second if second @ second > 1e-12 else np.cross(first, np.eye(3)[abs(first).argmin()]))
    third = 3 - axis - other_axis
    frame[:, third] = np.cross(frame[:, (third + 1) % 3], frame[:, (third + 2) % 3])
    return frame


def _snap(direction: np.ndarray, degrees: float) -> np.ndarray:
    """The coordinate axis within `degrees` of a direction, or else the direction itself."""
    direction = unit(direction)
    nearest = np.abs(direction).argmax()
    close = abs(direction[nearest]) > np.cos(np.radians(degrees))
    return np.eye(3)[nearest] * np.sign(direction[nearest]) if close else direction


def upright_frame(zero: Samples) -> np.ndarray:
    """Which way the body faces in the file's zero pose, supposing that it stands."""
    up = _snap((zero.centre("shoulder") - zero.centre("ankle"))[0], 15)
    return frame_from(1, up, 0, _snap(zero.bone("right_hip", "left_hip")[0], 10))


def standing_frame(zero: Samples) -> np.ndarray | None:
    """The `upright_frame`, or None if the zero pose is not a standing human."""
    frame = upright_frame(zero)
    checks = [
        ((zero.centre("shoulder") - zero.centre("hip"))[0], Y),
        (zero.bone("right_shoulder", "left_shoulder")[0], X),
    ]
    checks += [
        (zero.bone(f"{s}_{a}", f"{s}_{b}")[0], Y) for s in SIDES for a, b in (("knee", "hip"), ("ankle", "knee"))
    ]
    arms = [unit(zero.bone(f"{side}_shoulder", f"{side}_elbow")[0]) @ frame for side in SIDES]
    upright = all(unit(vector) @ frame @ axis > 0.8 for vector, axis in checks)
    return frame if upright and arms[0] @ (arms[1] * (-1, 1, 1)) > 0.9 and arms[0][1] < 0.7 else None


def limb_directions(pose: Samples) -> np.ndarray:
    """(2, 4, 3) along the thigh, shin, upper arm and forearm of each side, in a single pose."""
    bones = [bone for limb in LIMB_JOINTS.values() for bone in pairwise(limb)]
    return unit([[pose.bone(f"{side}_{a}", f"{side}_{b}")[0] for a, b in bones] for side in SIDES])


def at_rest(pose: Samples) -> bool:
    """Whether a single pose is a T-pose or an A-pose: standing, with straight legs, and the same on both sides."""
    if (frame := standing_frame(pose)) is None:
        return False
    left, right = limb_directions(pose) @ frame
    return bool(np.vecdot(left, right * (-1, 1, 1)).min() > 0.99 and left[0] @ left[1] > 0.95)


def find_frames(samples: Samples, standing: np.ndarray | None) -> dict[str, np.ndarray]:
    """The frame of each joint in `samples`. `standing` is the result of `standing_frame`.

    Where the zero pose stands, the trunk keeps it and only the limbs are straightened. In other files each bone has
    axes of its own, and a joint's mean pose in the clip says which of them is which.
    """
    frames: dict[str, np.ndarray] = {}

    def inherited(joint: str, parent: str) -> np.ndarray:
        """The frame in which the joint is at rest relative to its parent, on average. Not exactly a rotation."""
        if standing is not None:
            return frames[parent]
        return (samples.rotations[joint].mT @ samples.rotations[parent]).mean(axis=0) @ frames[parent]

    def along(joint: str, child: str, axis: int, sign: float, guess: np.ndarray) -> np.ndarray:
        """`guess`, swung so that its `axis` times `sign` runs along the bone."""
        direction = sign * samples.local(joint, samples.bone(joint, child))
        swung = rotation_between(guess[:, axis], direction) @ guess
        return frame_from(axis, direction, 2, swung[:, 2] if standing is not None else _snap(swung[:, 2], 30))

    left = samples.local("pelvis", samples.bone("right_hip", "left_hip"))
    up = samples.local("pelvis", samples.centre("shoulder") - samples.centre("hip"))
    frames["pelvis"] = frame_from(0, _snap(left, 10), 1, _snap(up, 40)) if standing is None else standing
    spine = [joint for joint in (*SPINE, "crown") if joint in samples.rotations]
    chest = [joint for joint in spine if joint in SPINE[:4]][-1]
    for parent, joint, child in zip(spine, spine[1:], [*spine[2:], None], strict=False):
        frames[joint] = guess = inherited(joint, parent)
        if standing is None:
            bone = samples.local(joint, samples.bone(joint, child)) if child else np.zeros(3)
            up = _snap(bone if bone.any() else guess[:, 1], 45)
            frames[joint] = frame_from(1, up, 0, _snap(rotation_between(guess[:, 1], up) @ guess[:, 0], 30))

    for side, outwards in zip(SIDES, (1, -1), strict=True):
        collar, parent = f"{side}_collar", chest
        if collar in samples.rotations:
            guess, parent = inherited(collar, chest), collar
            frames[collar] = guess if standing is not None else along(collar, f"{side}_shoulder", 0, outwards, guess)
        for kind, above, axis, sign, end in (("leg", "pelvis", 1, -1, "foot"), ("arm", parent, 0, outwards, "hand")):
            upper, middle, last, tip = (f"{side}_{joint}" for joint in (*LIMB_JOINTS[kind], end))
            frames[upper] = along(upper, middle, axis, sign, inherited(upper, above))
            if standing is None:
                frames[upper] = _face_hinge(samples, (upper, middle, last), frames[upper], axis, -sign, 180)
            frames[middle] = along(middle, last, axis, sign, inherited(middle, upper))
            guess = inherited(last, middle)
            if kind == "leg":
                frames[last] = _foot_frame(samples, last, tip, guess, standing)
            elif tip in samples.positions:
                frames[last] = along(last, tip, axis, sign, guess)
            else:
                frames[last] = frame_from(0, guess[:, 0], 2, guess[:, 2])
            if standing is not None:
                twisted = _face_hinge(samples, (upper, middle, last), frames[upper], axis, -sign, 50)
                frames[upper], frames[middle] = twisted, frames[middle] @ frames[upper].T @ twisted
    return frames | _straighten_trunk(samples, frames, chest, standing is None)


def _straighten_trunk(
    samples: Samples, frames: Mapping[str, np.ndarray], chest: str, own_axes: bool
) -> dict[str, np.ndarray]:
    """Frames in which a body held straight has a straight back. Marker placement tilts some pelvises by 25 degrees."""
    trunk = unit(samples.centre("shoulder") - samples.centre("hip"))
    straight = np.vecdot(trunk, unit(samples.centre("hip") - samples.centre("knee"))) > 0.95
    straight &= np.vecdot(trunk, unit(samples.centre("hip") - samples.centre("ankle"))) > 0.97
    # Bones with axes of their own follow the spine's curves, so there even a small lean is no posture.
    allowed = 0.0 if own_axes else _POSTURE
    corrected: dict[str, np.ndarray] = {}
    for joint in SPINE[: 5 if own_axes else 4] if straight.mean() > 0.02 else ():
        if joint in frames:
            _, up, forward = (rotate(samples.rotations[joint].mT, trunk)[straight] @ frames[joint]).T
            pitch = np.median(np.arctan2(forward, up))
            tilt = axis_angle_to_matrix(X * (pitch - np.clip(pitch, -allowed, allowed)))
            carried = [f"{side}_collar" for side in SIDES if joint == chest and f"{side}_collar" in frames]
            corrected |= {name: frames[name] @ tilt for name in (joint, *carried)}
    return corrected


def _face_hinge(
    samples: Samples, limb: tuple[str, str, str], frame: np.ndarray, axis: int, sign: float, limit: float
) -> np.ndarray:
    """Twist a limb's frame, by at most `limit` degrees, so that knees bend backwards and elbows forwards."""
    upper, lower = unit(samples.bone(*limb[:2])), unit(samples.bone(*limb[1:]))
    # A nearly straight limb shows its sideways angle, not its hinge.
    weights = np.clip(0.9 - np.vecdot(upper, lower), 0, 0.5)[:, None]
    if weights.sum() < 1e-3:
        return frame
    hinge = unit(samples.local(limb[0], np.cross(upper, lower) * weights)) * sign
    if hinge @ frame[:, 1 - axis] < np.cos(np.radians(limit)):
        return frame
    trust = min(weights.max() / 0.1, 1.0)
    return frame_from(axis, frame[:, axis], 1 - axis, trust * hinge + (1 - trust) * frame[:, 1 - axis])


def _foot_frame(samples: Samples, ankle: str, toe: str, shin: np.ndarray, standing: np.ndarray | None) -> np.ndarray:
    """A first guess at the sole, from the skeleton alone. `level_feet` corrects it wherever the foot stands."""
    ahead = unit(samples.local(ankle, samples.bone(ankle, toe))) if toe in samples.positions else np.zeros(3)
    if standing is not None:
        # Splayed legs roll the feet with them, but a shin that leans forwards leaves the sole level.
        up = unit(shin[:, 1] - standing[:, 2] * (standing[:, 2] @ shin[:, 1]))
        return frame_from(1, up, 2, ahead if ahead @ shin[:, 2] > 0.4 else shin[:, 2])
    if abs(ahead @ shin[:, 2]) < 0.2:
        return frame_from(0, shin[:, 0], 1, shin[:, 1])
    sloping = frame_from(2, ahead, 0, _snap(shin[:, 0], 30))
    return frame_from(2, sloping @ (0, np.sin(_TOE_SLOPE), np.cos(_TOE_SLOPE)), 0, sloping[:, 0])


def level_feet(
    samples: Samples, speeds: Mapping[str, np.ndarray], frames: Mapping[str, np.ndarray], up: np.ndarray
) -> dict[str, np.ndarray]:
    """Frames for ankles and toes in which a standing foot is flat. `speeds` (n,) are in leg lengths a second."""
    levelled, leg = {}, samples.leg_length()
    for side in SIDES:
        knee, ankle, toe = (f"{side}_{joint}" for joint in ("knee", "ankle", "foot"))
        frame = frames[ankle]
        normals = rotate(samples.rotations[ankle].mT, up)
        height = samples.positions[ankle] @ up
        planted = (normals @ frame[:, 1] > np.cos(np.radians(35))) & (unit(samples.bone(ankle, knee)) @ up > 0.75)
        planted &= height < np.minimum(*(samples.positions[f"{other}_ankle"] @ up for other in SIDES)) + 0.04 * leg
        if planted.any():
            planted &= speeds[ankle] < np.clip(2 * speeds[ankle][planted].min(), 0.15, 0.6)
        # Heels rise and toes lift, so flat is the commonest angle among those near what the skeleton suggests.
        pitch, roll = -normals @ frame[:, 2], normals @ frame[:, 0]
        ahead = unit(samples.local(ankle, samples.bone(ankle, toe))) @ frame if toe in samples.positions else -Y
        likely = (_TOE_SLOPE - np.arctan2(-ahead[1], ahead[2])) / 2 if ahead[2] > 0.7 else 0.0
        planted &= (np.abs(pitch - likely) < np.radians(14)) & (np.abs(roll) < np.radians(20))
        if planted.any():
            near = np.exp(-(((pitch[planted, None] - pitch[planted]) / 0.06) ** 2)).sum(axis=1)
            flat = pitch[planted][np.argmax(near * np.exp(-(((pitch[planted] - likely) / 0.2) ** 2)))]
            planted &= np.abs(pitch - flat) < 0.05
            frame = frame_from(1, np.median(normals[planted], axis=0), 2, frame[:, 2])
        levelled[ankle] = frame
        if toe in samples.rotations:
            relative = samples.rotations[toe].mT @ samples.rotations[ankle]
            resting = relative[planted if planted.any() else slice(None)].mean(axis=0) @ frame
            levelled[toe] = frame_from(1, resting[:, 1], 2, resting[:, 2])
    return levelled
