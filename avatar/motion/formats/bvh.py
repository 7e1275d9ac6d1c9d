"""Biovision hierarchy files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from avatar import skeleton
from avatar.motion.capture import Capture, Node, euler_angles, numbered_lines, parse_numbers
from avatar.motion.clip import Motion, Origin, blocks
from avatar.motion.limits import MAX_DEPTH, MAX_FRAMES, MAX_JOINTS, MAX_TEXT

_CHANNEL = re.compile(r"([xyz])(position|rotation|scale)", re.IGNORECASE)
_CENTIMETRE = 0.01
# The End Sites that we write, in centimetres. With our joint names, they mark a file that needs no inference.
_TIPS = {"left_foot": (0, 0, 6.25), "right_foot": (0, 0, 6.25), "head": (0, 15.625, 0)}
_TIPS |= {"left_hand": (9.375, 0, 0), "right_hand": (-9.375, 0, 0)}  # type: ignore[dict-item]

Lines = Iterator[tuple[int, str]]


def read_bvh(path: Path, infer: bool = True) -> Capture | Motion:
    """The file's own skeleton and channels, or, unless told to `infer`, the Motion that `write_bvh` wrote."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line) for number, line in numbered_lines(file) if not line.isspace())
        nodes, columns = _read_hierarchy(_Words(lines))
        frames, fps = _read_timing(lines)
        values = _read_frames(lines, frames, columns)
    scale = np.ones(values.shape[1])
    scale[[column for node in nodes for _, column in node.turns]] = np.pi / 180
    values *= scale
    _subtract_offsets(nodes, values)
    capture = Capture("BVH", tuple(nodes), values, fps)
    return capture if infer else _own_motion(capture) or capture


class _Words:
    """The words of the hierarchy, however they are spread over lines."""

    def __init__(self, lines: Lines) -> None:
        self.lines, self.line, self.size = lines, 0, 0
        self.pending: list[str] = []

    def peek(self) -> str:
        while not self.pending:
            self.line, text = next(self.lines, (self.line, ""))
            if not text:
                raise ValueError(f"line {max(self.line, 1)}: the file ends before its MOTION section; is it cut short?")
            self.size += len(text)
            if self.size > MAX_TEXT:
                raise ValueError(f"line {self.line}: the hierarchy is over the limit of {MAX_TEXT:,} characters")
            if not text.lstrip().startswith(("#", "//")):
                self.pending = re.findall(r"[{}]|[^\s{}]+", text)[::-1]
        return self.pending[-1]

    def take(self) -> str:
        self.peek()
        return self.pending.pop()

    def expect(self, *choices: str) -> str:
        word = self.take()
        if word.upper() not in choices:
            raise ValueError(f"line {self.line}: expected {' or '.join(choices)}, found {word[:40]!r}")
        return word.upper()


def _read_hierarchy(words: _Words) -> tuple[list[Node], int]:
    """The nodes and the number of channels. Scale channels are counted but not used."""
    words.expect("HIERARCHY")
    nodes: list[Node] = []
    opened: list[int] = []
    columns = 0
    while True:
        choices = ("JOINT", "END", "OFFSET", "CHANNELS", "}") if opened else ("ROOT", "MOTION") if nodes else ("ROOT",)
        keyword = words.expect(*choices)
        if keyword == "MOTION":
            return nodes, columns
        if keyword == "}":
            opened.pop()
        elif keyword == "OFFSET":
            offset = parse_numbers([words.take() for _ in range(3)], 3, words.line, "OFFSET")
            nodes[opened[-1]] = replace(nodes[opened[-1]], offset=np.array(offset))
        elif keyword == "CHANNELS":
            node = nodes[opened[-1]]
            if not re.fullmatch("[0-9]", count := words.take()):
                raise ValueError(f"line {words.line}: CHANNELS needs a count from 0 to 9, not {count[:40]!r}")
            for _ in range(int(count)):
                word = words.take()
                if not (match := _CHANNEL.fullmatch(word)):
                    raise ValueError(f"line {words.line}: {word[:40]!r} is not a channel, such as Xrotation")
                channel = ("xyz".index(match[1].lower()), columns)
                if match[2].lower() == "position":
                    node = replace(node, shifts=(*node.shifts, channel))
                elif match[2].lower() == "rotation":
                    node = replace(node, turns=(*node.turns, channel))
                columns += 1
            if len(node.shifts) + len(node.turns) > 9:
                raise ValueError(f"line {words.line}: {node.name} has more than 9 channels")
            nodes[opened[-1]] = node
        else:
            name = [words.take()] if words.peek() != "{" else ["unnamed"]
            while words.pending and words.peek() != "{":
                name.append(words.take())
            words.expect("{")
            if len(opened) == MAX_DEPTH:
                raise ValueError(f"line {words.line}: joints are nested deeper than the limit of {MAX_DEPTH}")
            if len(nodes) == MAX_JOINTS:
                raise ValueError(f"line {words.line}: there are more joints than the limit of {MAX_JOINTS:,}")
            nodes.append(Node("" if keyword == "END" else " ".join(name), opened[-1] if opened else -1, np.zeros(3)))
            opened.append(len(nodes) - 1)


