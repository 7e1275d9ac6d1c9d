"""The points of PLY, OBJ, XYZ and NPY clouds, a block at a time. trimesh would read them whole."""

import mmap
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from avatar.files import reading

ROWS = 200_000  # read at once
_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_PLY_TYPES |= {"float": "f4", "double": "f8"}


def file_rows(file: BinaryIO, path: Path) -> Iterator[np.ndarray] | None:
    """Blocks (n, 3) of the cloud in `file`, which was opened at `path`, or None if it is a mesh."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _npy_rows(file, path)
    if suffix == ".ply":
        return _ply_rows(file)
    if suffix == ".xyz":
        return _text_rows(_lines(path))
    if suffix == ".obj" and not _has_faces(file):
        return _text_rows(line[2:] for line in _lines(path) if line.startswith(("v ", "v\t")))
    return None


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        yield from text


def _has_faces(file: BinaryIO) -> bool:
    return any(re.search(rb"(?m)^\s*f\s", block + file.readline()) for block in iter(lambda: file.read(1 << 22), b""))


def array_rows(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.dtype.kind not in "fiu" or array.ndim not in (2, 3) or array.shape[-1] < 3 or array.shape[-1] > 16:
        raise ValueError(f"points must be numbers with shape (N, 3), not {array.dtype} with shape {array.shape}")
    step = max(1, ROWS // max(1, array[:1, ..., 0].size))
    for start in range(0, len(array), step):
        yield array[start : start + step, ..., :3].reshape(-1, 3)


def _npy_rows(file: BinaryIO, path: Path) -> Iterator[np.ndarray]:
    if file.read(6) != np.lib.format.MAGIC_PREFIX:
        raise ValueError("this is not a .npy file")
    with reading("this", "a readable .npy file"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    for rows in array_rows(array):
        yield rows
        if hasattr(mmap, "MADV_DONTNEED"):  # or the pages already read would stay resident
            array.base.madvise(mmap.MADV_DONTNEED)


def _text_rows(lines: Iterable[str], columns: tuple[int, ...] | None = None) -> Iterator[np.ndarray]:
    """Numbers separated by spaces, commas or semicolons, after any header lines."""
    lines, header = iter(lines), ""
    for line in islice(lines, 100):
        if re.match(r"(?i)\s*(\"?([-+.\d][-+.,\de]*|nan|inf)\"?([\s,;]+|$)){3}", line):
            break
        header = line if line.strip() else header
    else:
        raise ValueError("no line near the top starts with three numbers, x y z, in UTF-8 text")
    # Where something else separates the numbers, a comma between digits is a decimal comma.
    decimal = ";" in line or ("," in line and re.search(r"\d\s+[-+\d]", line) and "." not in line)
    table = str.maketrans({",": "." if decimal else " ", ";": " ", '"': " "})
    width = len(line.partition("#")[0].translate(table).split())
    columns = columns or _named_columns(header, width)
    lines = chain([line], lines)
    while block := "".join(islice(lines, ROWS)):
        if block := re.sub("#.*", "", block).translate(table).strip():
            rows = np.loadtxt(block.splitlines(), usecols=columns, ndmin=2)
            if len(block.split()) != width * len(rows):  # the columns would shift
                raise ValueError(f"not every row has {width} values; look for empty cells and thousands separators")
            yield rows


def _named_columns(header: str, count: int) -> tuple[int, ...]:
    """Where x, y and z are if `header` names all `count` columns, and otherwise the first three."""
    names = re.findall(r"\w+", re.sub(r"\(.*?\)|\[.*?\]", "", header.lower()))  # less units, as in "x (mm)"
    if len(names) == count - 1 and header.lstrip('"').startswith((",", ";", "\t")):  # pandas' unnamed index
        names.insert(0, "")
    return tuple(map(names.index, "xyz")) if len(names) == count and {*"xyz"} <= {*names} else (0, 1, 2)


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
    blocks = (np.fromfile(file, layout, min(ROWS, count - start)) for start in range(0, count, ROWS))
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
