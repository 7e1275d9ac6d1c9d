"""PLY clouds and meshes, a block at a time.

trimesh reads a cloud whole, takes a text file that is cut short for a smaller mesh, and fails on a binary file whose
lists differ in length, as those of mixed quads and triangles or of photogrammetry's views do.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

import numpy as np

from avatar.fitting.inputs.tables import ROWS, Layout, parse_rows

_TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_TYPES |= {np.dtype(code).name: code for code in "bBhHiIqQfd"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_BYTES, _BLOCK_BYTES = 1 << 20, 1 << 21


@dataclass(frozen=True)
class Property:
    """Types are `struct`'s formats. Text is turned into doubles, and then read as binary data is."""

    name: str
    value: str
    length: str | None  #: The type of a list's length.


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


class Ply:
    """A file whose header has been read. Ask for its `points`, or if it `has_faces` for its `mesh`, once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header, end, _ = file.read(_HEADER_BYTES).partition(b"\nend_header")
        if not end:
            raise ValueError("this is not a PLY file: it has no complete header")
        file.seek(len(header) + 1)
        file.readline()
        lines = header.decode("ascii", "replace").split("\n")
        self._line = len(lines) + 2  # the number of the next one, in a text file
        self._text, self._elements = _parse_header(lines)
        self.has_faces = any(element.name == "face" and element.count for element in self._elements)

    def points(self) -> Iterator[np.ndarray]:
        """Blocks (n, 3) of the vertices."""
        for element in self._elements:
            yield from (block for block in self._blocks(element) if element.name == "vertex")
            if element.name == "vertex":
                return

    def mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """The vertices (V, 3) and the triangles (F, 3) that the faces split into."""
        blocks: dict[str, list[np.ndarray]] = {}
        for element in self._elements:
            if not {"vertex", "face"} <= blocks.keys():
                blocks[element.name] = [np.empty((0, 3), int), *self._blocks(element)]
        return np.concatenate(blocks["vertex"], dtype=float), np.concatenate(blocks["face"])

    def _blocks(self, element: Element) -> Iterator[np.ndarray]:
        """Blocks (n, 3) of a vertex element's positions or a face element's triangles. Others are passed over."""
        left = element.count
        while left and element.properties:
            if element.name == "vertex" and not any(each.length for each in element.properties):
                block = self._plain_points(element, left)
                left -= len(block)
                yield block
                continue
            data, starts = self._text_rows(element, left) if self._text else self._binary_rows(element, left)
            left -= len(starts)
            fields = _fields(element, data, starts)[0]
            if element.name == "vertex":
                yield np.column_stack([_at(data, *fields[axis][:2]) for axis in "xyz"])
            elif element.name == "face":
                yield _fans(data, *fields["vertex_indices" if "vertex_indices" in fields else "vertex_index"])

    def _plain_points(self, element: Element, left: int) -> np.ndarray:
        """(n, 3) the next few of the `left` vertices, which hold no lists."""
        columns = tuple(map([each.name for each in element.properties].index, "xyz"))
        if self._text:
            number, layout = self._line, Layout(None, len(element.properties), columns)
            return np.concatenate([np.empty((0, 3)), *parse_rows(self._lines(element, left), layout, number)])
        row = np.dtype([("", each.value) for each in element.properties])
        rows = np.fromfile(self._file, row, min(left, max(1, _BLOCK_BYTES // row.itemsize)))
        if not len(rows):
            raise _cut_short(element, left)
        return np.column_stack([rows[f"f{column}"] for column in columns])

    def _lines(self, element: Element, left: int) -> list[str]:
        lines = [line.decode("ascii", "replace") for line in islice(self._file, min(left, ROWS))]
        if not lines:
            raise _cut_short(element, left)
        self._line += len(lines)
        return lines

    def _text_rows(self, element: Element, left: int) -> tuple[bytes, np.ndarray]:
        """The next few of the `left` rows as binary data, and where each row starts."""
        lines = [line for line in self._lines(element, left) if line.strip()]
        data = np.array("".join(lines).split(), float).tobytes()
        bounds = _row_bounds(element, data, len(lines))
        if len(bounds) <= len(lines) and not self._file.read(1):
            raise _cut_short(element, left - len(bounds) + 1)
        if len(bounds) <= len(lines) or bounds[-1] != len(data):
            raise ValueError(f"its {element.name} rows above line {self._line:,} do not match its header")
        return data, bounds[:-1]

    def _binary_rows(self, element: Element, left: int) -> tuple[bytes, np.ndarray]:
        data = self._file.read(_BLOCK_BYTES)
        bounds = _row_bounds(element, data, left)
        if len(bounds) == 1:
            raise _cut_short(element, left)
        self._file.seek(int(bounds[-1]) - len(data), 1)
        return data, bounds[:-1]


def _parse_header(lines: list[str]) -> tuple[bool, list[Element]]:
    """Whether the data is text, and its elements."""
    encoding, elements = "", []
    for line in lines:
        match line.split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name, int(count)))
            case ["property", "list", *kinds, name] | ["property", *kinds, name] if (
                elements and encoding and len(kinds) in (1, 2) and set(kinds) <= _TYPES.keys()
            ):
                *length, value = (_BYTE_ORDERS[encoding] + ("d" if encoding == "ascii" else _TYPES[k]) for k in kinds)
                elements[-1].properties.append(Property(name, value, length[0] if length else None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has a line that is not PLY: {line.strip()[:60]!r}")
    scalars = {each.name: [p.name for p in each.properties if not p.length] for each in elements}
    if len(scalars) < len(elements) or not {*"xyz"} <= {*scalars.get("vertex", [])}:
        raise ValueError("its header must declare each element once, and vertices with x, y and z")
    for element in elements:
        lists = {each.name for each in element.properties if each.length}
        if element.name == "face" and element.count and not lists & {"vertex_indices", "vertex_index"}:
            raise ValueError("its faces have no list called vertex_indices")
    return encoding == "ascii", elements


def _cut_short(element: Element, left: int) -> ValueError:
    rows = {"vertex": "points", "face": "faces"}.get(element.name, f"{element.name} rows")
    return ValueError(f"the file is cut short: it has {element.count - left:,} of its {element.count:,} {rows}")


def _row_bounds(element: Element, data: bytes, most: int) -> np.ndarray:
    """(n + 1,) where each whole row in `data` starts, up to `most` of them, and where the last one ends."""
    lists, rest = [], 0  # `rest` is the bytes since the last list
    for each in element.properties:
        if each.length:
            lists.append((rest, struct.Struct(each.length), struct.calcsize(each.value)))
        rest = 0 if each.length else rest + struct.calcsize(each.value)
    others: list[int] = []
    even, end = np.zeros(1, int), 0
    while len(even) + len(others) <= most:
        for before, length, size in lists:
            end += before + length.size
            if end <= len(data):
                (count,) = length.unpack_from(data, end - length.size)
                if not 0 <= count < 2**32 or count % 1:
                    raise ValueError(f"one of its {element.name} rows has a list of {count} values")
                end += size * int(count)
        if (end := end + rest) > len(data):
            break
        if len(even) + len(others) == 1:  # nearly always, the other rows are as long as the first
            guess = end * np.arange(min(most, len(data) // end) + 1)
            if np.array_equal(_fields(element, data, guess[:-1])[1], guess[1:]):
                even, end = guess, int(guess[-1])
                continue
        others.append(end)
    return np.append(even, np.array(others, int))


def _fields(
    element: Element, data: bytes, starts: np.ndarray
) -> tuple[dict[str, tuple[str, np.ndarray, np.ndarray | int]], np.ndarray]:
    """For the rows at `starts`: each property's type, offsets and numbers of values; and where the rows end."""
    fields, offsets = {}, starts
    for each in element.properties:
        counts: np.ndarray | int = 1
        if each.length:
            counts, offsets = _at(data, each.length, offsets).astype(int), offsets + struct.calcsize(each.length)
        fields[each.name] = each.value, offsets, counts
        offsets = offsets + struct.calcsize(each.value) * counts
    return fields, offsets


def _at(data: bytes, kind: str, offsets: np.ndarray) -> np.ndarray:
    """The values that start at `offsets`, which are clipped to the `data`."""
    last = len(data) - struct.calcsize(kind)
    return np.ndarray(max(last + 1, 0), kind, data, strides=(1,))[offsets.clip(0, max(last, 0))]


def _fans(data: bytes, kind: str, offsets: np.ndarray, corners: np.ndarray | int) -> np.ndarray:
    """(F, 3) the triangles of the polygons whose `corners` indices start at `offsets`."""
    counts = np.maximum(corners - 2, 0)
    steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    places = np.column_stack([0 * steps, steps + 1, steps + 2]) * struct.calcsize(kind)
    return _at(data, kind, offsets.repeat(counts)[:, None] + places).astype(int)
