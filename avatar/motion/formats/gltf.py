"""The animations of glTF 2.0 files: .glb, .gltf, and VRM's .vrm and .vrma."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from avatar import skeleton
from avatar.motion.clip import Motion, Origin, blocks
from avatar.motion.formats.animation import Animation, rotation_part
from avatar.motion.formats.keyframes import WIDTHS, Channel
from avatar.motion.formats.takes import STILL, Take
from avatar.motion.inference.rest_pose import SPINE
from avatar.motion.inference.vrm import humanoid_bones
from avatar.motion.limits import MAX_KEYS
from avatar.support.glb import read_glb, read_gltf


class GltfFile:
    """Meshes and images are not read."""

    def __init__(self, path: Path) -> None:
        self.glb = read_gltf(path) if path.suffix.lower() == ".gltf" else read_glb(path)
        self.nodes, self.skins = self.glb.document.get("nodes", []), self.glb.document.get("skins", [])
        self.joints = {joint for skin in self.skins for joint in skin["joints"]}

    def takes(self) -> list[Take]:
        takes = []
        for index, entry in enumerate(self.glb.document.get("animations", [])):
            own = [each for each in self._channels(index) if each.node in self.joints or not self.joints]
            moves = any(np.ptp(channel.values, axis=0).max() > STILL for channel in own)
            takes.append(Take(str(entry.get("name") or index), bool(own), moves))
        return takes

    def animation(self, index: int) -> Animation:
        names = [str(node.get("name") or f"node {number}") for number, node in enumerate(self.nodes)]
        # The spine is left to the search, since VRM lets a character do without the bone that we call its chest.
        declared = {joint: node for joint, node in humanoid_bones(self.glb).items() if joint not in SPINE[1:4]}
        uses = Counter(name.lower() for name in names)
        for node in declared.values():
            names[node] = names[node] if uses[names[node].lower()] == 1 else f"node {node}"
        channels, parts = list(self._channels(index)), [_parts(node) for node in self.nodes]
        saved = {name: np.array([part[name] for part in parts], float) for name in WIDTHS}
        if any(values.shape[1:] != (WIDTHS[name],) or not np.isfinite(values).all() for name, values in saved.items()):
            raise ValueError("a node's translation, rotation or scale is damaged")
        props = {number for number, node in enumerate(self.nodes) if node.keys() & {"mesh", "camera"}} - self.joints
        return Animation(
            "glTF",
            names,
            self.glb.parents(),
            saved,
            channels,
            props,
            up="+Y",
            unit=1.0,
            binds=self._binds({channel.node for channel in channels}),
            joint_map={joint: names[node] for joint, node in declared.items()},
        )

    def _channels(self, index: int) -> Iterator[Channel]:
        entry = self.glb.item("animations", index)
        # The others drive morph weights, or what an extension defines.
        driven = [
            (channel["target"]["node"], channel["target"]["path"], entry["samplers"][channel["sampler"]])
            for channel in entry["channels"]
            if channel["target"].get("node") is not None and channel["target"]["path"] in WIDTHS
        ]
        keys = sum(abs(self.glb.item("accessors", sampler["output"])["count"]) for *_, sampler in driven)
        if keys > MAX_KEYS:
            raise ValueError(f"animation {index} has {keys:,} keys, over the limit of {MAX_KEYS:,}")
        for node, name, sampler in driven:
            self.glb.item("nodes", node)
            times, values = (self.glb.read(sampler[key]).astype(float) for key in ("input", "output"))
            values = np.roll(values, 1, axis=1) if name == "rotation" else values
            match sampler.get("interpolation", "LINEAR"):
                case "CUBICSPLINE" if len(values) == 3 * len(times):
                    triples = values.reshape(len(times), 3, -1)
                    yield Channel(node, name, times[:, 0], triples[:, 1], tangents=triples[:, ::2])
                case "LINEAR" | "STEP" as kind:
                    yield Channel(node, name, times[:, 0], values, step=kind == "STEP")
                case kind:
                    raise ValueError(f"animation {index} has a sampler of {kind!r:.40} keys that cannot be read")

    def _binds(self, moved: set[int]) -> dict[int, np.ndarray]:
        """Of the skin with the most `moved` joints. Another's could be in another frame."""
        skin: dict[str, Any] = max(self.skins, key=lambda skin: len(moved & set(skin["joints"])), default={})
        if "inverseBindMatrices" not in skin:
            return {}
        inverses = self.glb.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[:, :3, :3].mT.astype(float)
        pairs = zip(skin["joints"], inverses, strict=False)
        return {node: np.linalg.inv(each) for node, each in pairs if 0 < abs(np.linalg.det(each)) < np.inf}


def _parts(node: dict[str, Any]) -> dict[str, Any]:
    """A node's translation, rotation and scale."""
    if "matrix" in node:
        matrix = np.reshape(node["matrix"], (4, 4)).T.astype(float)
        rotation = rotation_part(matrix[:3, :3])
        scale = np.diag(rotation.T @ matrix[:3, :3])
        return {"translation": matrix[:3, 3], "rotation": skeleton.matrix_to_quaternion(rotation), "scale": scale}
    rotation = np.roll(node.get("rotation", (0, 0, 0, 1)), 1)
    return {
        "translation": node.get("translation", (0, 0, 0)),
        "rotation": rotation,
        "scale": node.get("scale", (1,) * 3),
    }


def own_motion(animation: Animation) -> Motion | None:
    """The Motion that `write_animation` gave an avatar, which needs no inference; or None for any other skeleton."""
    nodes, saved = range(skeleton.NUM_JOINTS), animation.saved
    if (
        animation.format != "glTF"
        or tuple(animation.names[: len(nodes)]) != skeleton.JOINT_NAMES
        or animation.bones != dict(enumerate(skeleton.PARENTS))
        or saved["rotation"][nodes, 1:].any()
        or (saved["scale"][nodes] != 1).any()
        or any(
            each.property != "rotation" and (each.node, each.property) != (0, "translation")
            for each in animation.channels
        )
    ):
        return None
    (times, fps), order = animation.frames(), [list(animation.bones).index(node) for node in nodes]
    poses, translations = np.empty((len(times), len(nodes), 3)), np.empty((len(times), 3))
    for block in blocks(len(times)):
        positions, rotations = animation.kinematics(times[block], fps)
        poses[block], translations[block] = skeleton.local_pose(rotations[order].swapaxes(0, 1)), positions[order[0]]
    rest = saved["translation"][nodes]
    for joint in nodes[1:]:
        rest[joint] += rest[skeleton.PARENTS[joint]]
    origin = Origin("glTF", "+Y", 1.0, 0.0, joint_map={name: name for name in skeleton.JOINT_NAMES})
    return Motion(poses, translations, fps, rest, origin=origin)
