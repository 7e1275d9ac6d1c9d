"""A skinned mesh in a viewer. The browser deforms it, so a frame sends only the bones."""

import numpy as np
import viser

from avatar.runtime.skin import Skin
from avatar.skeleton import matrix_to_quaternion

_COLOUR = (196, 164, 140)


class Figure:
    """`skin` as the scene node `name`, which replaces any other of that name. Its bones start unrotated."""

    def __init__(self, scene: viser.SceneApi, name: str, skin: Skin) -> None:
        weights = np.zeros((len(skin.vertices), len(skin.joints)), np.float32)
        np.add.at(weights, (np.arange(len(weights))[:, None], skin.bones), skin.weights)
        self.skin = skin
        self.mesh = scene.add_mesh_skinned(
            name,
            skin.vertices,
            skin.faces,
            bone_wxyzs=np.tile([1.0, 0, 0, 0], (len(skin.joints), 1)),
            bone_positions=np.array(skin.joints),
            skin_weights=weights,
            color=_COLOUR,
            receive_shadow=False,
        )

    def pose(self, positions: np.ndarray, rotations: np.ndarray) -> None:
        """Put the bones at world `positions` (J, 3) and `rotations` (J, 3, 3)."""
        for bone, position, wxyz in zip(self.mesh.bones, positions, matrix_to_quaternion(rotations), strict=True):
            bone.position, bone.wxyz = position, wxyz
