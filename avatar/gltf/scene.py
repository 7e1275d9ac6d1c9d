"""What a glTF file shows: its tree of nodes, and the meshes that they place or move."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from avatar.gltf.primitive import POINTS, TRIANGLE_FAN, TRIANGLE_STRIP, TRIANGLES, Primitive
from avatar.skeleton import quaternion_to_matrix, rotate, unit
from avatar.support.glb import Glb, check_size


@dataclass(frozen=True, eq=False)
class Piece:
    """A primitive as one node shows it. One that is not skinned has that node as its only bone."""

    primitive: Primitive
    skin: int | None
    bones: np.ndarray  #: (J,) the nodes that move it.
    inverse_binds: np.ndarray  #: (J, 4, 4) from the mesh's coordinates to each bone's.
    weights: sparse.csr_array  #: (V, J)

    @property
    def moving(self) -> np.ndarray:
        """(J,) whether each bone moves any vertex."""
        return self.weights.sum(axis=0) > 0

    def vertices(self, world: np.ndarray) -> np.ndarray:
        """(V, 3) given every node's `world` matrix (N, 4, 4)."""
        matrices = self._matrices(world)
        if len(matrices) == 1:
            return self.primitive.vertices @ matrices[0, :, :3].T + matrices[0, :, 3]
        return rotate(matrices[..., :3], self.primitive.vertices) + matrices[..., 3]

    def normals(self, world: np.ndarray) -> np.ndarray:
        """(V, 3) by the inverse transpose, which is the cofactor matrix over the determinant."""
        rows = self._matrices(world)[..., :3]
        cofactors = np.cross(rows[:, [1, 2, 0]], rows[:, [2, 0, 1]])
        signs = np.sign(np.vecdot(rows[:, 0], cofactors[:, 0]))
        return unit(signs[:, None] * rotate(cofactors, self.primitive.normals))

    def _matrices(self, world: np.ndarray) -> np.ndarray:
        """(V, 3, 4), or (1, 3, 4) if all vertices share one."""
        matrices = (world[self.bones] @ self.inverse_binds)[:, :3]
        return matrices if len(self.bones) == 1 else (self.weights @ matrices.reshape(-1, 12)).reshape(-1, 3, 4)


class Scene:
    """`pieces` are the points and triangles of the default scene, or of every node if the file has no scenes."""

    def __init__(self, glb: Glb) -> None:
        self.glb, self.nodes = glb, glb.document.get("nodes", [])
        self.parents = glb.parents()  #: Maps each node, after its parent, to that parent or -1.
        self.local = np.array([_matrix(node) for node in self.nodes])
        shown = set(self.parents)
        if glb.document.get("scenes"):
            shown = set(glb.item("scenes", glb.document.get("scene", 0)).get("nodes", []))
            for index, parent in self.parents.items():
                if parent in shown:
                    shown.add(index)
        drawn = [(index, entry) for index in self.parents if index in shown for entry in self._primitives(index)]
        check_size(sum(_size(glb, entry) for _, entry in drawn))
        mirrored = np.linalg.det(self.world({})) < 0
        self.pieces = [self._piece(index, entry, mirrored[index]) for index, entry in drawn]
        if strays := {bone for piece in self.pieces for bone in piece.bones[piece.moving]} - shown:
            raise ValueError(f"the bone {self.name(min(strays))!r} moves a mesh, but is not in its scene")

    def name(self, index: int) -> str:
        return self.nodes[index].get("name") or f"node {index}"

    def world(self, fixed: dict[int, np.ndarray]) -> np.ndarray:
        """(N + 1, 4, 4) each node's world matrix, where some are `fixed`. Last is that of -1, the world itself."""
        world = np.tile(fixed.get(-1, np.eye(4)), (len(self.nodes) + 1, 1, 1))
        for index, parent in self.parents.items():
            world[index] = fixed[index] if index in fixed else world[parent] @ self.local[index]
        return world

    def _primitives(self, index: int) -> Iterator[dict[str, Any]]:
        if "mesh" in self.nodes[index]:
            for entry in self.glb.item("meshes", self.nodes[index]["mesh"])["primitives"]:
                is_line = entry.get("mode", TRIANGLES) not in (POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN)
                if "POSITION" in entry["attributes"] and not is_line:
                    yield entry

    def _piece(self, index: int, entry: dict[str, Any], mirrored: bool) -> Piece:
        glb, node = self.glb, self.nodes[index]
        morph_weights = node.get("weights", glb.item("meshes", node["mesh"]).get("weights", []))
        primitive = Primitive(glb, entry, morph_weights, mirrored)
        if "skin" not in node or "JOINTS_0" not in entry["attributes"]:
            weights = sparse.csr_array(np.ones((len(primitive.vertices), 1), np.float32))
            return Piece(primitive, None, np.array([index]), np.eye(4)[None], weights)
        skin = glb.item("skins", node["skin"])
        if not set(skin["joints"]) <= self.parents.keys():
            raise ValueError(f"skin {node['skin']} names a node that does not exist")
        bones = np.array(skin["joints"])
        binds = np.tile(np.eye(4), (len(bones), 1, 1))
        if "inverseBindMatrices" in skin:
            binds = glb.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(bones)].mT.astype(float)
        if len(binds) < len(bones) or not np.isfinite(binds).all():
            raise ValueError(f"skin {node['skin']} lacks a finite inverse bind matrix for some of its joints")
        return Piece(primitive, node["skin"], bones, binds, _weights(primitive, len(bones)))


def _matrix(node: dict[str, Any]) -> np.ndarray:
    matrix = np.eye(4)
    if "matrix" in node:
        matrix[:] = np.reshape(node["matrix"], (4, 4)).T
    else:
        matrix[:3, :3] = quaternion_to_matrix(np.roll(node.get("rotation", (0, 0, 0, 1)), 1)) * node.get("scale", 1)
        matrix[:3, 3] = node.get("translation", 0)
    if not np.isfinite(matrix).all():
        raise ValueError(f"the transform of node {node.get('name', '')!r} is not finite")
    return matrix


def _size(glb: Glb, entry: dict[str, Any]) -> int:
    """The bytes of a primitive's positions and indices, at four a number."""
    indices = glb.item("accessors", entry["indices"])["count"] if "indices" in entry else 0
    return 4 * (3 * glb.item("accessors", entry["attributes"]["POSITION"])["count"] + indices)


def _weights(primitive: Primitive, bones: int) -> sparse.csr_array:
    """(V, bones) each vertex's shares, which sum to 1."""
    sets = range(sum(name.startswith("JOINTS_") for name in primitive.entry["attributes"]))
    columns, shares = (np.hstack([primitive.attribute(f"{kind}_{n}") for n in sets]) for kind in ("JOINTS", "WEIGHTS"))
    if not columns.shape == shares.shape == (len(primitive.vertices), 4 * len(sets)):
        raise ValueError("a mesh's joints and weights do not match its vertices")
    if not np.isfinite(shares).all() or (shares < -1e-4).any():
        raise ValueError("a mesh's weights are negative or not finite")
    shares = shares.astype(float)
    shares[~(shares > 0).any(axis=1), 0] = 1  # a vertex that was left unpainted follows the first joint that it names
    used = shares > 0
    if columns.dtype.kind != "u" or columns[used].max(initial=0) >= bones:
        raise ValueError("a vertex names a joint that its skin does not have")
    shares /= shares.sum(axis=1, keepdims=True)
    return sparse.csr_array((shares[used], (used.nonzero()[0], columns[used])), (len(shares), bones))
