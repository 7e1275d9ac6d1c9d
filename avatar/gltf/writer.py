"""A skin and a motion as one binary glTF 2.0 file."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from avatar.gltf.character import Character
from avatar.gltf.materials import add_texture
from avatar.motion import Motion
from avatar.runtime.skin import Skin
from avatar.runtime.template import Template
from avatar.skeleton import (
    JOINT_NAMES,
    NUM_JOINTS,
    PARENTS,
    axis_angle_to_quaternion,
    forward_kinematics,
    matrix_to_quaternion,
    rotate,
)
from avatar.support.files import check_output
from avatar.support.glb import INDEX_DATA, VERTEX_DATA, Glb

#: A node, the property that changes, and its value in each frame or in all. Rotations are wxyz.
Track = tuple[int, str, np.ndarray]


def write_animation(skin: Skin, motion: Motion, path: str | os.PathLike[str]) -> None:
    """Write `skin` performing `motion` as a skinned, animated GLB, atomically.

    The pelvis follows `motion.translations` as they are; `skin.retarget` adapts them to the skin's legs. A `Character`
    is written as a copy of its own file, in its own unit, with the motion as the first of its animations.
    """
    check_output(Path(path), (".glb",), [skin.path] if isinstance(skin, Character) else [])
    if isinstance(skin, Character):
        glb = copy.deepcopy(skin.scene.glb)
        tracks = list(_character_tracks(skin, motion, glb.document["nodes"]))
    else:
        glb, rotations = _skinned_mesh(skin), axis_angle_to_quaternion(motion.poses)
        tracks = [(0, "translation", motion.translations)]
        tracks += [(joint, "rotation", rotations[:, joint]) for joint in range(NUM_JOINTS)]
    glb.document.setdefault("animations", []).insert(0, _animation(tracks, motion.fps, glb))
    glb.write(path)


def _skinned_mesh(skin: Skin) -> Glb:
    glb = Glb({"asset": {"version": "2.0", "generator": "shapegym avatar"}, "scene": 0})
    standing = np.array([0, -skin.vertices[:, 1].min(), 0])  # viewers that ignore the animation show it on the floor
    joints = skin.joints + standing
    attributes = {
        "POSITION": glb.add(skin.vertices + standing, target=VERTEX_DATA),
        "NORMAL": glb.add(skin.normals, target=VERTEX_DATA),
        "JOINTS_0": glb.add(skin.bones, "<u1", VERTEX_DATA),
        "WEIGHTS_0": glb.add(skin.weights, target=VERTEX_DATA),
    }
    material: dict[str, Any] = {"baseColorFactor": [0.62, 0.65, 0.7, 1], "metallicFactor": 0, "roughnessFactor": 0.7}
    if isinstance(skin, Template):
        attributes["TEXCOORD_0"] = glb.add(skin.uv * (1, -1) + (0, 1), target=VERTEX_DATA)  # glTF counts from the top
        if skin.texture is not None:
            material |= {"baseColorFactor": [1, 1, 1, 1], "baseColorTexture": {"index": add_texture(glb, skin.texture)}}
    indices = glb.add(skin.faces.ravel(), "<u2" if len(skin.vertices) < 2**16 else "<u4", INDEX_DATA)
    primitive = {"attributes": attributes, "indices": indices, "material": 0}
    inverse_binds = np.tile(np.eye(4), (NUM_JOINTS, 1, 1))
    inverse_binds[:, 3, :3] = -joints  # glTF stores matrices by column
    nodes: list[dict[str, Any]] = []
    for joint, (name, parent) in enumerate(zip(JOINT_NAMES, PARENTS, strict=True)):
        nodes.append({"name": name, "translation": (joints[joint] - (joints[parent] if joint else 0)).tolist()})
        if joint:
            nodes[parent].setdefault("children", []).append(joint)
    glb.document.update(
        scenes=[{"nodes": [0, NUM_JOINTS]}],
        nodes=[*nodes, {"name": "body", "mesh": 0, "skin": 0}],
        meshes=[{"name": "body", "primitives": [primitive]}],
        materials=[{"name": "skin", "pbrMetallicRoughness": material}],
        skins=[{"joints": list(range(NUM_JOINTS)), "skeleton": 0, "inverseBindMatrices": glb.add(inverse_binds)}],
    )
    return glb


def _character_tracks(character: Character, motion: Motion, nodes: list[dict[str, Any]]) -> Iterator[Track]:
    """Whatever differs from the saved pose. Any of `nodes` that moves has its matrix split up, as glTF requires."""
    scene, rig = character.scene, character.rig
    positions, rotations = forward_kinematics(rig.joints, motion.poses, motion.translations)
    moves = np.tile(np.eye(4), (len(motion), NUM_JOINTS, 1, 1))
    moves[..., :3, :3], moves[..., :3, 3] = rotations, positions - rotate(rotations, rig.joints)
    moves[..., :3, :] /= rig.unit
    still = scene.world({})
    for node, joint in rig.carriers.items():
        parent = scene.parents[node]
        if rig.carriers.get(parent) == joint:
            local = np.linalg.pinv(rig.world[parent]) @ rig.world[node][None]
        else:
            above = moves[:, rig.carriers[parent]] @ rig.world[parent] if parent in rig.carriers else still[parent]
            local = np.linalg.inv(above) @ moves[:, joint] @ rig.world[node]
        signs = np.where(np.less(nodes[node].get("scale", [np.linalg.det(scene.local[node]), 1, 1]), 0), -1, 1)
        saved, wanted = _split(scene.local[node], signs), _split(local, signs)
        wanted["rotation"] *= np.copysign(1, wanted["rotation"] @ saved["rotation"])[:, None]
        for name, values in wanted.items():
            tolerance = 1e-4 * np.abs(values).max() + 1e-7
            if np.abs(values - saved[name]).max() > tolerance:
                if nodes[node].pop("matrix", None):
                    nodes[node] |= {key: _stored(key, value[None])[0].tolist() for key, value in saved.items()}
                yield node, name, values if np.ptp(values, axis=0).max() > tolerance else values[:1]


def _split(matrices: np.ndarray, signs: np.ndarray) -> dict[str, np.ndarray]:
    """The properties of a node with these `matrices` (..., 4, 4), given the `signs` (3,) of its scale."""
    scale = np.linalg.norm(matrices[..., :3, :3], axis=-2).clip(1e-30) * signs
    rotation = matrix_to_quaternion(matrices[..., :3, :3] / scale[..., None, :])
    return {"translation": matrices[..., :3, 3], "rotation": rotation, "scale": scale}


def _stored(name: str, values: np.ndarray) -> np.ndarray:
    if name != "rotation":
        return values
    xyzw = np.roll(values, -1, axis=-1)
    # Some players interpolate without choosing the shorter arc, so each key takes the sign nearer to the last.
    xyzw[1:] *= np.where(np.vecdot(xyzw[1:], xyzw[:-1]) < 0, -1, 1).cumprod()[:, None]
    return xyzw


def _animation(tracks: list[Track], fps: float, glb: Glb) -> dict[str, Any]:
    times = {count: glb.add(np.arange(count) / fps) for count in {len(values) for _, _, values in tracks}}
    return {
        "name": "motion",
        "samplers": [{"input": times[len(keys)], "output": glb.add(_stored(name, keys))} for _, name, keys in tracks],
        "channels": [
            {"sampler": i, "target": {"node": node, "path": name}} for i, (node, name, _) in enumerate(tracks)
        ],
    }
