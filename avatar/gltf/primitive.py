"""One primitive of a glTF mesh: its vertex attributes and its triangles."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import DracoPy
import numpy as np
import trimesh

from avatar.support.files import reading
from avatar.support.glb import Glb

POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 0, 4, 5, 6


class Primitive:
    """In the mesh's own coordinates, with its morph targets blended in by `morph_weights`."""

    def __init__(self, glb: Glb, entry: dict[str, Any], morph_weights: Sequence[float], mirrored: bool) -> None:
        self.glb, self.entry, self.morph_weights = glb, entry, morph_weights
        self._packed = entry.get("extensions", {}).get("KHR_draco_mesh_compression")
        self.vertices = self.attribute("POSITION")  #: (V, 3)
        if self.vertices.shape[1] != 3:
            raise ValueError("its positions are not three-dimensional")
        #: (F, 3), anticlockwise from outside once placed by a node, which may be `mirrored`. Points have none.
        self.faces = self._triangles()[:, :: -1 if mirrored else 1]
        self._mirrored = mirrored
        if self.faces.size and not 0 <= self.faces.min() <= self.faces.max() < len(self.vertices):
            raise ValueError("a face names a vertex that does not exist")

    def attribute(self, name: str) -> np.ndarray:
        """(V, width) the attribute called `name`, such as "TEXCOORD_0"."""
        unpacked = None
        if self._packed and name in self._packed["attributes"]:
            unpacked = self._draco.get_attribute_by_unique_id(self._packed["attributes"][name])["data"]
        values = self.glb.read(self.entry["attributes"][name], unpacked)
        for weight, target in zip(self.morph_weights, self.entry.get("targets", []), strict=False):
            if weight and name in target:
                deltas = self.glb.read(target[name])
                width = min(values.shape[1], deltas.shape[1])  # either colour may lack its alpha
                values = values[:, :width] + float(weight) * deltas[:, :width]
        return values

    @cached_property
    def normals(self) -> np.ndarray:
        """(V, 3) the file's own, or else those of the faces."""
        if "NORMAL" in self.entry["attributes"] and np.isfinite(normals := self.attribute("NORMAL")).all():
            return normals
        faces = self.faces[:, :: -1 if self._mirrored else 1]
        return trimesh.Trimesh(self.vertices, faces, process=False).vertex_normals

    @cached_property
    def _draco(self) -> Any:
        data = bytes(self.glb.view(self._packed["bufferView"]))
        with reading(f"buffer view {self._packed['bufferView']}", "readable Draco data"):
            return DracoPy.decode(data)

    def _triangles(self) -> np.ndarray:
        mode = self.entry.get("mode", TRIANGLES)
        if mode == POINTS:
            return np.empty((0, 3), int)
        if self._packed:
            return self._draco.faces.astype(int)
        indices = self.glb.read(self.entry["indices"]) if "indices" in self.entry else np.arange(len(self.vertices))
        indices = indices.ravel().astype(int)
        if mode == TRIANGLES:
            if len(indices) % 3:
                raise ValueError(f"a list of triangles has {len(indices):,} corners, which is no multiple of three")
            return indices.reshape(-1, 3)
        step = np.arange(len(indices) - 2)
        if mode == TRIANGLE_STRIP:
            return indices[np.column_stack([step, step + 1 + step % 2, step + 2 - step % 2])]
        return indices[np.column_stack([step + 1, step + 2, np.zeros_like(step)])]
