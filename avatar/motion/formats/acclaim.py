"""Acclaim files: an ASF skeleton and the AMC motions that go with it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from avatar.motion.capture import Capture, Node, parse_numbers, turn_frame
from avatar.motion.limits import MAX_DEPTH, MAX_FRAMES, MAX_JOINTS, MAX_TEXT

#: AMC stores no frame rate. This is the CMU database's.
DEFAULT_FPS = 120.0
_INCH = 0.0254

_Frame = tuple[int, str]  # The number of its first line, and its text in lower case.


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
    values, numbers, radians = _read_frames(amc, spans, radians, asf.name)
    if not radians:
        values[:, [column for node in nodes for _, column in node.turns]] *= np.pi / 180
    return Capture("ASF/AMC", tuple(nodes), values, DEFAULT_FPS, unit=unit, frame_numbers=numbers)


def _read_sections(asf: Path) -> tuple[_Bone, dict[str, _Bone], dict[str, tuple[int, list[str]]]]:
    """The units, the bones by name (the root among them), and each bone's children."""
    if asf.stat().st_size > MAX_TEXT:
        raise ValueError(f"the file is over the limit of {MAX_TEXT:,} bytes")
    units, root, section, number, closed = _Bone(1), _Bone(1), "", 1, False
    bones: list[_Bone] = []
    children: dict[str, tuple[int, list[str]]] = {}
    for number, line in enumerate(asf.read_text(encoding="utf-8-sig", errors="replace").split("\n"), start=1):
        keyword, *words = line.partition("#")[0].lower().split() or [""]
        if not keyword:
            continue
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


def _read_frames(
    amc: Path, spans: dict[str, range], radians: bool, skeleton: str
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Values (T, columns), the frames' numbers (T,) counted from the first, and whether the angles are in radians."""
    parts: list[np.ndarray] = []
    numbers: list[float] = []
    with amc.open(encoding="utf-8-sig", errors="replace") as file:
        frames = _split_frames(file)
        for number, (word, *_) in _split_words(next(frames)):
            if not word.startswith(":"):
                raise ValueError(f"line {number}: expected a frame number, found {word[:40]!r}; is the file cut short?")
            radians = {":radians": True, ":degrees": False}.get(word, radians)
        bones: set[str] = set()
        while batch := list(islice(frames, 512)):
            count = sum(map(len, parts))
            if count + len(batch) > MAX_FRAMES:
                raise ValueError(f"line {batch[-1][0]}: there are more frames than the limit of {MAX_FRAMES:,}")
            # Bones that never move may be left out, so the first frame says which to expect, if it has a successor.
            named = [words[0] for _, words in _split_words(batch[0])[1:]]
            bones = bones or ({"root", *named} if len(batch) > 1 else {name for name in spans if spans[name]})
            part = _parse_alike(batch, named, spans) if bones <= set(named) <= set(spans) else None
            if part is None:
                part = np.array([_parse_frame(f, count + n, spans, bones, skeleton) for n, f in enumerate(batch)])
            parts.append(part)
            numbers += [float(text.partition("\n")[0]) for _, text in batch]
    if not parts:
        raise ValueError("line 1: the file ends before its first frame")
    steps = np.maximum(np.diff(numbers), 1)  # Numbers start again where clips were joined end to end.
    if not steps.sum() < MAX_FRAMES:
        raise ValueError(f"its frame numbers span more than the limit of {MAX_FRAMES:,} frames")
    return np.concatenate(parts), np.append(0, steps.cumsum()), radians


def _split_frames(file: TextIO) -> Iterator[_Frame]:
    """The header, then each frame from the line that holds its number. Comments are taken out."""
    number, rest = 0, "\n"
    while chunk := file.read(1 << 20) + file.readline(MAX_TEXT):
        *frames, rest = re.split(r"\n(?=[ \t]*\d+[ \t]*\n)", re.sub("#.*", "", rest + chunk.lower()))
        for text in frames:
            yield number, text
            number += text.count("\n") + 1
        if len(rest) > MAX_TEXT:
            raise ValueError(f"line {max(number, 1)}: a frame is longer than the limit of {MAX_TEXT:,} characters")
    yield number, rest


def _split_words(frame: _Frame) -> list[tuple[int, list[str]]]:
    return [(number, words) for number, line in enumerate(frame[1].split("\n"), frame[0]) if (words := line.split())]


def _parse_alike(frames: list[_Frame], bones: list[str], spans: dict[str, range]) -> np.ndarray | None:
    """The values of frames that all list `bones` in that order, parsed at once; None if any of them differs."""
    names = np.cumsum([1] + [1 + len(spans[bone]) for bone in bones])
    words = " ".join(text for _, text in frames).split()
    if len(words) != len(frames) * names[-1]:
        return None
    values = np.zeros((len(frames), sum(map(len, spans.values()))))
    for bone, at in zip(bones, names, strict=False):
        if set(words[at :: names[-1]]) != {bone}:
            return None
        for place, column in enumerate(spans[bone], start=at + 1):
            try:
                values[:, column] = list(map(float, words[place :: names[-1]]))
            except ValueError:
                return None
    return values if np.abs(values).max(initial=0) < 1e12 else None


def _parse_frame(text: _Frame, frame: int, spans: dict[str, range], bones: set[str], skeleton: str) -> np.ndarray:
    row, missing = np.zeros(sum(map(len, spans.values()))), set(bones)
    lines = _split_words(text)
    for number, (name, *words) in lines[1:]:
        if name not in spans:
            cut = "; is the file cut short?" if not words else ""
            raise ValueError(f"line {number}: expected a bone of {skeleton}, found {name[:40]!r}{cut}")
        row[spans[name]] = parse_numbers(words, len(spans[name]), number, name)
        missing.discard(name)
    if missing:
        raise ValueError(f"line {lines[-1][0]}: frame {frame} has no values for {min(missing)}; is the file cut short?")
    return row
