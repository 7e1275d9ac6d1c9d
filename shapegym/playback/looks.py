"""The meshes that the web viewer can put on a simulated body."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import trimesh

from avatar.gltf.character import Character
from avatar.runtime.skin import Skin
from avatar.skeleton import forward_kinematics
from shapegym.body.model import build_body
from shapegym.body.motion import body_pose
from shapegym.body.physique import FROM_AVATAR
from shapegym.body.shape import BodyShape
from shapegym.body.skin import body_skin, character_skin
from shapegym.render.scenery import geom_mesh
from shapegym.sim.state import State


@dataclass(frozen=True)
class Look:
    """A skin, and the world positions (J, 3) and rotations (J, 3, 3) of its bones in a state of one simulation."""

    shape: BodyShape
    skin: Skin
    bones: Callable[[State], tuple[np.ndarray, np.ndarray]]


def skinned(shape: BodyShape, character: Character | None = None) -> Look:
    """The body's own skin, or `character` worn as one."""
    skin = body_skin(shape) if character is None else character_skin(character, shape)

    def bones(state: State) -> tuple[np.ndarray, np.ndarray]:
        positions, rotations = forward_kinematics(skin.joints, *body_pose(shape, state.qpos[0]))
        return positions[:, FROM_AVATAR], rotations[:, FROM_AVATAR][..., FROM_AVATAR]

    turned = {name: getattr(skin, name)[:, FROM_AVATAR] for name in ("vertices", "normals", "joints")}
    return Look(shape, replace(skin, **turned), bones)


def solids(shape: BodyShape) -> Look:
    """What the physics collides, with a bone for each link."""
    model = build_body(shape).model
    pieces = [geom_mesh(model, model.geom(index)) for index in range(1, model.ngeom)]
    links = np.repeat(model.geom_bodyid[1:] - 1, [len(piece.vertices) for piece in pieces])[:, None]
    mesh = cast(trimesh.Trimesh, trimesh.util.concatenate(pieces))
    origins = np.zeros((model.nbody - 1, 3))
    skin = Skin(mesh.vertices, mesh.vertex_normals, mesh.faces, origins, links, np.ones(links.shape))
    return Look(shape, skin, lambda state: (state.link_position[0], state.link_rotation[0]))
