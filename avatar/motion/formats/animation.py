"""One animation of a scene's tree of nodes, as glTF and FBX files hold it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from avatar import skeleton
from avatar.motion.formats.keyframes import WIDTHS, Channel, frame_times
from avatar.motion.limits import MAX_DEPTH, MAX_JOINT_FRAMES, MAX_JOINTS


@dataclass(frozen=True, eq=False)
class Animation:
    """Nodes go by their numbers in the file."""

    format: str
    names: Sequence[str]
    parents: Mapping[int, int]  #: Maps each node, after its parent, to that parent or -1.
    saved: Mapping[str, np.ndarray]  #: (N, width) each property of each node, where no channel drives it.
    channels: Sequence[Channel]
    props: Collection[int]  #: Meshes, cameras and lights.
    up: str
    unit: float
    binds: Mapping[int, np.ndarray]  #: World matrices (3, 3) of the bones to which a skin was bound.
    orients: np.ndarray | None = None  #: (N, 4) each node's rotation when its angles are zero, if not the identity.
    joint_map: Mapping[str, str] = field(default_factory=dict)  #: What the file itself says of its joints.
    fps: float | None = None
    span: tuple[float, float] | None = None

    @cached_property
    def bones(self) -> dict[int, int]:
        """The part of `parents` that could be a skeleton. Of several characters, one that moves comes first."""
        moving, kept = {channel.node for channel in self.channels}, set()
        for node, parent in reversed(list(self.parents.items())):
            if node in moving:
                moving.add(parent)
            if node in kept or node not in self.props or (node in moving and parent >= 0):
                kept |= {node, parent}
        bones, depths = {}, {-1: 0}
        for node in sorted(self.parents, key=lambda node: node not in moving):
            if node in kept and (parent := self.parents[node]) in depths and (parent >= 0 or node in moving):
                bones[node], depths[node] = parent, depths[parent] + 1
        if not bones:
            raise ValueError("the animation moves no skeleton")
        if len(bones) > MAX_JOINTS:
            raise ValueError(f"there are {len(bones):,} joints, over the limit of {MAX_JOINTS:,}")
        if max(depths.values()) > MAX_DEPTH:
            raise ValueError(f"joints are nested deeper than the limit of {MAX_DEPTH}")
        return bones

    @cached_property
    def above(self) -> list[int]:
        """For each of `bones`, its parent's place among them, or -1."""
        places = {node: place for place, node in enumerate(self.bones)}
        return [places.get(parent, -1) for parent in self.bones.values()]

    def frames(self) -> tuple[np.ndarray, float]:
        """The frames' times (T,) and their rate."""
        times, fps = frame_times([each for each in self.channels if each.node in self.bones], self.fps, self.span)
        if len(times) * len(self.bones) > MAX_JOINT_FRAMES:
            raise ValueError(
                f"{len(times):,} frames times {len(self.bones):,} joints is over the limit of {MAX_JOINT_FRAMES:,}"
            )
        return times, fps

    def kinematics(self, times: np.ndarray, fps: float) -> tuple[np.ndarray, np.ndarray]:
        """World positions (B + 1, T, 3) and rotations (B + 1, T, 3, 3) of `bones`, and last of the world itself."""
        driven = {(each.node, each.property): each for each in self.channels}
        positions = np.zeros((len(self.bones) + 1, len(times), 3))
        matrices = np.tile(np.eye(3), (*positions.shape[:2], 1, 1))
        for place, (node, parent) in enumerate(zip(self.bones, self.above, strict=True)):
            shift, turn, scale = (
                driven[node, name].sample(times, fps) if (node, name) in driven else self.saved[name][node, None]
                for name in WIDTHS
            )
            positions[place] = positions[parent] + skeleton.rotate(matrices[parent], shift)
            matrices[place] = matrices[parent] @ (skeleton.quaternion_to_matrix(turn) * scale[:, None])
        return positions, rotation_part(matrices)

    def stored_poses(self) -> dict[str, np.ndarray]:
        """The poses that could be at rest, each as `kinematics`' rotations in one frame."""
        poses = {"saved": self._pose(self.saved["rotation"], {})}
        if self.binds:
            poses["bound"] = self._pose(self.saved["rotation"], self.binds)
        if self.orients is not None:
            poses["zero"] = self._pose(self.orients, {})
        return poses

    def _pose(self, turns: np.ndarray, fixed: Mapping[int, np.ndarray]) -> np.ndarray:
        """Given local `turns` (N, 4) and some `fixed` world matrices."""
        matrices = np.tile(np.eye(3), (len(self.bones) + 1, 1, 1))
        local = skeleton.quaternion_to_matrix(turns) * self.saved["scale"][:, None]
        for place, (node, parent) in enumerate(zip(self.bones, self.above, strict=True)):
            matrices[place] = fixed[node] if node in fixed else matrices[parent] @ local[node]
        return rotation_part(matrices)


def rotation_part(matrices: np.ndarray) -> np.ndarray:
    """The rotations (..., 3, 3) in matrices that may also scale, shear a little, or mirror."""
    x, y, z = (skeleton.unit(matrices[..., axis]) for axis in range(3))
    sign = np.copysign(1, np.vecdot(np.cross(x, y), z))[..., None]
    z = skeleton.unit(np.cross(x, y))
    return np.stack([sign * np.cross(y, z), sign * y, z], axis=-1)
