"""Labelled markers from C3D and TRC files."""

import csv
import io
import subprocess
import sys
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from avatar.fitting.inputs.keypoint_limits import check_counts

_UNITS = {"mm": 0.001, "cm": 0.01, "dm": 0.1, "m": 1.0, "in": 0.0254, "ft": 0.3048}
_PATIENCE = 20  # seconds to read a C3D file, and one more for each megabyte
_MISSING = {"", "na", "n/a", "#n/a"}
_TOP = 20  # lines, within which a TRC file names its markers


class Markers(NamedTuple):
    labels: list[str]
    points: np.ndarray  # (T, K, 3), NaN in gaps
    fps: float
    unit: float | None  # metres, if the file says


def read_c3d(path: Path) -> Markers:
    command = [sys.executable, "-P", str(Path(__file__).with_name("c3d_program.py")), str(path)]
    seconds = _PATIENCE + path.stat().st_size / 1e6
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise ValueError(f"it seems damaged, and was still being read after {seconds:.0f} s") from None
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200] or "it is damaged")
    content = np.load(io.BytesIO(done.stdout))
    unit = _UNITS.get(str(content["unit"]).strip().lower())
    return Markers(content["labels"].tolist(), content["points"], float(content["fps"]), unit)


def read_trc(path: Path) -> Markers:
    """A gap is three empty cells, so only the delimiters say which marker it is."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        top = [file.readline() for _ in range(_TOP)]
        start = next((row for row, line in enumerate(top) if line.lstrip(' "').lower().startswith("frame#")), None)
        if start is None:
            raise ValueError(f"none of its first {_TOP} lines starts with Frame#, in UTF-8 text")
        delimiter = next((each for each in "\t;," if each in top[start]), " ")
        lines = chain(top, file) if delimiter != " " else (" ".join(line.split()) for line in chain(top, file))
        rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter))
        header = [row for row in islice(rows, start) if any(row)]
        facts = {name.lower(): value for name, value in zip(*header[-2:], strict=False)} if len(header) > 1 else {}
        labels, table = [label for label in next(rows, [])[2:] if label], []
        filled = ((number, row) for number, row in enumerate(rows, start + 2) if any(row))
        for number, row in dropwhile(lambda entry: not entry[1][0][:1].isdigit(), filled):  # X1 Y1 Z1, or units
            table.append(np.array(_numbers(row, 2 + 3 * len(labels), number)))
            if not abs(table[-1][0]) < 1e15 or (len(table) > 1 and table[-1][0] < table[-2][0] + 1):
                raise ValueError(f"its frame numbers must rise, but line {number:,} has {row[0][:20]!r}")
            check_counts(table[-1][0] - table[0][0] + 1, len(labels))
    if not labels or not table:
        raise ValueError("it has no markers, or no frames")
    values = np.array(table)
    if len(table) < _numbers([facts.get("numframes", "")], 1, start)[0] - 1:  # writers differ by one
        raise ValueError(f"it is cut short, with {len(table):,} of its {facts['numframes']} frames")
    frames = values[:, 0] - values[0, 0]
    points = np.full((int(frames[-1]) + 1, len(labels), 3), np.nan)
    points[frames.astype(int)] = values[:, 2:].reshape(len(table), -1, 3)
    return Markers(
        labels, points, _numbers([facts.get("datarate", "")], 1, start)[0], _UNITS.get(facts.get("units", "").lower())
    )


def _numbers(cells: list[str], count: int, line: int) -> list[float]:
    """`count` numbers. Writers leave out the empty cells at the end of a line, or add one."""
    if any(cells[count:]) or (len(cells) < count and cells[-1] and len(cells) % 3 != 2):
        raise ValueError(f"line {line:,} has {len(cells)} values, not {count}")
    try:
        values = [np.nan if cell.lower() in _MISSING else float(cell.replace(",", ".")) for cell in cells[:count]]
        return values + [np.nan] * (count - len(cells))
    except ValueError as error:
        raise ValueError(f"line {line:,} has something other than a number ({error})") from None
