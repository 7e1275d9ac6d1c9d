"""Reading point clouds and meshes, as a sample of their points that fits in memory whatever the file's size."""

import codecs
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import trimesh
from numpy.typing import ArrayLike

from avatar.files import reading

#: The suffixes that `read_scan` reads.
SUFFIXES = (".ply", ".obj", ".glb", ".stl", ".xyz", ".npy")
SAMPLE = 200_000
#: Meshes, unlike clouds, are read whole.
MAX_MESH_BYTES = 2 * 1024**3
_SEED = 0x5CA9  # not 0: points that were themselves drawn with seed 0 would be sorted by it, not shuffled
_ROWS = 200_000  # read at once
_FARTHEST = 1e15  # scanners mark a missing return with the largest float, as well as with NaN
_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_PLY_TYPES |= {"float": "f4", "double": "f8"}


@dataclass(frozen=True, eq=False)
class Scan:
    """Points in the frame and unit of their source, in random order."""

    points: np.ndarray  #: (N, 3) a uniform sample of a cloud's finite rows, or of a mesh's area.
    normals: np.ndarray | None  #: (N, 3) of a mesh's triangles. A cloud has none.
    total: int  #: The source's finite points or vertices.
    dropped: int  #: Its rows that were not finite.


#: A file, (N, 3) points, a trimesh geometry or scene, or a Scan.
ScanLike = Scan | str | os.PathLike[str] | trimesh.parent.Geometry | ArrayLike


@np.errstate(invalid="ignore", over="ignore")  # rows that are not finite are expected
def read_scan(source: ScanLike, limit: int = SAMPLE) -> Scan:
    """At most `limit` points of a PLY, OBJ, GLB, STL, XYZ or NPY file, a trimesh geometry, or an array (N, 3).

    An array may also be a depth camera's (H, W, 3), and columns after the third, such as colours, are ignored.
    """
    if isinstance(source, Scan):
        normals = None if source.normals is None else source.normals[:limit]
        return Scan(source.points[:limit], normals, source.total, source.dropped)
    if isinstance(source, trimesh.parent.Geometry):
        return _sample_geometry(source, limit)
    if not isinstance(source, str | os.PathLike):
        return _sample_rows(_array_rows(np.asarray(source)), limit)
    path = Path(source)
    try:
        return _read_file(path, limit)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_file(path: Path, limit: int) -> Scan:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if path.is_dir():
        raise ValueError("this is a folder, not a scan")
    if suffix not in SUFFIXES:
        raise ValueError(f"a scan's name must end in one of {', '.join(SUFFIXES)}")
    if not size:
        raise ValueError("the file is empty")
    with path.open("rb") as file:
        rows = None
        if suffix == ".npy":
            rows = _npy_rows(file, path)
        elif suffix == ".ply":
            rows = _ply_rows(file)
        elif suffix == ".xyz" or (suffix == ".obj" and not _has_faces(file)):
            file.seek(0)
            encoding = "utf-16" if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
            with path.open(encoding=encoding, errors="replace") as text:
                lines = text if suffix == ".xyz" else (line[2:] for line in text if line.startswith(("v ", "v\t")))
                return _sample_rows(_text_rows(lines), limit)
        if rows is not None:
            return _sample_rows(rows, limit)
    if size > MAX_MESH_BYTES:
        raise ValueError(f"the mesh has {size:,} bytes, over the limit of {MAX_MESH_BYTES:,}; save it as a point cloud")
    with reading("this", f"a readable {suffix[1:].upper()} file"):
        return _sample_geometry(trimesh.load_scene(path, process=False, skip_materials=True), limit)


def _has_faces(file: BinaryIO) -> bool:
    return any(re.search(rb"(?m)^\s*f\s", block + file.readline()) for block in iter(lambda: file.read(1 << 22), b""))


