"""A user's own rigged GLB as a Skin."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from avatar.gltf.glb import read_glb
from avatar.gltf.rig import Rig, match_rig
from avatar.gltf.scene import Scene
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
        with _blamed(self.path):
            return self.scene.colours()

    @property
    def joint_map(self) -> dict[str, str]:
        """The name of the bone that each of our joints drives."""
        return {name: self.scene.name(node) for name, node in self.rig.bones.items()}


def read_character(path: str | os.PathLike[str], joint_map: Mapping[str, str] | None = None) -> Character:
    """A rigged humanoid from a GLB file. `joint_map` names the bones of any of our joints that are found wrongly."""
    path = Path(path)
    with _blamed(path):
        scene = Scene(read_glb(path))
        return _character(path, scene, match_rig(scene, joint_map))


@contextmanager
def _blamed(path: Path) -> Iterator[None]:
    """Turn whatever a damaged document leads to into one ValueError."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            yield
    except (ValueError, UnidentifiedImageError) as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{path} is not valid glTF: {error!r}") from None


def _character(path: Path, scene: Scene, rig: Rig) -> Character:
    posed = [piece.posed(rig.world) for piece in scene.pieces]
    vertices, normals = (np.vstack(arrays, dtype=np.float32) for arrays in zip(*posed, strict=True))
    starts = np.cumsum([0, *(len(piece.mesh.vertices) for piece in scene.pieces[:-1])])
    faces = np.vstack([piece.mesh.faces + start for piece, start in zip(scene.pieces, starts, strict=True)])
    carried = np.eye(NUM_JOINTS)[[rig.carriers.get(node, 0) for node in range(len(scene.nodes))]]
    weights = np.vstack([piece.weights @ carried[piece.bones] for piece in scene.pieces], dtype=np.float32)
    return Character(vertices, normals, faces, rig.joints, *strongest_bones(weights), path, scene, rig)
