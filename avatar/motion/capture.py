"""A file's own skeleton and channels, before anything is known about which joint is which."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TextIO

import numpy as np

from avatar.motion.limits import MAX_TEXT


@dataclass(frozen=True, eq=False)
class Node:
    """A joint of the file, or the tip of a bone if its name is empty.

    `shifts` and `turns` list (axis, column) pairs. Shifts add to `offset`, in the parent's frame. Turns are in radians
    about the moving axes, in order. They are measured in the frame `axes` (3, 3), if there is one.
    """

    name: str
    parent: int
    offset: np.ndarray
    shifts: tuple[tuple[int, int], ...] = ()
    turns: tuple[tuple[int, int], ...] = ()
    axes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Capture:
    """`nodes`, each after its parent, and their `values` (T, columns). `up` and `unit` are set if the format says."""

    format: str
    nodes: tuple[Node, ...]
    values: np.ndarray
    fps: float
    up: str | None = None
    unit: float | None = None
    #: Whether `kinematics` negates X, to turn a left-handed file into a right-handed one.
    reflected: bool = False
    #: (T,) increasing from 0, if the format numbers its frames and so may skip some.
    frame_numbers: np.ndarray | None = None
    #: Whether an animator may have made it, so that a sudden start need not be a calibration pose.
    authored: bool = False

    def kinematics(self, values: np.ndarray, wanted: Iterable[int] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """World positions (N, n, 3) and rotations (N, n, 3, 3) for `values` (n, columns), of all or `wanted` nodes."""
        wanted = list(range(len(self.nodes)) if wanted is None else wanted)
        needed = set(wanted)
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.add(self.nodes[index].parent)
        columns = np.ascontiguousarray(values.T)
        # A frame is kept as (axis, xyz, n), so that a turn is a few operations on long rows.
        frames = {-1: np.repeat(np.eye(3)[..., None], len(values), axis=2)}
        origins = {-1: np.zeros((3, len(values)))}
        for index in sorted(needed - {-1}):
            node = self.nodes[index]
            above = frames[node.parent]
            origins[index] = origins[node.parent] + np.tensordot(node.offset, above, 1)
            for axis, column in node.shifts:
                origins[index] += above[axis] * columns[column]
            frame = above.copy() if node.axes is None else np.tensordot(node.axes.T, above, 1)
            for axis, column in node.turns:
                turn_frame(frame, axis, columns[column])
            frames[index] = frame if node.axes is None else np.tensordot(node.axes, frame, 1)
        positions = np.stack([origins[index].T for index in wanted])
        rotations = np.stack([frames[index].T for index in wanted])
        if self.reflected:
            flip = np.array([-1.0, 1.0, 1.0])
            return positions * flip, rotations * np.outer(flip, flip)
        return positions, rotations


def turn_frame(frame: np.ndarray, axis: int, angle: np.ndarray | float) -> None:
    """Turn `frame`, whose rows are its three axes, about its own `axis`, in place."""
    cosine, sine = np.cos(angle), np.sin(angle)
    u, v = frame[(axis + 1) % 3], frame[(axis + 2) % 3]
    u[...], v[...] = cosine * u + sine * v, cosine * v - sine * u


def euler_angles(rotations: np.ndarray) -> np.ndarray:
    """Angles (..., 3) of turns about the moving Z, X and Y axes that give `rotations` (..., 3, 3)."""
    z = np.arctan2(-rotations[..., 0, 1], rotations[..., 1, 1])
    x = np.arctan2(rotations[..., 2, 1], np.hypot(rotations[..., 0, 1], rotations[..., 1, 1]))
    # Taking the last angle from what the first leaves over keeps the three consistent in gimbal lock.
    row = np.cos(z)[..., None] * rotations[..., 0, :] + np.sin(z)[..., None] * rotations[..., 1, :]
    return np.stack([z, x, np.arctan2(row[..., 2], row[..., 0])], axis=-1)


def numbered_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """The lines of a file with their numbers, refusing one so long that it cannot be motion capture."""
    for number, line in enumerate(iter(partial(file.readline, MAX_TEXT), ""), start=1):
        if len(line) == MAX_TEXT:
            raise ValueError(f"line {number}: the line is longer than the limit of {MAX_TEXT:,} characters")
        yield number, line


def parse_numbers(words: list[str], expected: int, line: int, what: str) -> list[float]:
    """Exactly `expected` finite numbers, or an error that names the line and `what` they are."""
    if len(words) != expected:
        cut = "; is the file cut short?" if len(words) < expected else ""
        raise ValueError(f"line {line}: {what} has {len(words)} values, not {expected}{cut}")
    numbers = []
    for word in words:
        try:
            numbers.append(float(word))
        except ValueError:
            numbers.append(np.nan)
        if not abs(numbers[-1]) < 1e12:
            raise ValueError(f"line {line}: {what} holds {word[:40]!r}, which is not a usable number")
    return numbers