def _read_timing(lines: Lines) -> tuple[int, float]:
    def field(label: str) -> tuple[int, str, float]:
        number, line = next(lines, (0, ""))
        if not line:
            raise ValueError(f"MOTION section: the file ends before '{label}:'; is it cut short?")
        if not (match := re.fullmatch(rf"{label} ?:? ?(\S+)", " ".join(line.split()), re.IGNORECASE)):
            raise ValueError(f"line {number}: expected '{label}:' and a number, found {line.strip()[:40]!r}")
        return number, match[1], parse_numbers([match[1]], 1, number, label)[0]

    number, text, frames = field("Frames")
    if not 1 <= frames <= MAX_FRAMES:
        raise ValueError(f"line {number}: the file declares {text} frames; it needs 1 to the limit of {MAX_FRAMES:,}")
    number, text, seconds = field("Frame Time")
    if seconds < 1e-6:
        if frames > 1:
            raise ValueError(f"line {number}: Frame Time must be positive, not {text}")
        return 1, 30.0
    # 0.0083333 means 120 fps: take the whole rate if it explains every digit that was written.
    whole, precision = max(round(1 / seconds), 1), 10.0 ** int(Decimal(text).as_tuple().exponent)
    return int(frames), float(whole) if abs(1 / whole - seconds) < min(precision, 0.011 * seconds) else 1 / seconds


def _read_frames(lines: Lines, frames: int, columns: int) -> np.ndarray:
    parts, found, last = [], 0, "MOTION section"
    while batch := list(islice(lines, 1024)):
        try:
            part = np.loadtxt([line for _, line in batch], ndmin=2, comments=None)
        except ValueError:
            part = np.empty((0, 0))
        if part.shape != (len(batch), columns) or not np.abs(part).max(initial=0) < 1e12:
            rows = enumerate(batch, start=found)
            part = np.array([parse_numbers(line.split(), columns, at, f"frame {row}") for row, (at, line) in rows])
        parts.append(part)
        found, last = found + len(batch), f"line {batch[-1][0]}"
        if found > MAX_FRAMES:
            raise ValueError(f"{last}: there are more frames than the limit of {MAX_FRAMES:,}")
    if found < frames:
        raise ValueError(f"{last}: the file ends after {found} of its {frames} frames; is it cut short?")
    return np.concatenate(parts)


def _subtract_offsets(nodes: list[Node], values: np.ndarray) -> None:
    """Make position channels relative to OFFSET. Most programs write them to replace it; MakeHuman's add to it."""
    shifts = [(node.offset[axis], column, node.parent) for node in nodes for axis, column in node.shifts]
    inner = [(offset, values[0, column]) for offset, column, parent in shifts if parent >= 0]
    if sum(abs(value - offset) - abs(value) for offset, value in inner) <= 0:
        for offset, column, _ in shifts:
            values[:, column] -= offset


def _own_motion(capture: Capture) -> Motion | None:
    nodes = capture.nodes
    tips = {nodes[node.parent].name.lower(): tuple(node.offset) for node in nodes if not node.name}
    index = {node.name.lower(): number for number, node in enumerate(nodes) if node.name}
    if tips != _TIPS or set(index) != set(skeleton.JOINT_NAMES):
        return None
    order = [index[name] for name in skeleton.JOINT_NAMES]
    poses, translations = np.empty((len(capture.values), 24, 3)), np.empty((len(capture.values), 3))
    for block in blocks(len(poses)):
        positions, rotations = capture.kinematics(capture.values[block], order)
        poses[block], translations[block] = skeleton.local_pose(rotations.swapaxes(0, 1)), positions[0] * _CENTIMETRE
    rest = capture.kinematics(np.zeros_like(capture.values[:1]), order)[0][:, 0] * _CENTIMETRE
    origin = Origin("BVH", "+Y", _CENTIMETRE, 0.0, joint_map={name: name for name in skeleton.JOINT_NAMES})
    return Motion(poses, translations, capture.fps, rest, transform=np.diag([_CENTIMETRE] * 3 + [1]), origin=origin)


def write_bvh(motion: Motion, file: TextIO) -> None:
    """Write in centimetres, Y up, with a T-pose as the zero pose and angles that never jump by a full turn."""
    rest, order = motion.rest_joints / _CENTIMETRE, []

    def describe(joint: int) -> Iterator[str]:
        order.append(joint)
        name, parent = skeleton.JOINT_NAMES[joint], skeleton.PARENTS[joint]
        body = ["OFFSET {:.6f} {:.6f} {:.6f}".format(*(rest[joint] - rest[parent] if joint else rest[0]))]
        body.append(f"CHANNELS {'3' if joint else '6 Xposition Yposition Zposition'} Zrotation Xrotation Yrotation")
        for child in np.flatnonzero(np.array(skeleton.PARENTS) == joint):
            body += describe(int(child))
        if name in _TIPS:
            body += ["End Site", "{", "\tOFFSET {:.6f} {:.6f} {:.6f}".format(*_TIPS[name]), "}"]
        return chain([f"{'JOINT' if joint else 'ROOT'} {name}", "{"], (f"\t{line}" for line in body), "}")

    header = ["HIERARCHY", *describe(0), "MOTION", f"Frames: {len(motion)}", f"Frame Time: {1 / motion.fps:.12f}"]
    file.write("\n".join(header) + "\n")
    previous = np.zeros((1, 72))
    for block in blocks(len(motion)):
        angles = euler_angles(skeleton.axis_angle_to_matrix(motion.poses[block][:, order])).reshape(-1, 72)
        previous = np.unwrap(np.concatenate([previous[-1:], angles]), axis=0)[1:]
        np.savetxt(file, np.hstack([motion.translations[block] / _CENTIMETRE, np.degrees(previous)]), fmt="%.6f")
