"""What a rigged glTF file shows: its tree of nodes, and the meshes that they move."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from scipy import sparse
from scipy.linalg import polar

from avatar.gltf.glb import Glb
from avatar.skeleton import quaternion_to_matrix, rotate, unit

_TRIANGLES = 4
_GAMMA = 2.2  # between glTF's linear factors and the sRGB of textures, nearly


@dataclass(frozen=True, eq=False)
class Piece:
    """One primitive of a mesh, in the mesh's own coordinates."""

    primitive: dict[str, Any]
    mesh: trimesh.Trimesh
    bones: np.ndarray  #: (J,) the nodes that move it.
    inverse_binds: np.ndarray  #: (J, 4, 4) from the mesh's coordinates to each bone's.
    weights: sparse.csr_array  #: (V, J)

    def posed(self, world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vertices and normals, each (V, 3), given every node's `world` matrix (N, 4, 4)."""
        blended = (self.weights @ (world[self.bones] @ self.inverse_binds)[:, :3].reshape(-1, 12)).reshape(-1, 3, 4)
        vertices, normals = (rotate(blended[..., :3], rows) for rows in (self.mesh.vertices, self.mesh.vertex_normals))
        return vertices + blended[..., 3], unit(normals)


class Scene:
    """The default scene. `parents` maps each node, after its parent, to that parent or -1."""

    def __init__(self, glb: Glb) -> None:
        self.glb, self.nodes = glb, glb.document.get("nodes", [])
        if not any("skin" in node for node in self.nodes):
            raise ValueError("it has no skeleton; rig it first, or make an avatar of it with `avatar finetune`")
        self.parents: dict[int, int] = {}
        pending = [(root, -1) for root in glb.document["scenes"][glb.document.get("scene", 0)]["nodes"]]
        for index, parent in pending:
            if index not in range(len(self.nodes)):
                raise ValueError(f"its tree names node {index}, which does not exist")
            if index in self.parents:
                raise ValueError(f"node {index} is in its tree twice")
            self.parents[index] = parent
            pending += [(child, index) for child in self.nodes[index].get("children", [])]
        self.local = np.array([_matrix(node) for node in self.nodes])
        self.pieces = [piece for index in self.parents if "mesh" in self.nodes[index] for piece in self._pieces(index)]
        if not self.pieces:
            raise ValueError("its skeleton moves no triangles")

    def name(self, index: int) -> str:
        return self.nodes[index].get("name") or f"node {index}"

    def world(self, fixed: dict[int, np.ndarray]) -> np.ndarray:
        """(N + 1, 4, 4) each node's world matrix, where some are `fixed`. Last is that of -1, the world itself."""
        world = np.tile(fixed.get(-1, np.eye(4)), (len(self.nodes) + 1, 1, 1))
        for index, parent in self.parents.items():
            world[index] = fixed[index] if index in fixed else world[parent] @ self.local[index]
        return world

    def rest(self) -> np.ndarray:
        """`world` in the pose the skin was bound in, if the file was saved in another."""
        world = self.world({})
        piece = max(self.pieces, key=lambda piece: np.count_nonzero(piece.weights.sum(axis=0)))
        shares = piece.weights.sum(axis=0)
        bones, binds = piece.bones[shares > 0], piece.inverse_binds[shares > 0]
        placements = world[bones] @ binds
        turns = np.array([polar(matrix[:3, :3])[0] for matrix in placements])
        if np.ptp(turns, axis=0).max() < 0.03:
            return world
        # Meshes are modelled along the axes, so the turn that the saved pose gave this one is undone.
        upright = np.eye(4)
        upright[:3, :3] = turns[0].T * np.linalg.det(turns[0])
        return self.world({-1: upright} | dict(zip(bones, upright @ placements[0] @ np.linalg.inv(binds), strict=True)))

    def _pieces(self, index: int) -> list[Piece]:
        """A node's skinned mesh, or the rigid one that it holds for a bone. Anything else is scenery."""
        glb, node, pieces = self.glb, self.nodes[index], []
        if "skin" in node:
            skin = glb.document["skins"][node["skin"]]
            bones, binds = skin["joints"], np.tile(np.eye(4), (len(skin["joints"]), 1, 1))
            if "inverseBindMatrices" in skin:
                binds = glb.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(bones)].mT.astype(float)
        else:
            holders = {joint for skin in glb.document["skins"] for joint in skin["joints"]}
            bones, binds = [index], np.eye(4)[None]
            while bones[0] not in holders:
                bones, binds = [self.parents[bones[0]]], self.local[bones[0]] @ binds
                if bones[0] < 0:
                    return []
        for primitive in glb.document["meshes"][node["mesh"]]["primitives"]:
            if primitive.get("mode", _TRIANGLES) != _TRIANGLES:
                continue
            arrays = {name: glb.read(accessor) for name, accessor in primitive["attributes"].items()}
            count = len(arrays["POSITION"])
            faces = glb.read(primitive["indices"]) if "indices" in primitive else np.arange(count)
            mesh = trimesh.Trimesh(
                arrays["POSITION"], faces.reshape(-1, 3), vertex_normals=arrays.get("NORMAL"), process=False
            )
            columns, shares = np.zeros((count, 1), int), np.ones((count, 1))
            if "skin" in node:
                columns, shares = (
                    np.hstack([arrays[name] for name in sorted(arrays) if name.startswith(kind)])
                    for kind in ("JOINTS_", "WEIGHTS_")
                )
            shares = shares + 1e-9 * ~shares.any(axis=1, keepdims=True)
            rows = np.arange(count).repeat(shares.shape[1])
            shares = (shares / shares.sum(axis=1, keepdims=True)).ravel()
            weights = sparse.csr_array((shares, (rows, columns.ravel())), (count, len(bones)))
            pieces.append(Piece(primitive, mesh, np.array(bones), binds, weights))
        return pieces

    def colours(self) -> np.ndarray:
        """(V, 3) the base colour of the pieces' vertices, in sRGB from 0 to 255."""
        glb, colours, images = self.glb, [], {}
        for piece in self.pieces:
            attributes = piece.primitive["attributes"]
            material = glb.document["materials"][piece.primitive["material"]] if "material" in piece.primitive else {}
            surface = material.get("pbrMetallicRoughness", {})
            colour = np.tile(surface.get("baseColorFactor", [1.0] * 4)[:3], (len(piece.mesh.vertices), 1))
            if "COLOR_0" in attributes:
                colour = colour * glb.read(attributes["COLOR_0"])[:, :3]
            texture = surface.get("baseColorTexture")
            if texture and (source := glb.document["textures"][texture["index"]].get("source")) is not None:
                if source not in images:
                    images[source] = self._pixels(glb.document["images"][source])
                rows, columns, _ = images[source].shape
                places = glb.read(attributes[f"TEXCOORD_{texture.get('texCoord', 0)}"]) * (columns, rows) // 1
                x, y = places.astype(int).T
                colour = colour * (images[source][y % rows, x % columns] / 255) ** _GAMMA
            colours.append(colour)
        return (255 * np.vstack(colours).clip(0, 1) ** (1 / _GAMMA)).round().astype(np.uint8)

    def _pixels(self, image: dict[str, Any]) -> np.ndarray:
        data = (
            base64.b64decode(image["uri"].partition(",")[2]) if "uri" in image else self.glb.view(image["bufferView"])
        )
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def _matrix(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T.astype(float)
    matrix = np.eye(4)
    matrix[:3, :3] = quaternion_to_matrix(np.roll(node.get("rotation", (0, 0, 0, 1)), 1)) * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix
