"""The Motion type."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from avatar import skeleton
from avatar.motion.limits import MAX_FRAMES

_BLOCK = 2048


def blocks(frames: int) -> Iterator[slice]:
    """Cut a clip into runs of frames short enough that the arrays worked on stay in the processor's cache."""
    return (slice(start, min(start + _BLOCK, frames)) for start in range(0, frames, _BLOCK))


def _average_joints() -> np.ndarray:
    """The T-pose of a 1.7 m adult of ordinary proportions, standing on y = 0."""
    centre = {"pelvis": (0, 0.97, 0), "spine1": (0, 1.07, -0.02), "spine2": (0, 1.19, -0.01)}
    centre |= {"spine3": (0, 1.27, 0), "neck": (0, 1.46, -0.02), "head": (0, 1.56, 0.01)}
    left = {"hip": (0.085, 0.89, 0), "knee": (0.085, 0.48, 0), "ankle": (0.085, 0.07, 0), "foot": (0.085, 0.02, 0.13)}
    left |= {"collar": (0.05, 1.38, 0), "shoulder": (0.18, 1.4, -0.01), "elbow": (0.46, 1.4, -0.01)}
    left |= {"wrist": (0.71, 1.4, -0.01), "hand": (0.8, 1.4, -0.01)}
    joints = dict(centre)
    for name, (x, y, z) in left.items():
        joints |= {f"left_{name}": (x, y, z), f"right_{name}": (-x, y, z)}  # type: ignore[dict-item]
    array = np.array([joints[name] for name in skeleton.JOINT_NAMES], dtype=float)
    array.flags.writeable = False
    return array


AVERAGE_JOINTS = _average_joints()


@dataclass(frozen=True)
class Origin:
    """What the importer inferred about the file that a Motion came from."""

    format: str
    up: str  #: The file's up axis, such as "+Y".
    unit: float  #: Metres in one of the file's units.
    floor: float  #: The floor's height in the file, in metres.
    dropped_frames: int = 0  #: Leading calibration frames.
    joint_map: Mapping[str, str] = field(default_factory=dict)  #: The file's name for each of our joints that it has.
    notes: tuple[str, ...] = ()
    animation: str | None = None  #: Which of an FBX or glTF file's was read.


