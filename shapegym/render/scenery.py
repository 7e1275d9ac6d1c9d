"""A scene's terrain and props as triangles, which both OpenGL and the browser draw."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import mujoco
import numpy as np

from avatar.skeleton import quaternion_to_matrix
from shapegym.sim.layout import Layout
from shapegym.sim.scene import Scene

if TYPE_CHECKING:
    import trimesh

_GEOM = mujoco.mjtGeom


@dataclass(frozen=True)
class Surface:
    """The geoms of one body that share a colour."""

    body: int  # 0 for terrain
    vertices: np.ndarray  # (V, 3) in the body's frame
    faces: np.ndarray  # (F, 3)
    rgba: tuple[float, ...]


@lru_cache(maxsize=64)
def surfaces(scene: Scene) -> tuple[Surface, ...]:
    """All but the humanoid and planes, since each stage has a floor of its own."""
    import trimesh  # slow to import, and only scenes need it

    model, groups = scene.model, dict[tuple, list]()
    links = range(model.nbody)[Layout.of(model).links]
    for geom in map(model.geom, range(model.ngeom)):
        rgba = geom.rgba if geom.matid < 0 else model.mat_rgba[geom.matid[0]]
        if geom.bodyid[0] not in links and geom.type != _GEOM.mjGEOM_PLANE and rgba[3] > 0:
            groups.setdefault((int(geom.bodyid[0]), *rgba.tolist()), []).append(geom_mesh(model, geom))
    meshes = {key: cast(trimesh.Trimesh, trimesh.util.concatenate(parts)) for key, parts in groups.items()}
    return tuple(Surface(key[0], mesh.vertices, mesh.faces, key[1:]) for key, mesh in meshes.items())


def terrain_size(scene: Scene) -> np.ndarray:
    """(2,) metres along X and Y."""
    points = [surface.vertices[:, :2] for surface in surfaces(scene) if surface.body == 0]
    return np.ptp(np.vstack(points), axis=0) if points else np.zeros(2)


def geom_mesh(model: mujoco.MjModel, geom: Any) -> "trimesh.Trimesh":
    """In the frame of the geom's body."""
    import trimesh

    kind, size = _GEOM(geom.type[0]), geom.size
    if kind == _GEOM.mjGEOM_BOX:
        mesh = trimesh.creation.box(2 * size)
        mesh.unmerge_vertices()  # for sharp edges
    elif kind == _GEOM.mjGEOM_CYLINDER:
        mesh = trimesh.creation.cylinder(size[0], 2 * size[1])
    elif kind == _GEOM.mjGEOM_ELLIPSOID:
        mesh = trimesh.creation.icosphere(2)
        mesh.vertices = mesh.vertices * size
    elif kind in (_GEOM.mjGEOM_SPHERE, _GEOM.mjGEOM_CAPSULE):  # a sphere is a capsule of no length
        length = 2 * size[1] if kind == _GEOM.mjGEOM_CAPSULE else 0.0
        mesh = trimesh.creation.capsule(length + 1e-6, size[0], count=(16, 16))
    elif kind == _GEOM.mjGEOM_HFIELD:
        mesh = _height_field(model.hfield(geom.dataid[0]))
    else:
        asset = model.mesh(geom.dataid[0])
        vertices = model.mesh_vert[asset.vertadr[0] :][: asset.vertnum[0]]
        mesh = trimesh.Trimesh(vertices, model.mesh_face[asset.faceadr[0] :][: asset.facenum[0]], process=False)
    mesh.vertices = mesh.vertices @ quaternion_to_matrix(geom.quat).T + geom.pos
    return mesh


def _height_field(field: Any) -> "trimesh.Trimesh":
    """Rows run along Y. A rim of repeated points drops to the base."""
    import trimesh

    half_x, half_y, top, base = field.size
    rows, columns = field.data.shape
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    grids = np.pad(x, 1, "edge"), np.pad(y, 1, "edge"), np.pad(top * field.data, 1, constant_values=-base)
    index = np.arange(grids[0].size).reshape(grids[0].shape)
    quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], axis=-1).reshape(-1, 4)
    mesh = trimesh.Trimesh(np.stack(grids, axis=-1).reshape(-1, 3), quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
    mesh.update_faces(mesh.nondegenerate_faces())
    return mesh
