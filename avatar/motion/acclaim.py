"""Acclaim files: an ASF skeleton and the AMC motions that go with it."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from avatar.motion.capture import Capture, Node, numbered_lines, parse_numbers, turn_frame
from avatar.motion.limits import MAX_DEPTH, MAX_FRAMES, MAX_JOINTS, MAX_TEXT

#: AMC stores no frame rate. This is the CMU database's.
DEFAULT_FPS = 120.0
_INCH = 0.0254


@dataclass
class _Bone:
    """One block of an ASF file: for each keyword, its line number and the words after it."""

    line: int
    entries: dict[str, tuple[int, list[str]]] = field(default_factory=dict)

    def words(self, keyword: str) -> list[str]:
        return self.entries.get(keyword, (0, []))[1]

    def numbers(self, keyword: str, count: int, default: float | None = None) -> np.ndarray:
        if keyword not in self.entries:
            if default is None:
                raise ValueError(f"line {self.line}: the bone has no {keyword}")
            return np.full(count, default)
        line, words = self.entries[keyword]
        return np.array(parse_numbers(words[:count], count, line, keyword))


def find_skeleton(amc: Path) -> Path:
    """The ASF beside an AMC: the one of the same name, the subject's (01.asf for 01_10.amc), or else the only one."""
    beside = {path.stem.lower(): path for path in amc.parent.iterdir() if path.suffix.lower() == ".asf"}
    stem = amc.stem.lower()
    subject = re.split(r"[_\-. ]", stem)[0]
    for name in sorted(beside, key=len, reverse=True):
        if re.match(rf"{re.escape(name)}($|[_\-. ])", stem):
            return beside[name]
    # Another numbered subject's skeleton would load, and give the wrong body.
    if len(beside) == 1 and not (subject.isdigit() and next(iter(beside)).isdigit()):
        return next(iter(beside.values()))
    raise ValueError(
        f"an AMC file needs its ASF skeleton, and there is no {subject}.asf in {amc.parent}; "
        "put it there, or name it with the asf option"
    )


def read_acclaim(amc: Path, asf: Path) -> Capture:
    """The skeleton of `asf` with the channels of `amc`."""
    try:
        nodes, spans, unit, radians = _read_skeleton(asf)
    except ValueError as error:
        raise ValueError(f"its skeleton {asf}: {error}") from None
    values, radians = _read_frames(amc, spans, radians, asf.name)
    if not radians:
        values[:, [column for node in nodes for _, column in node.turns]] *= np.pi / 180
    return Capture("ASF/AMC", tuple(nodes), values, DEFAULT_FPS, unit=unit)


def _split_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in numbered_lines(file):
            if words := line.partition("#")[0].lower().split():
                yield number, words


def _read_sections(asf: Path) -> tuple[_Bone, dict[str, _Bone], dict[str, tuple[int, list[str]]]]:
    """The units, the bones by name (the root among them), and each bone's children."""
    if asf.stat().st_size > MAX_TEXT:
        raise ValueError(f"the file is over the limit of {MAX_TEXT:,} bytes")
    units, root, section, number, closed = _Bone(1), _Bone(1), "", 1, False
    bones: list[_Bone] = []
    children: dict[str, tuple[int, list[str]]] = {}
    for number, (keyword, *words) in _split_lines(asf):
        if keyword.startswith(":"):
            section = keyword
        elif section in (":units", ":root"):
            (units if section == ":units" else root).entries[keyword] = number, words
        elif section == ":bonedata" and keyword == "begin":
            bones.append(_Bone(number))
            if len(bones) > MAX_JOINTS:
                raise ValueError(f"line {number}: there are more bones than the limit of {MAX_JOINTS:,}")
        elif section == ":bonedata" and bones:
            bones[-1].entries[keyword] = number, words
        elif section == ":hierarchy" and keyword != "begin":
            closed = keyword == "end"
            children[keyword] = number, children.get(keyword, (0, []))[1] + words
    if not closed:
        raise ValueError(f"line {number}: the file ends without a complete :hierarchy section; is it cut short?")
    return units, {" ".join(bone.words("name")): bone for bone in bones} | {"root": root}, children


