"""A skinned mesh in a viewer. The browser deforms it, so a frame sends only the bones."""

from collections.abc import Iterator

import numpy as np
import trimesh
import viser
from PIL import Image

from avatar.runtime.skin import Skin
from avatar.runtime.template import Template
from avatar.skeleton import matrix_to_quaternion

_COLOUR = (196, 164, 140)
_MOST_COLOURS = 6


class Figure:
    """`skin` as the scene node `name`, which replaces any other of that name. Its bones start unrotated."""

    def __init__(self, scene: viser.SceneApi, name: str, skin: Skin) -> None:
        weights = np.zeros((len(skin.vertices), len(skin.joints)), np.float32)
        np.add.at(weights, (np.arange(len(weights))[:, None], skin.bones), skin.weights)
        scene.remove_by_name(name)
        self.skin, self.node = skin, scene.add_frame(name, show_axes=False)
        self._patches = [
            scene.add_mesh_skinned(
                f"{name}/{index}",
                skin.vertices,
                faces,
                skin_weights=weights,
                color=colour,
                receive_shadow=False,
                bone_wxyzs=np.tile([1.0, 0, 0, 0], (len(skin.joints), 1)),
                bone_positions=np.array(skin.joints),
            )
            for index, (faces, colour) in enumerate(_patches(skin))
        ]

    def pose(self, positions: np.ndarray, rotations: np.ndarray) -> None:
        """Put the bones at world `positions` (J, 3) and `rotations` (J, 3, 3)."""
        quaternions = matrix_to_quaternion(rotations)
        for patch in self._patches:
            for bone, position, wxyz in zip(patch.bones, positions, quaternions, strict=True):
                bone.position, bone.wxyz = position, wxyz


def _patches(skin: Skin) -> Iterator[tuple[np.ndarray, tuple[int, int, int]]]:
    """The faces of each of a skin's main colours, since viser gives a skinned mesh only one, and no texture."""
    faces, colours = skin.faces, getattr(skin, "colours", None)
    if isinstance(skin, Template):
        faces = skin.welded[faces]  # the browser works out the normals, and would show the seams
        if skin.texture is not None:
            colours = np.asarray(trimesh.visual.uv_to_color(skin.uv, skin.texture))[:, :3]
    if colours is None:
        yield faces, _COLOUR
        return
    indexed = Image.fromarray(colours[skin.faces].mean(axis=1).astype(np.uint8)[None]).quantize(_MOST_COLOURS)
    entries, palette = np.asarray(indexed)[0], np.reshape(indexed.getpalette() or [], (-1, 3))
    for entry in np.unique(entries):
        yield faces[entries == entry], tuple(palette[entry].tolist())
