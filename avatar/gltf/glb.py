"""The binary glTF 2.0 container: a JSON document and the arrays it describes."""

import json
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from avatar.files import atomic_path

VERTEX_DATA, INDEX_DATA = 34962, 34963
_DTYPES = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_COMPRESSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}


@dataclass(frozen=True, eq=False)
class Glb:
    """`content` is the document's first buffer. Whatever else a file holds passes through untouched."""

    document: dict[str, Any]
    content: bytearray = field(default_factory=bytearray)

    def append(self, kind: str, entry: dict[str, Any]) -> int:
        """Add `entry` to the document's list called `kind`, and return its index."""
        self.document.setdefault(kind, []).append(entry)
        return len(self.document[kind]) - 1

    def add(self, values: np.ndarray, dtype: str = "<f4", target: int | None = None) -> int:
        """Append one element for each row of `values`, and return their accessor's index."""
        rows = np.asarray(values, dtype).reshape(len(values), -1)
        view = {"buffer": 0, "byteOffset": len(self.content), "byteLength": rows.nbytes}
        self.content.extend(rows.tobytes() + bytes(-rows.nbytes % 4))
        accessor = {
            "bufferView": self.append("bufferViews", view | ({"target": target} if target else {})),
            "componentType": next(code for code, name in _DTYPES.items() if name == dtype),
            "type": next(name for name, width in _WIDTHS.items() if width == rows.shape[1]),
            "count": len(rows),
            "min": rows.min(axis=0).tolist(),
            "max": rows.max(axis=0).tolist(),
        }
        return self.append("accessors", accessor)

    def view(self, index: int) -> bytearray:
        view = self.document["bufferViews"][index]
        if view["buffer"]:
            raise ValueError("it has data outside its binary chunk; export it as one self-contained .glb")
        start = view.get("byteOffset", 0)
        return self.content[start : start + view["byteLength"]]

    def read(self, index: int) -> np.ndarray:
        """(count, width) the values of an accessor."""
        accessor = self.document["accessors"][index]
        values = self._rows(accessor)
        if sparse := accessor.get("sparse"):
            rows = self._rows({"count": sparse["count"], "type": "SCALAR"} | sparse["indices"])[:, 0]
            values[rows] = self._rows(accessor | {"count": sparse["count"], "byteOffset": 0} | sparse["values"])
        if not np.isfinite(values).all():
            raise ValueError(f"accessor {index} holds values that are not finite")
        return values / np.iinfo(values.dtype).max if accessor.get("normalized") else values

    def _rows(self, accessor: dict[str, Any]) -> np.ndarray:
        dtype, width = np.dtype(_DTYPES[accessor["componentType"]]), _WIDTHS[accessor["type"]]
        stride = self.document["bufferViews"][accessor["bufferView"]].get("byteStride", width * dtype.itemsize)
        data, start = self.view(accessor["bufferView"]), accessor.get("byteOffset", 0)
        return np.ndarray((accessor["count"], width), dtype, data, start, (stride, dtype.itemsize))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the file atomically."""
        buffers = [{"byteLength": len(self.content)}, *self.document.get("buffers", [])[1:]]
        text = json.dumps(self.document | {"buffers": buffers}, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 4)
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            file.write(struct.pack("<4sII", b"glTF", 2, 28 + len(text) + len(self.content)))
            for kind, chunk in ((b"JSON", text), (b"BIN\0", self.content)):
                file.write(struct.pack("<I4s", len(chunk), kind) + chunk)


def read_glb(path: Path) -> Glb:
    """A self-contained, uncompressed GLB file."""
    with path.open("rb") as file:
        magic, version, length, text_length = struct.unpack("<4sIII4x", file.read(20).ljust(20))
        if (magic, version) != (b"glTF", 2):
            raise ValueError("it is not binary glTF 2.0; export it as .glb")
        if length > (size := path.stat().st_size):
            raise ValueError(f"it has {size:,} of its {length:,} bytes; is it cut short?")
        document = json.loads(file.read(min(text_length, size)))
        content = file.read(min(int.from_bytes(file.read(8)[:4], "little"), size))
    if not all(isinstance(document.get(kind, []), list) for kind in ("animations", "accessors", "bufferViews")):
        raise ValueError("its animations, accessors and buffer views must be lists")
    if packed := _COMPRESSIONS & set(document.get("extensionsRequired", [])):
        raise ValueError(f"its meshes are packed with {packed.pop()}; export it without compression")
    for entry in document.get("buffers", [])[:1] + document.get("images", []):
        if not entry.get("uri", "data:image").startswith("data:image"):
            raise ValueError(f"it needs the separate file {entry['uri'][:80]!r}; export it as one self-contained .glb")
    return Glb(document, bytearray(content + bytes(-len(content) % 4)))
