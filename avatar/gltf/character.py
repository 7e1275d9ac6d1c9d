"""A user's own rigged GLB as a Skin."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from avatar.gltf.materials import vertex_colours
from avatar.gltf.rig import Rig, match_rig
from avatar.gltf.scene import Piece, Scene
from avatar.gltf.surface import joined
from avatar.runtime.skin import Skin, strongest_bones
from avatar.skeleton import NUM_JOINTS
from avatar.support.glb import check_embedded, read_glb, validating


@dataclass(frozen=True, eq=False)
class Character(Skin):
    """The character's meshes as one Skin in our T-pose. `write_animation` animates the file that it came from."""

    path: Path
    scene: Scene
    pieces: list[Piece]  #: Those of the scene's that its skeleton moves.
    rig: Rig

    @cached_property
    def colours(self) -> np.ndarray:
        """(V, 3) each vertex's sRGB colour from 0 to 255, from the materials and textures."""
        with _blamed(self.path):
            return vertex_colours(self.scene.glb, [piece.primitive for piece in self.pieces])

    @property
    def joint_map(self) -> dict[str, str]:
        """The name of the bone that each of our joints drives."""
        return {name: self.scene.name(node) for name, node in self.rig.bones.items()}


def read_character(path: str | os.PathLike[str], joint_map: Mapping[str, str] | None = None) -> Character:
    """A rigged humanoid from a GLB or VRM file. `joint_map` names the bones of any joints that are found wrongly."""
    path = Path(path)
    with _blamed(path):
        glb = read_glb(path)
        if not any("skin" in node for node in glb.document.get("nodes", [])):
            raise ValueError("it has no skeleton; rig it first, or make an avatar of it with `avatar finetune`")
        for entry in glb.document.get("buffers", []) + glb.document.get("images", []):
            check_embedded(entry.get("uri", "data:"))  # an animated copy would be saved without that file
        scene = Scene(glb)
        pieces = list(_rigged(scene))
        if not all(np.isfinite(piece.primitive.vertices).all() for piece in pieces):
            raise ValueError("some of its vertices are not finite")
        rig = match_rig(scene, pieces, joint_map)
        vertices, faces = joined(pieces, rig.world)
        normals = np.vstack([piece.normals(rig.world) for piece in pieces], dtype=np.float32)
        carried = np.eye(NUM_JOINTS)[[rig.carriers.get(node, 0) for node in range(len(scene.nodes))]]
        weights = np.vstack([piece.weights @ carried[piece.bones] for piece in pieces], dtype=np.float32)
        skin = vertices.astype(np.float32), normals, faces, rig.joints, *strongest_bones(weights)
        return Character(*skin, path, scene, pieces, rig)


@contextmanager
def _blamed(path: Path) -> Iterator[None]:
    try:
        with validating(), np.errstate(over="raise", invalid="raise", divide="raise"):
            yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _rigged(scene: Scene) -> Iterator[Piece]:
    """The skinned meshes, and the rigid ones that a bone holds, as that bone's. Anything else is scenery."""
    bones = {joint for skin in scene.glb.document["skins"] for joint in skin["joints"]}
    for piece in scene.pieces:
        holder, binds = piece.bones[0], piece.inverse_binds
        while holder >= 0 and holder not in bones:
            holder, binds = scene.parents[holder], scene.local[holder] @ binds
        if holder >= 0 and len(piece.primitive.faces):
            yield piece if piece.skin is not None else replace(piece, bones=np.array([holder]), inverse_binds=binds)