def _array_rows(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.dtype.kind not in "fiu" or array.ndim not in (2, 3) or array.shape[-1] < 3 or array.shape[-1] > 16:
        raise ValueError(f"points must be numbers with shape (N, 3), not {array.dtype} with shape {array.shape}")
    step = max(1, _ROWS // max(1, array[:1, ..., 0].size))
    for start in range(0, len(array), step):
        yield array[start : start + step, ..., :3].reshape(-1, 3)


def _npy_rows(file: BinaryIO, path: Path) -> Iterator[np.ndarray]:
    if file.read(6) != np.lib.format.MAGIC_PREFIX:
        raise ValueError("this is not a .npy file")
    with reading("this", "a readable .npy file"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    for rows in _array_rows(array):
        yield rows
        if hasattr(mmap, "MADV_DONTNEED"):  # or the pages already read would stay resident
            array.base.madvise(mmap.MADV_DONTNEED)


def _text_rows(lines: Iterable[str], columns: tuple[int, ...] = (0, 1, 2)) -> Iterator[np.ndarray]:
    """Numbers separated by spaces, commas or semicolons, after any header lines."""
    lines = iter(lines)
    for line in islice(lines, 100):
        if re.match(r"(?i)\s*(\"?([-+.\d][-+.,\de]*|nan|inf)\"?([\s,;]+|$)){3}", line):
            break
    else:
        raise ValueError("no line near the top starts with three numbers, x y z")
    # Where something else separates the numbers, a comma between digits is a decimal comma.
    decimal = ";" in line or ("," in line and re.search(r"\d\s+[-+\d]", line) and "." not in line)
    table = str.maketrans({",": "." if decimal else " ", ";": " ", '"': " "})
    lines = chain([line], lines)
    while block := "".join(islice(lines, _ROWS)):
        if block := block.translate(table).strip():
            yield np.loadtxt(block.splitlines(), usecols=columns, ndmin=2, comments="#")


def _ply_rows(file: BinaryIO) -> Iterator[np.ndarray] | None:
    """The vertices of a PLY cloud, a block at a time, or None if the file is a mesh."""
    header, end, _ = file.read(1 << 16).partition(b"end_header")
    text = header.decode("ascii", "replace")
    elements = re.findall(r"(?m)^element\s+(\w+)\s+(\d+)\s*((?:^(?!element).*\n)*)", text)
    if not end or not elements:
        raise ValueError("this is not a PLY file: it has no complete header")
    if elements[0][0] != "vertex" or any(name == "face" and int(count) for name, count, _ in elements):
        return None
    count, properties = int(elements[0][1]), re.findall(r"(?m)^property\s+(\w+)\s+(\S+)", elements[0][2])
    names = [name for _, name in properties]
    if not {"x", "y", "z"} <= set(names):
        raise ValueError(f"its vertices have no x, y and z, only {', '.join(names)}")
    file.seek(len(header))
    file.readline()
    if re.search(r"format\s+ascii", text):
        lines = (line.decode("ascii", "replace") for line in islice(file, count))
        return _counted(_text_rows(lines, tuple(map(names.index, "xyz"))) if count else iter(()), count)
    try:
        layout = np.dtype([(name, _PLY_TYPES.get(kind, kind)) for kind, name in properties])
    except TypeError as error:
        raise ValueError(f"its vertices have a property that cannot be read: {error}") from None
    layout = layout.newbyteorder(">" if "binary_big_endian" in text else "<")
    blocks = (np.fromfile(file, layout, min(_ROWS, count - start)) for start in range(0, count, _ROWS))
    return _counted((np.column_stack([block[axis] for axis in "xyz"]) for block in blocks), count)


def _counted(blocks: Iterator[np.ndarray], expected: int) -> Iterator[np.ndarray]:
    found = 0
    for block in blocks:
        if not len(block):
            break
        found += len(block)
        yield block
    if found < expected:
        raise ValueError(f"the file is cut short: it has {found:,} of its {expected:,} points")


def _sample_rows(blocks: Iterable[np.ndarray], limit: int) -> Scan:
    """Each finite row draws a lot, and the `limit` lowest lots are kept."""
    rng, points, lots, total, dropped, bar = np.random.default_rng(_SEED), np.empty((0, 3)), np.empty(0), 0, 0, 1.0
    for block in blocks:
        finite = np.logical_and.reduce([np.abs(column, dtype=float) < _FARTHEST for column in block.T])
        total, dropped = total + int(finite.sum()), dropped + int((~finite).sum())
        drawn = rng.random(len(block))
        kept = finite & (drawn < bar)
        points, lots = np.concatenate([points, block[kept]]), np.concatenate([lots, drawn[kept]])
        if len(lots) > 2 * limit:
            bar = np.partition(lots, limit)[limit]
            points, lots = points[lots < bar], lots[lots < bar]
    return Scan(points[np.argsort(lots)[:limit]], None, total, dropped)


def _sample_geometry(geometry: trimesh.parent.Geometry, limit: int) -> Scan:
    scene = geometry if isinstance(geometry, trimesh.Scene) else trimesh.Scene(geometry)
    clouds, faces, start = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        piece = scene.geometry[name]
        if isinstance(piece, trimesh.Trimesh | trimesh.PointCloud):
            clouds.append(np.asarray(piece.vertices) @ transform[:3, :3].T + transform[:3, 3])
            corners = np.asarray(getattr(piece, "faces", faces[0]), int).reshape(-1, 3)
            if corners.size and not 0 <= corners.min() <= corners.max() < len(clouds[-1]):
                raise ValueError("the mesh is damaged: a face names a vertex that does not exist")
            faces.append(corners[:, :: -1 if np.linalg.det(transform) < 0 else 1] + start)
            start += len(clouds[-1])
    vertices, corners = np.concatenate(clouds), np.concatenate(faces)
    finite = np.all(np.abs(vertices) < _FARTHEST, axis=1)
    corners = corners[finite[corners].all(axis=1)]
    blocks = np.array_split(corners, len(corners) // _ROWS + 1)
    areas = np.concatenate([trimesh.triangles.area(vertices[block]) for block in blocks])
    if not areas.sum() > 0:
        return _sample_rows(_array_rows(vertices), limit)
    rng = np.random.default_rng(_SEED)
    triangles = vertices[corners[rng.choice(len(corners), limit, p=areas / areas.sum())]]
    points = np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), limit), triangles)
    normals = trimesh.triangles.cross(triangles)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Scan(points, normals, int(finite.sum()), int((~finite).sum()))
