"""Skins in MuJoCo's renderer, which is given their vertices anew for every picture."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import mujoco
import numpy as np
from PIL import Image

from shapegym.body.motion import body_pose
from shapegym.body.physique import FROM_AVATAR
from shapegym.body.shape import BodyShape
from shapegym.render.shadows import GLOW, SHADE, cast

if TYPE_CHECKING:
    from avatar.runtime.skin import Skin

_PALETTE = 256


class Skins:
    """Adds `skins` to a stage's `spec`; skin i is then in slot i. Each has a flat twin for its shadow."""

    def __init__(self, spec: mujoco.MjSpec, skins: Sequence["Skin"]) -> None:
        self._skins: list[Skin] = []
        self._painted: list[bool] = []
        shade = spec.add_material(name="shade", specular=0.0, emission=GLOW, rgba=SHADE)
        for slot, skin in enumerate(skins):
            material = spec.add_material(name=f"skin{slot}", specular=0.25, shininess=0.3)
            added = spec.add_skin(material=material.name)
            if picture := getattr(skin, "texture", None):
                added.texcoord = (skin.uv * (1, -1) + (0, 1)).ravel()  # type: ignore[attr-defined]
            elif hasattr(skin, "colours"):
                skin, added.texcoord, picture = _with_palette(skin)
            self._painted.append(picture is not None)
            if picture is not None:
                texture = spec.add_texture(name=material.name, type=mujoco.mjtTexture.mjTEXTURE_2D, nchannel=3)
                (texture.width, texture.height), texture.data = picture.size, picture.convert("RGB").tobytes()
                material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name
            count = len(skin.vertices)
            for twin in (added, spec.add_skin(material=shade.name)):
                twin.vert, twin.face = skin.vertices.ravel(), skin.faces.ravel()
                # MuJoCo wants a bone, though what it makes of it is overwritten.
                twin.bodyname, twin.bindpos, twin.bindquat = ["world"], [0, 0, 0], [1, 0, 0, 0]
                twin.vertid, twin.vertweight = [list(range(count))], [[1.0] * count]
            self._skins.append(skin)

    def show(
        self,
        scene: mujoco.MjvScene,
        slot: int,
        shape: BodyShape,
        qpos: np.ndarray,
        colour: Sequence[float],
        flat_shadow: bool,
    ) -> None:
        """Pose a skin in a scene that was just updated. `colour` is for one that has none of its own."""
        surface = self._skins[slot].posed(*body_pose(shape, qpos))
        vertices, normals = surface.vertices[:, FROM_AVATAR], surface.vertex_normals[:, FROM_AVATAR]
        for index, (places, facing) in enumerate(
            ((vertices, normals), (cast(vertices) * flat_shadow, (0, 0, 1))), 2 * slot
        ):
            rows = slice(scene.skinvertadr[index], scene.skinvertadr[index] + scene.skinvertnum[index])
            scene.skinvert.reshape(-1, 3)[rows], scene.skinnormal.reshape(-1, 3)[rows] = places, facing
        geom = scene.geoms[2 * slot]  # skins come first
        geom.rgba[:3] = 1.0 if self._painted[slot] else colour


def _with_palette(skin: "Skin") -> tuple["Skin", np.ndarray, Image.Image]:
    """The skin cut wherever its colour changes, its texture coordinates and the texture: MuJoCo colours no vertex."""
    colours = skin.colours[skin.faces].mean(axis=1).astype(np.uint8)  # type: ignore[attr-defined]
    indexed = Image.fromarray(colours[None]).quantize(_PALETTE)
    keys, faces = np.unique(skin.faces * _PALETTE + np.asarray(indexed).T, return_inverse=True)
    source, entry = np.divmod(keys, _PALETTE)
    cut = {name: getattr(skin, name)[source] for name in ("vertices", "normals", "bones", "weights")}
    texture = Image.fromarray(np.tile(np.arange(_PALETTE, dtype=np.uint8), (_PALETTE, 1)))
    texture.putpalette(indexed.getpalette() or [])
    places = np.repeat((entry + 0.5) / _PALETTE, 2)
    return replace(skin, faces=faces.reshape(-1, 3), **cut), places, texture