def _read_skeleton(asf: Path) -> tuple[list[Node], dict[str, range], float | None, bool]:
    """The nodes, each bone's columns, metres a unit, and whether angles are in radians."""
    units, bones, children = _read_sections(asf)
    radians = units.words("angle")[:1] == ["rad"]
    nodes: list[Node] = []
    spans: dict[str, range] = {}

    def add(name: str, parent: int, offset: np.ndarray, depth: int) -> None:
        bone, is_root = bones[name], parent < 0
        start = sum(map(len, spans.values()))
        channels = bone.words("order" if is_root else "dof")
        spans[name] = range(start, start + len(channels))
        listed = [(word[0], "xyz".find(word[-1]), column) for word, column in zip(channels, spans[name], strict=True)]
        # Acclaim turns about fixed axes, which is the same as turning about moving axes in reverse order.
        turns = tuple((axis, column) for kind, axis, column in reversed(listed) if kind == "r" and axis >= 0)
        shifts = tuple((axis, column) for kind, axis, column in listed if kind == "t" and axis >= 0)
        angles = bone.numbers("orientation" if is_root else "axis", 3, 0.0) * (1 if radians else np.pi / 180)
        order = "".join(bone.words("axis")[0 if is_root else 3 :]) or "xyz"
        if sorted(order) != ["x", "y", "z"]:
            raise ValueError(f"line {bone.entries['axis'][0]}: {order[:40]!r} is not an order of axes, such as XYZ")
        frame = np.eye(3)
        for axis in map("xyz".index, reversed(order)):
            turn_frame(frame, axis, angles[axis])
        nodes.append(Node(name, parent, offset, shifts, turns, frame.T if angles.any() else None))
        index = len(nodes) - 1
        tip = np.zeros(3) if is_root else bone.numbers("direction", 3) * bone.numbers("length", 1)
        line, below = children.get(name, (0, []))
        for child in below:
            if child not in bones or child in spans:
                raise ValueError(f"line {line}: the bone {child!r} is {'used twice' if child in spans else 'unknown'}")
            if depth == MAX_DEPTH:
                raise ValueError(f"line {line}: bones are nested deeper than the limit of {MAX_DEPTH}")
            add(child, index, tip, depth + 1)
        if not below:
            nodes.append(Node("", index, tip))

    add("root", -1, np.zeros(3), 1)
    length = float(units.numbers("length", 1, 0.0)[0])
    return nodes, spans, _INCH / length if length > 0 else None, radians


def _read_frames(amc: Path, spans: dict[str, range], radians: bool, skeleton: str) -> tuple[np.ndarray, bool]:
    """Values (T, columns) and whether the angles are in radians."""
    values, row = array("d"), [0.0] * sum(map(len, spans.values()))
    seen: set[str] = set()
    expected: set[str] = set()
    frames, number, complete = 0, 1, True

    def finish_frame() -> None:
        if missing := (expected - seen if complete else set()) or (set() if seen else {"root"}):
            raise ValueError(f"line {number}: frame {frames} has no values for {min(missing)}; is the file cut short?")
        expected.update(seen)
        seen.clear()
        values.extend(row)

    for number, (name, *words) in _split_lines(amc):
        if name in spans and frames:
            span = spans[name]
            row[span.start : span.stop] = parse_numbers(words, len(span), number, name)
            seen.add(name)
        elif name.isdigit() and not words:
            if frames:
                finish_frame()
            frames += 1
            if frames > MAX_FRAMES:
                raise ValueError(f"line {number}: there are more frames than the limit of {MAX_FRAMES:,}")
        elif name.startswith(":"):
            radians = {":radians": True, ":degrees": False}.get(name, radians)
        else:
            wanted = f"a bone of {skeleton}" if frames else "a frame number"
            raise ValueError(f"line {number}: expected {wanted}, found {name[:40]!r}")
    if not frames:
        raise ValueError(f"line {number}: the file ends before its first frame")
    finish_frame()
    return np.frombuffer(values).reshape(frames, -1), radians
