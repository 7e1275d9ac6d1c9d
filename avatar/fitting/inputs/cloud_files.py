"""What each kind of scan file holds: a cloud's points a block at a time, a camera's image, or a whole mesh."""

import io
import mmap
import re
import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import trimesh
from PIL.PngImagePlugin import PngImageFile

from avatar.fitting.inputs.npy import open_npy
from avatar.fitting.inputs.ply import Ply
from avatar.fitting.inputs.tables import ROWS, Layout, parse_rows, table_rows
from avatar.gltf.surface import read_surface
from avatar.support.files import reading

#: Meshes and PCD files, unlike other clouds, are read whole.
MAX_MESH_BYTES = 2 * 1024**3
MAX_PIXELS = 4096**2
#: Vertices (V, 3) and faces (F, 3).
Mesh = tuple[np.ndarray, np.ndarray]
#: Given a file and the path at which it was opened, blocks (n, 3) of a cloud, an array for `read_scan`, or a mesh.
Reader = Callable[[BinaryIO, Path], Iterator[np.ndarray] | np.ndarray | Mesh]


def array_rows(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.dtype.kind not in "fiu" or array.ndim not in (2, 3) or array.shape[-1] < 3 or array.shape[-1] > 16:
        raise ValueError(f"points must be numbers with shape (N, 3), not {array.dtype} with shape {array.shape}")
    step = max(1, ROWS // max(1, array[:1, ..., 0].size))
    for start in range(0, len(array), step):
        yield array[start : start + step, ..., :3].reshape(-1, 3)
        if isinstance(array.base, mmap.mmap) and not array.flags.writeable and hasattr(mmap, "MADV_DONTNEED"):
            array.base.madvise(mmap.MADV_DONTNEED)  # or the pages already read would stay resident


def flattened(geometry: trimesh.parent.Geometry) -> Mesh:
    """The meshes and clouds of a trimesh geometry or scene, where its nodes put them."""
    scene = geometry if isinstance(geometry, trimesh.Scene) else trimesh.Scene(geometry)
    clouds, faces, start = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        piece = scene.geometry[name]
        if isinstance(piece, trimesh.Trimesh | trimesh.PointCloud):
            clouds.append(np.asarray(piece.vertices) @ transform[:3, :3].T + transform[:3, 3])
            corners = _checked(np.asarray(getattr(piece, "faces", faces[0]), int).reshape(-1, 3), len(clouds[-1]))
            faces.append(corners[:, :: -1 if np.linalg.det(transform) < 0 else 1] + start)
            start += len(clouds[-1])
    return np.concatenate(clouds), np.concatenate(faces)


def _checked(faces: np.ndarray, vertices: int) -> np.ndarray:
    if faces.size and not 0 <= faces.min() <= faces.max() < vertices:
        raise ValueError("the mesh is damaged: a face names a vertex that does not exist")
    return faces


def _check_mesh_size(path: Path) -> None:
    if (size := path.stat().st_size) > MAX_MESH_BYTES:
        raise ValueError(f"the mesh has {size:,} bytes, over the limit of {MAX_MESH_BYTES:,}; save it as a point cloud")


def _text(file: BinaryIO) -> io.TextIOWrapper:
    """Only comments and names are ever anything but ASCII, so those that are not UTF-8 do no harm."""
    file.seek(0)
    return io.TextIOWrapper(file, "utf-8-sig", "replace")


def _by_trimesh(data: bytes, kind: str) -> Mesh:
    with reading("this", f"a readable {kind.upper()} file"):
        return flattened(trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True))


def _table(file: BinaryIO, path: Path) -> Iterator[np.ndarray]:
    with _text(file) as lines:
        yield from table_rows(lines)


def _pts(file: BinaryIO, path: Path) -> Iterator[np.ndarray]:
    """A table in which the points of each scanner position follow their count, on a line of its own."""
    promised = found = 0

    def without_counts(line: str) -> str:
        nonlocal promised
        if not line.strip().isdecimal():
            return line
        promised += int(line)
        return "\n"

    with _text(file) as lines:
        for rows in table_rows(map(without_counts, lines)):
            found += len(rows)
            yield rows
    if found < promised:
        raise ValueError(f"the file is cut short: it has {found:,} of its {promised:,} points")


def _npy(file: BinaryIO, path: Path) -> np.ndarray:
    return open_npy(path)


def _png(file: BinaryIO, path: Path) -> np.ndarray:
    with reading("this", "a readable PNG file"), PngImageFile(file) as image:
        if image.mode == "I;16" and image.width * image.height <= MAX_PIXELS:
            return np.asarray(image)
    if image.mode == "I;16":
        raise ValueError(f"the image has {image.width:,} x {image.height:,} pixels, over the limit of {MAX_PIXELS:,}")
    raise ValueError("this is a picture, not a depth image, which has one channel of 16 bits")


def _pcd(file: BinaryIO, path: Path) -> np.ndarray:
    from pypcd4 import MetaData, PointCloud  # it imports pydantic, which is slow

    # The library allocates whatever the header asks for, and takes a binary file that is cut short for a smaller one.
    with reading("this", "a readable PCD file"):
        top = file.read(1 << 16)
        if not (end := re.search(rb"(?m)^DATA (\w+)[ \r]*\n", top)):
            raise ValueError("it has no header that ends in a DATA line")
        try:
            # Only ten lines count for the library, which without a DATA line among them expects compressed data.
            lines = [line.strip() for line in top[: end.end()].decode().split("\n")]
            lines = [line for line in lines if line and not line.startswith("#")]
            if len(lines) > 10 or any(line.startswith("DATA") for line in lines[:-1]):
                raise ValueError
            header = MetaData.parse_header(lines)
            width = sum(size * count for size, count in zip(header.size, header.count, strict=True))
        except ValueError:
            raise ValueError("its header has a line that is missing, surplus or damaged") from None
        packed = int.from_bytes(top[end.end() + 4 : end.end() + 8], "little") if b"compressed" in end[1] else 0
        if max(header.points * width, packed, path.stat().st_size) > MAX_MESH_BYTES or width > 1 << 14:
            raise ValueError(f"its points take over {MAX_MESH_BYTES:,} bytes; save them as PLY")
        if packed and (packed != header.points * width or packed > 100 * path.stat().st_size):
            raise ValueError("its header and its data disagree in size")
        if not {"x", "y", "z"} <= set(header.fields):
            raise ValueError(f"its fields are {', '.join(header.fields)}, not x, y and z")
        compressed = int.from_bytes(top[end.end() : end.end() + 4], "little")
        stored = {b"binary": header.points * width, b"ascii": 0}.get(end[1], 8 + compressed if header.points else 0)
        if path.stat().st_size < end.end() + stored:
            raise ValueError("it is cut short")
        file.seek(0)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # for a text file with no rows
            rows = np.atleast_1d(PointCloud.from_fileobj(file).pc_data)  # type: ignore[arg-type]
    if len(rows) != header.points:
        raise ValueError(f"it has {len(rows):,} of its {header.points:,} points; is it cut short?")
    points = np.column_stack([rows[axis] for axis in "xyz"])
    return points.reshape(header.height, header.width, 3) if header.height * header.width == len(rows) > 0 else points


def _ply(file: BinaryIO, path: Path) -> Iterator[np.ndarray] | Mesh:
    if not (ply := Ply(file)).has_faces:
        return ply.points()
    _check_mesh_size(path)
    vertices, faces = ply.mesh()
    return vertices, _checked(faces, len(vertices))


def _obj(file: BinaryIO, path: Path) -> Iterator[np.ndarray] | Mesh:
    blocks = (block + file.readline() for block in iter(lambda: file.read(1 << 22), b""))
    if not any(re.search(rb"[\r\n][ \t]*f[ \t]", b"\n" + block) for block in blocks):
        return _obj_points(file)
    _check_mesh_size(path)
    with _text(file) as text:
        return _by_trimesh(text.read().encode(), "obj")


def _obj_points(file: BinaryIO) -> Iterator[np.ndarray]:
    with _text(file) as text:
        lines = (line if line.lstrip().startswith(("v ", "v\t")) else "\n" for line in text)
        number, first = next(((number, line) for number, line in enumerate(lines, 1) if line != "\n"), (0, ""))
        if not first:
            raise ValueError("no line holds a vertex, v x y z, in UTF-8 text")
        width = max(4, len(first.partition("#")[0].split()))
        yield from parse_rows(chain([first], lines), Layout(None, width, (1, 2, 3)), number)


def _stl(file: BinaryIO, path: Path) -> Mesh:
    _check_mesh_size(path)
    top = file.read(512)
    if b"\0" in top:  # a binary file's header may start with "solid" too
        size, found = 84 + 50 * int.from_bytes(top[80:84], "little"), path.stat().st_size
        if found < size:
            raise ValueError(f"it has {found:,} of a binary STL's {size:,} bytes; is it cut short?")
        file.seek(0)
        return _by_trimesh(file.read(size), "stl")
    with _text(file) as lines:
        text = lines.read()
    if "endsolid" not in text[-1024:].lower():
        raise ValueError("it does not end with an STL's 'endsolid'; is it cut short?")
    return _by_trimesh(text.encode(), "stl")


def _glb(file: BinaryIO, path: Path) -> Mesh:
    return read_surface(path)


READERS: dict[str, Reader] = {".ply": _ply, ".obj": _obj, ".glb": _glb, ".stl": _stl, ".npy": _npy, ".pts": _pts}
READERS |= {".pcd": _pcd, ".png": _png} | dict.fromkeys((".xyz", ".csv", ".txt"), _table)
