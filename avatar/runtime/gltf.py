"""A skin and a motion as one binary glTF 2.0 file."""

import json
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from avatar.files import atomic_path
from avatar.motion import Motion
from avatar.runtime.skin import Skin
from avatar.skeleton import JOINT_NAMES, NUM_JOINTS, PARENTS, axis_angle_to_quaternion

_COMPONENTS = {"<u1": 5121, "<u4": 5125, "<f4": 5126}
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_VERTEX_DATA, _INDEX_DATA = 34962, 34963


class Buffer:
    """The binary part of a glTF file, with the views and accessors that describe it."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def add(self, values: np.ndarray, dtype: str = "<f4", target: int | None = None) -> int:
        """Append one element for each row of `values`, and return their accessor's index."""
        rows = np.asarray(values, dtype).reshape(len(values), -1)
        view = {"buffer": 0, "byteOffset": len(self.content), "byteLength": rows.nbytes}
        self.views.append(view | ({"target": target} if target else {}))
        self.content += rows.tobytes() + bytes(-rows.nbytes % 4)
        accessor = {"bufferView": len(self.views) - 1, "componentType": _COMPONENTS[dtype], "count": len(rows)}
        bounds = {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()}
        self.accessors.append(accessor | {"type": _TYPES[rows.shape[1]]} | bounds)
        return len(self.accessors) - 1


def write_animation(skin: Skin, motion: Motion, path: str | os.PathLike[str]) -> None:
    """Write `skin` performing `motion` as a skinned, animated GLB, atomically.

    The pelvis follows `motion.translations` as they are; `skin.retarget` adapts them to the skin's legs.
    """
    if Path(path).suffix.lower() != ".glb":
        raise ValueError(f"{path}: an animation is written as .glb")
    buffer = Buffer()
    standing = np.array([0, -skin.vertices[:, 1].min(), 0])  # viewers that ignore the animation show it on the floor
    joints = skin.joints + standing
    attributes = {
        "POSITION": buffer.add(skin.vertices + standing, target=_VERTEX_DATA),
        "NORMAL": buffer.add(skin.normals, target=_VERTEX_DATA),
        "JOINTS_0": buffer.add(skin.bones, "<u1", _VERTEX_DATA),
        "WEIGHTS_0": buffer.add(skin.weights, target=_VERTEX_DATA),
    }
    primitive = {"attributes": attributes, "indices": buffer.add(skin.faces.ravel(), "<u4", _INDEX_DATA), "material": 0}
    inverse_binds = np.tile(np.eye(4), (NUM_JOINTS, 1, 1))
    inverse_binds[:, 3, :3] = -joints  # glTF stores matrices by column
    nodes: list[dict[str, Any]] = []
    for joint, (name, parent) in enumerate(zip(JOINT_NAMES, PARENTS, strict=True)):
        nodes.append({"name": name, "translation": (joints[joint] - (joints[parent] if joint else 0)).tolist()})
        if joint:
            nodes[parent].setdefault("children", []).append(joint)
    material = {"baseColorFactor": [0.62, 0.65, 0.7, 1], "metallicFactor": 0, "roughnessFactor": 0.7}
    document = {
        "asset": {"version": "2.0", "generator": "shapegym avatar"},
        "scene": 0,
        "scenes": [{"nodes": [0, NUM_JOINTS]}],
        "nodes": [*nodes, {"name": "body", "mesh": 0, "skin": 0}],
        "meshes": [{"name": "body", "primitives": [primitive]}],
        "materials": [{"name": "skin", "pbrMetallicRoughness": material}],
        "skins": [{"joints": list(range(NUM_JOINTS)), "skeleton": 0, "inverseBindMatrices": buffer.add(inverse_binds)}],
        "animations": [_animation(motion, buffer)],
    }
    document |= {
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.content)}],
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.write(struct.pack("<4sII", b"glTF", 2, 28 + len(text) + len(buffer.content)))
        for kind, chunk in ((b"JSON", text), (b"BIN\0", buffer.content)):
            file.write(struct.pack("<I4s", len(chunk), kind) + chunk)


def _animation(motion: Motion, buffer: Buffer) -> dict[str, Any]:
    rotations = np.roll(axis_angle_to_quaternion(motion.poses), -1, axis=-1)  # glTF's order is xyzw
    # Some players interpolate without choosing the shorter arc, so each key takes the sign nearer to the last.
    rotations[1:] *= np.where(np.vecdot(rotations[1:], rotations[:-1]) < 0, -1, 1).cumprod(axis=0)[..., None]
    tracks = [(0, "translation", motion.translations), *((j, "rotation", rotations[:, j]) for j in range(NUM_JOINTS))]
    times = buffer.add(np.arange(len(motion)) / motion.fps)
    return {
        "name": "motion",
        "samplers": [{"input": times, "output": buffer.add(values)} for _, _, values in tracks],
        "channels": [
            {"sampler": i, "target": {"node": node, "path": path}} for i, (node, path, _) in enumerate(tracks)
        ],
    }
