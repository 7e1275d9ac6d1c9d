"""A user's own rigged GLB as a Skin."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from avatar.runtime.glb import read_glb
from avatar.runtime.rig import Rig, match_rig
from avatar.runtime.scene import Scene
from avatar.runtime.skin import Skin, strongest_bones
from avatar.skeleton import NUM_JOINTS


@dataclass(frozen=True, eq=False)
class Character(Skin):
    """The character's meshes as one Skin in our T-pose. `write_animation` animates the file that it came from."""

    path: Path
    scene: Scene
    rig: Rig

    @cached_property
    def colours(self) -> np.ndarray:
        """(V, 3) each vertex's sRGB colour from 0 to 255, from the materials and textures."""
        return self.scene.colours()

    @property
    def joint_map(self) -> dict[str, str]:
        """The name of the bone that each of our joints drives."""
        return {name: self.scene.name(node) for name, node in self.rig.bones.items()}


def read_character(path: str | os.PathLike[str], joint_map: Mapping[str, str] | None = None) -> Character:
    """A rigged humanoid from a GLB file. `joint_map` names the bones of any of our joints that are found wrongly."""
    path = Path(path)
    try:
        scene = Scene(read_glb(path))
        rig = match_rig(scene, joint_map)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid glTF: {error!r}") from None
    posed = [piece.posed(rig.world) for piece in scene.pieces]
    vertices, normals = (np.vstack(arrays, dtype=np.float32) for arrays in zip(*posed, strict=True))
    starts = np.cumsum([0, *(len(piece.mesh.vertices) for piece in scene.pieces[:-1])])
    faces = np.vstack([piece.mesh.faces + start for piece, start in zip(scene.pieces, starts, strict=True)])
    carried = np.eye(NUM_JOINTS)[[rig.carriers.get(node, 0) for node in range(len(scene.nodes))]]
    weights = np.vstack([piece.weights @ carried[piece.bones] for piece in scene.pieces], dtype=np.float32)
    return Character(vertices, normals, faces, rig.joints, *strongest_bones(weights), path, scene, rig)
