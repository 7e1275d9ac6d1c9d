"""The glTF 2.0 container: a JSON document and the arrays it describes."""

import base64
import json
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import meshopt
import numpy as np

from avatar.support.files import atomic_path, reading

VERTEX_DATA, INDEX_DATA = 34962, 34963
#: Sparse, compressed and repeated data can describe far more than the file's own size.
MAX_BYTES = 2 * 1024**3
#: Of an accessor that the file does not store, and that is zero except for any sparse entries.
MAX_UNSTORED = 10_000_000
_DTYPES = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
# How the names of the extensions that a file may require begin: first those that we read, then those that move nothing.
_EXTENSIONS = (
    *(*_MESHOPT, "KHR_draco_mesh_compression", "KHR_mesh_quantization", "VRM"),
    *("KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_", "EXT_lights_", "KHR_animation_", "KHR_xmp"),
)


@dataclass(frozen=True, eq=False)
class Glb:
    """`content` is the document's first buffer. Whatever else a file holds passes through untouched."""

    document: dict[str, Any]
    content: bytearray = field(default_factory=bytearray)
    _decoded: dict[tuple[str, int], bytes] = field(default_factory=dict, init=False, repr=False)

    def item(self, kind: str, index: int) -> dict[str, Any]:
        """An entry of the document's list called `kind`."""
        if index not in range(len(self.document.get(kind, []))):
            raise ValueError(f"it refers to {kind}[{index}], which does not exist")
        return self.document[kind][index]

    def parents(self) -> dict[int, int]:
        """Maps each node, after its parent, to that parent or -1."""
        nodes, above = self.document.get("nodes", []), {}
        for index, node in enumerate(nodes):
            for child in node.get("children", []):
                self.item("nodes", child)
                if child in above:
                    raise ValueError(f"node {child} is in its tree twice")
                above[child] = index
        order = [index for index in range(len(nodes)) if index not in above]
        for index in order:
            order += nodes[index].get("children", [])
        if looped := above.keys() - set(order):
            raise ValueError(f"its tree has a loop at or above node {min(looped)}")
        return {index: above.get(index, -1) for index in order}

    def append(self, kind: str, entry: dict[str, Any]) -> int:
        """Add `entry` to the document's list called `kind`, and return its index."""
        self.document.setdefault(kind, []).append(entry)
        return len(self.document[kind]) - 1

    def add_view(self, data: bytes, target: int | None = None) -> int:
        """Append `data`, and return its buffer view's index."""
        view = {"buffer": 0, "byteOffset": len(self.content), "byteLength": len(data)}
        self.content.extend(data + bytes(-len(data) % 4))
        return self.append("bufferViews", view | ({"target": target} if target else {}))

    def add(self, values: np.ndarray, dtype: str = "<f4", target: int | None = None) -> int:
        """Append one element for each row of `values`, and return their accessor's index."""
        rows = np.asarray(values, dtype).reshape(len(values), -1)
        accessor = {
            "bufferView": self.add_view(rows.tobytes(), target),
            "componentType": next(code for code, name in _DTYPES.items() if name == dtype),
            "type": next(name for name, width in _WIDTHS.items() if width == rows.shape[1]),
            "count": len(rows),
            "min": rows.min(axis=0).tolist(),
            "max": rows.max(axis=0).tolist(),
        }
        return self.append("accessors", accessor)

    def view(self, index: int) -> memoryview:
        """The bytes of a buffer view, decompressed."""
        view = self.item("bufferViews", index)
        packed = next((view["extensions"][name] for name in _MESHOPT if name in view.get("extensions", {})), None)
        if packed is None:
            return self._span(view)
        if ("view", index) not in self._decoded:
            check_size(packed["count"] * packed["byteStride"])
            data, layout = bytes(self._span(packed)), (packed["count"], packed["byteStride"], packed["mode"])
            with reading(f"buffer view {index}", "readable meshopt data"):
                self._decoded["view", index] = meshopt.decode_gltf_buffer(data, *layout, packed.get("filter")).tobytes()
        return memoryview(self._decoded["view", index])

    def _span(self, span: dict[str, Any]) -> memoryview:
        index, start, length = span["buffer"], span.get("byteOffset", 0), span["byteLength"]
        if index and ("buffer", index) not in self._decoded:
            self._decoded["buffer", index] = embedded(self.item("buffers", index)["uri"])
        buffer = self._decoded["buffer", index] if index else self.content
        if not 0 <= start <= start + length <= len(buffer):
            raise ValueError(f"it refers to bytes {start:,} to {start + length:,} of a buffer that has {len(buffer):,}")
        return memoryview(buffer)[start : start + length]

    def read(self, index: int, unpacked: np.ndarray | None = None) -> np.ndarray:
        """(count, width) the values of an accessor. An extension may have `unpacked` its elements from elsewhere."""
        accessor = self.item("accessors", index)
        dtype, shape = np.dtype(_DTYPES[accessor["componentType"]]), (accessor["count"], _WIDTHS[accessor["type"]])
        check_size(shape[0] * shape[1] * dtype.itemsize)
        if unpacked is not None:
            values = unpacked.astype(dtype).reshape(-1, shape[1])
        elif "bufferView" in accessor:
            values = self._elements(accessor, dtype, shape)
        elif shape[0] > MAX_UNSTORED:
            raise ValueError(f"accessor {index} has {shape[0]:,} elements and no data; the limit is {MAX_UNSTORED:,}")
        else:
            values = np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            indices, count = sparse["indices"], sparse["count"]
            rows = self._elements(indices, np.dtype(_DTYPES[indices["componentType"]]), (count, 1))[:, 0]
            values[rows] = self._elements(sparse["values"], dtype, (count, shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _elements(self, source: dict[str, Any], dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        size, data, start = shape[1] * dtype.itemsize, self.view(source["bufferView"]), source.get("byteOffset", 0)
        stride = self.item("bufferViews", source["bufferView"]).get("byteStride") or size
        if start < 0 or stride < size or start + (shape[0] - 1) * stride + size > len(data):
            raise ValueError(f"buffer view {source['bufferView']} does not hold its {shape[0]:,} elements")
        return np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize)).copy()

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
    """A GLB file that requires no extension unknown to us."""
    with path.open("rb") as file:
        magic, version, length, text_length = struct.unpack("<4sIII4x", file.read(20).ljust(20))
        if (magic, version) != (b"glTF", 2):
            raise ValueError("it is not binary glTF 2.0; export it as .glb")
        if length > (size := path.stat().st_size):
            raise ValueError(f"it has {size:,} of its {length:,} bytes; is it cut short?")
        check_size(size)
        with reading("its first chunk", "JSON"):
            document = json.loads(file.read(min(text_length, size)))
        chunk_length, kind = struct.unpack("<I4s", file.read(8).ljust(8))
        content = bytearray(file.read(min(chunk_length, size)) if kind == b"BIN\0" else b"")
    return _checked(document, content)


def read_gltf(path: Path) -> Glb:
    """A .gltf file, with the buffers that it keeps in files in or below its own folder. Images are not read."""
    check_size(size := path.stat().st_size)
    with reading("it", "JSON"):
        document = json.loads(path.read_bytes())
    contents = {}
    for index, buffer in enumerate(document.get("buffers", [])):
        if not buffer.get("uri", "data:").startswith("data:"):
            name = Path(unquote(buffer.pop("uri")))
            if name.anchor or ".." in name.parts or not os.path.isfile(file := path.parent / name):  # noqa: PTH113
                raise ValueError(f"it needs the file {str(name)[:80]!r}, which must be in or below its own folder")
            check_size(size := size + file.stat().st_size)
            contents["buffer", index] = file.read_bytes()
    glb = _checked(document, bytearray(contents.pop(("buffer", 0), b"")))
    glb._decoded.update(contents)
    return glb


def _checked(document: dict[str, Any], content: bytearray) -> Glb:
    lists = ("animations", "accessors", "bufferViews", "buffers")
    if not all(isinstance(document.get(kind, []), list) for kind in lists):
        raise ValueError(f"its {', '.join(lists)} must be lists")
    if unknown := [name for name in document.get("extensionsRequired", []) if not name.startswith(_EXTENSIONS)]:
        raise ValueError(f"it requires the extension {unknown[0]}, which we cannot read; export it without")
    if document.get("buffers") and "uri" in document["buffers"][0]:
        content = bytearray(embedded(document["buffers"][0]["uri"]))
    content.extend(bytes(-len(content) % 4))
    return Glb(document, content)


def embedded(uri: str) -> bytes:
    """The content of a data URI. No other kind is followed."""
    check_embedded(uri)
    return base64.b64decode(uri.partition(",")[2])


def check_embedded(uri: str) -> None:
    if not uri.startswith("data:"):
        raise ValueError(f"it needs the separate file {uri[:80]!r}; export it as one self-contained .glb")


def check_size(size: int) -> None:
    """Refuse to unpack `size` bytes, if that is too many."""
    if size > MAX_BYTES:
        raise ValueError(f"it unpacks to at least {size:,} bytes, over the limit of {MAX_BYTES:,}")


@contextmanager
def validating(kind: str = "glTF") -> Iterator[None]:
    """Turn whatever a damaged document leads to into a ValueError."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"it is not valid {kind}: {error} is missing, or is not a value that it allows") from None
    except (TypeError, AttributeError) as error:
        raise ValueError(f"it is not valid {kind}: a value is of the wrong type ({error})") from None
    except (LookupError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"it is not valid {kind}: {error!r}") from None