@dataclass(frozen=True, eq=False)
class Motion:
    """A clip on the 24-joint skeleton: Y up, metres, the floor at y = 0.

    poses: (T, 24, 3) axis-angle rotations, each relative to its parent. Zeros is the T-pose, facing +Z.
    translations: (T, 3) positions of the pelvis.
    fps: frames a second.
    rest_joints: (24, 3) the performer's own joints in the T-pose, with the soles on y = 0.
    source_frames: (T,) each frame's number in the source file, counted from 0; fractional after resampling.
    transform: (4, 4) from the source file's coordinates to ours.
    betas: the SMPL shape coefficients, if the file had any.
    origin: what the importer inferred, if the clip came from a file.
    """

    poses: np.ndarray
    translations: np.ndarray
    fps: float
    rest_joints: np.ndarray = field(default_factory=lambda: AVERAGE_JOINTS)
    source_frames: np.ndarray = field(default_factory=lambda: np.empty(0))
    transform: np.ndarray = field(default_factory=lambda: np.eye(4))
    betas: np.ndarray | None = None
    origin: Origin | None = None

    def __post_init__(self) -> None:
        frames = len(self.poses)
        if not frames:
            raise ValueError("a Motion needs at least one frame")
        _check_rate(self.fps)
        if not len(self.source_frames):
            object.__setattr__(self, "source_frames", np.arange(frames))
        shapes = {"poses": (frames, 24, 3), "translations": (frames, 3), "rest_joints": (24, 3)}
        for name, shape in {**shapes, "source_frames": (frames,), "transform": (4, 4)}.items():
            array = np.asarray(getattr(self, name), dtype=float)
            if array.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
            if not np.isfinite(array).all():
                raise ValueError(f"{name}[{np.argwhere(~np.isfinite(array))[0, 0]}] is not finite")
            object.__setattr__(self, name, array)

    def __len__(self) -> int:
        return len(self.poses)

    def __repr__(self) -> str:
        return f"Motion({len(self)} frames at {self.fps:g} fps)"

    @property
    def duration(self) -> float:
        """Seconds from the first frame to the last."""
        return (len(self) - 1) / self.fps

    def kinematics(self, frames: slice | np.ndarray = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """World positions (T, 24, 3) and rotations (T, 24, 3, 3) of the joints in the chosen frames."""
        return skeleton.forward_kinematics(self.rest_joints, self.poses[frames], self.translations[frames])

    def joints(self) -> np.ndarray:
        """World positions (T, 24, 3) of the joints."""
        positions = np.empty_like(self.poses)
        for block in blocks(len(self)):
            positions[block] = self.kinematics(block)[0]
        return positions

    def resample(self, fps: float) -> "Motion":
        """The same movement at another frame rate, from the same first frame, turning joints along the shorter arc."""
        _check_rate(fps)
        count = int(self.duration * fps + 1e-6) + 1
        if count > MAX_FRAMES:
            raise ValueError(f"{fps:g} fps would give {count:,} frames; the limit is {MAX_FRAMES:,}")
        return replace(self.interpolate(np.arange(count) * (self.fps / fps)), fps=fps)

    def interpolate(self, at: np.ndarray) -> "Motion":
        """The clip made of the fractional frames `at` (N,) of this one."""
        before = np.minimum((at + 1e-9).astype(int), len(self) - 1)
        after, share = np.minimum(before + 1, len(self) - 1), at - before
        poses = self.poses[before]
        between = np.flatnonzero(share > 1e-9)
        for block in blocks(len(between)):
            rows = between[block]
            poses[rows] = _blend_turns(poses[rows], self.poses[after[rows]], share[rows, None, None])
        translations = self.translations[before] * (1 - share[:, None]) + self.translations[after] * share[:, None]
        source_frames = np.interp(at, np.arange(len(self)), self.source_frames)
        return replace(self, poses=poses, translations=translations, source_frames=source_frames)

    def mirror(self) -> "Motion":
        """The clip reflected in the plane x = 0, so that left does what right did."""
        flip = np.array([-1.0, 1.0, 1.0])
        return replace(
            self,
            poses=skeleton.mirror_pose(self.poses),
            translations=self.translations * flip,
            rest_joints=self.rest_joints[skeleton.MIRROR, :] * flip,
            transform=np.diag([*flip, 1.0]) @ self.transform,
        )

    def trim(self, start: float = 0.0, end: float | None = None) -> "Motion":
        """The frames from `start` to `end` inclusive, both in seconds."""
        times = np.arange(len(self)) / self.fps
        kept = (times >= start - 1e-9) & (times <= (np.inf if end is None else end) + 1e-9)
        if not kept.any():
            until = "the end" if end is None else f"{end:g} s"
            raise ValueError(f"no frame lies between {start:g} s and {until}; the clip lasts {self.duration:.3g} s")
        return replace(
            self, poses=self.poses[kept], translations=self.translations[kept], source_frames=self.source_frames[kept]
        )


def _check_rate(fps: float) -> None:
    if not 0 < fps < np.inf:
        raise ValueError(f"the frame rate must be a positive number, not {fps}")


def _blend_turns(start: np.ndarray, end: np.ndarray, share: np.ndarray) -> np.ndarray:
    a, b = skeleton.axis_angle_to_quaternion(start), skeleton.axis_angle_to_quaternion(end)
    return skeleton.quaternion_to_axis_angle(slerp(a, b, share))


def slerp(a: np.ndarray, b: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The quaternions, not of unit length, a `share` (..., 1) of the shorter way from unit quaternions `a` to `b`."""
    cosine = np.vecdot(a, b)[..., None]
    turns = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    return a * (1 - share) * np.sinc((1 - share) * turns) + b * np.copysign(share, cosine) * np.sinc(share * turns)
