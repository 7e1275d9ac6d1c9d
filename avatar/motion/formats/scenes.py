"""Files that hold a scene with named animations: FBX and glTF."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from avatar.motion.clip import Motion
from avatar.motion.formats.baking import bake
from avatar.motion.formats.fbx import FbxFile
from avatar.motion.formats.gltf import GltfFile, own_motion
from avatar.motion.formats.takes import choose, labels, usable
from avatar.motion.inference.conversion import convert
from avatar.support.glb import validating

SCENE_SUFFIXES = (".fbx", ".glb", ".gltf", ".vrm", ".vrma")


def scene_animations(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(usable(file.takes()))


def read_scene(
    path: Path,
    name: str | None,
    joint_map: Mapping[str, str] | None,
    up: str | None,
    unit: float | None,
    fps: float | None,
) -> Motion:
    """The animation called `name`, or the only one. The other arguments are those of `read_motion`."""
    with _opened(path) as file:
        takes = file.takes()
        animation = file.animation(index := choose(takes, name, path.name))
        if not (joint_map or up or unit) and (motion := own_motion(animation)):
            motion = replace(motion, fps=fps or motion.fps)
        else:
            taken = {theirs.lower() for theirs in (joint_map or {}).values()}
            declared = {ours: theirs for ours, theirs in animation.joint_map.items() if theirs.lower() not in taken}
            joint_map = declared | dict(joint_map or {})
            capture = bake(animation, joint_map)
            motion = convert(replace(capture, fps=fps or capture.fps), joint_map, up, unit)
    assert motion.origin is not None
    return replace(motion, origin=replace(motion.origin, animation=labels(takes)[index]))


@contextmanager
def _opened(path: Path) -> Iterator[FbxFile | GltfFile]:
    is_fbx = path.suffix.lower() == ".fbx"
    with validating("FBX" if is_fbx else "glTF"), np.errstate(over="raise", invalid="raise", divide="raise"):
        yield FbxFile(path) if is_fbx else GltfFile(path)
