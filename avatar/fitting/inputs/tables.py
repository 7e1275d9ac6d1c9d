"""The points in a text table, a block at a time."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

ROWS = 200_000  # read at once
_TOP = 100  # lines, within which the table must start
_MAX_LINE = 100_000  # characters
_COMMENT = re.compile(r"(?m)^[ \t]*(?:#|//).*|[ \t]#.*")
_NUMBER = re.compile(r"(?i)[-+]?((\d[\d.,]*\d|\d\.?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_SUMMARIES = ("total", "subtotal", "grand total", "sum", "mean", "average")  # a spreadsheet's labels for such rows
_SUMMARY = re.compile(rf"(?:{'|'.join(_SUMMARIES)})s?:?")
_PANDAS = re.compile(r"(,?)0,1,2(,3[,\d]*)?\s*")  # its default names


@dataclass(frozen=True)
class Layout:
    delimiter: str | None  #: None for any run of spaces and tabs.
    width: int
    columns: tuple[int, ...]  #: Those of x, y and z.


def table_rows(lines: Iterable[str]) -> Iterator[np.ndarray]:
    """Blocks (n, 3) of the columns that a header names x, y and z, or else of the first three."""
    lines = iter(lines)
    top = list(islice(lines, 2 * _TOP))
    if max(map(len, top), default=0) > _MAX_LINE:
        raise ValueError(f"it has a line of over {_MAX_LINE:,} characters, where each point should have its own")
    start, layout = _find_table(top)
    titles = _without_summaries("".join(top[:start]), layout).split("\n")
    yield np.full((sum(_is_damaged_row(line, layout) for line in titles), 3), np.nan)
    for rows in parse_rows(chain(top[start:], lines), layout, start + 1):
        _check_thousands(rows)
        yield rows


def parse_rows(lines: Iterable[str], layout: Layout, number: int) -> Iterator[np.ndarray]:
    """Blocks (n, 3) of `lines`, the first of which has that `number` in its file. A missing value is NaN."""
    lines = iter(lines)
    fields = np.dtype([(str(column), "f8" if column in layout.columns else "U1") for column in range(layout.width)])
    while block := "".join(islice(lines, ROWS)):
        if "#" in block or "//" in block:
            block = _COMMENT.sub("", block)
        block = _without_summaries(block, layout)
        # Where something else separates the values, a comma is a decimal comma.
        text = block.replace(",", ".") if layout.delimiter != "," and "." not in block else block
        try:
            if text.strip():
                rows = np.loadtxt(text.split("\n"), fields, None, layout.delimiter, quotechar='"', ndmin=1)
                yield np.column_stack([rows[str(column)] for column in layout.columns])
        except ValueError:
            yield _parse_by_cell(block.split("\n"), layout, number)
        number += ROWS


def _without_summaries(block: str, layout: Layout) -> str:
    """`block`, with the lines blank in which a cell says "Total", "Mean" or the like."""
    lowered = block.lower()
    if not any(word in lowered for word in _SUMMARIES):
        return block
    return "\n".join(
        "" if any(map(_SUMMARY.fullmatch, _split(line.lower(), layout.delimiter))) else line
        for line in block.split("\n")
    )


def _is_damaged_row(line: str, layout: Layout) -> bool:
    """Whether a `line` before the first point is mostly numbers, and so neither a title nor a count or two."""
    cells = [cell for cell in _split(_COMMENT.sub("", line), layout.delimiter) if cell]
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) or cell.lower() in _MISSING]
    counts = len(cells) < 3 and all(map(str.isdecimal, cells))
    return 2 * len(numbers) > len(cells) and not counts and not _PANDAS.fullmatch(line)


def _parse_by_cell(lines: list[str], layout: Layout, start: int) -> np.ndarray:
    """Slower than loadtxt, but it allows empty cells and quoted decimal commas, and names the line at fault."""
    values, marks = [], set()
    for number, line in enumerate(lines, start):
        if not any(cells := _split(line, layout.delimiter)):
            continue
        if len(cells) != layout.width:
            last = number == start + len(lines) - 1
            hint = "is the file cut short?" if last else "look for empty cells and thousands separators"
            raise ValueError(f"line {number:,} has {len(cells)} values, not {layout.width}: {line[:60]!r}; {hint}")
        for cell in (cells[column] for column in layout.columns):
            marks |= {mark for mark in ".," if mark in cell}
            try:
                values.append(np.nan if cell.lower() in _MISSING else float(cell.replace(",", ".")))
            except ValueError:
                raise ValueError(f"line {number:,} has {cell[:40]!r} where a plain number should be") from None
            if len(marks) > 1:
                raise ValueError(f"line {number:,} has {cell!r}, but other numbers have another decimal mark")
    return np.reshape(values, (-1, 3))


def _split(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    line = line if delimiter else " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))]
    except csv.Error:  # a cell of over 128 kB
        return [line]


def _find_table(top: Sequence[str]) -> tuple[int, Layout]:
    """The first line that holds a point, and its layout."""
    header: Layout | None = None
    for start, line in enumerate(top[:_TOP]):
        if start == 0 and (numbered := _PANDAS.fullmatch(line)):
            header = Layout(",", line.count(",") + 1, (1, 2, 3) if numbered[1] else (0, 1, 2))
            continue
        # Tabs may only be there to align the columns, unless they also separate the header's names.
        for delimiter in (*([header.delimiter] if header else []), ";", ",", None):
            cells = _split(_COMMENT.sub("", line).rstrip("\n"), delimiter)
            named = header if header and header.width == _width(cells, header.width) else None
            layout = Layout(delimiter, len(cells), named.columns if named else (0, 1, 2))
            if len(cells) < 3 or not any(cells):
                continue
            values = [cells[column] for column in layout.columns if cells[column].lower() not in _MISSING]
            numbers = [bool(_NUMBER.fullmatch(value)) for value in values]
            if named and (all(numbers) or (delimiter and delimiter == named.delimiter and any(numbers))):
                return start, layout
            if not named and len(values) > 1 and all(numbers):
                _check_unnamed([_split(row, delimiter) for row in top[start:] if row.strip()], layout, header)
                return start, layout
        header = _header(line) or header
    raise ValueError(f"none of the first {_TOP} lines has three numbers, x y z, in UTF-8 text")


def _width(cells: list[str], least: int = 0) -> int:
    """How many `cells` there are, without any empty ones at the end beyond the `least`."""
    return max([min(least, len(cells)), *(place + 1 for place, cell in enumerate(cells) if cell)])


def _header(line: str) -> Layout | None:
    """The layout that `line` describes, if it names x, y and z, as in "X", "x (mm)", "pos_x" or "PosX"."""
    line = re.sub(r"^\s*(#|//)|\([^()]*\)|\[[^\[\]]*\]", "", line).rstrip("\n")
    for delimiter in (";", "\t", ",", None):
        cells = _split(line, delimiter)
        names = [re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower()) for cell in cells]
        names = [[] if any(word.startswith("norm") or word == "n" for word in name) else name for name in names]
        choices = [[(len(name) > 1, place) for place, name in enumerate(names) if axis in name] for axis in "xyz"]
        if all(choices) and len(set(columns := tuple(min(each)[1] for each in choices))) == 3:
            return Layout(delimiter, _width(cells), columns)
    return None


def _check_thousands(rows: np.ndarray) -> None:
    """Refuse whole millimetres in which 1174 was written as 1,174 or 1.174: only small values then have fractions."""
    sizes = np.abs(rows[np.isfinite(rows)])
    if not 100 <= sizes.max(initial=0) < 1000:
        return
    parts = sizes[sizes != sizes.round()]
    if ((parts > 1) & (parts < 100) & (parts.round(3) == parts)).all() and (parts.round(2) != parts).any():
        raise ValueError(f"among its whole numbers, {parts[0]:.3f} seems to hold a thousands separator; remove those")


def _check_unnamed(rows: list[list[str]], layout: Layout, header: Layout | None) -> None:
    """Refuse to take the first three columns for x, y and z if the first `rows` say otherwise."""
    fix = "give every column a name in a header, with x, y and z among them"
    if header and header.delimiter and header.columns != layout.columns:
        raise ValueError(f"its header has {header.width} names for {layout.width} columns; {fix}")
    firsts = [int(row[0]) for row in rows if row and row[0].isdecimal() and len(row[0]) < 16]
    grid = len({tuple(row[1:2]) for row in rows}) < len(rows) / 2  # where x steps by one too, but y stays
    if len(firsts) >= max(10, len(rows) - 1) and (np.diff(firsts) == 1).all() and not grid:
        raise ValueError(f"its first column counts the rows; {fix}")
    cells = [cell for row in rows for cell in row[:6]]
    if layout.delimiter == "," and "." not in "".join(cells) and any(re.match(r"0\d", cell) for cell in cells):
        raise ValueError("commas seem to both separate its values and mark their decimals; save it with semicolons")
