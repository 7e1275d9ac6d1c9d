"""The order and timing of a folder of scans, from the numbers in their names."""

import os
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from avatar.fitting.inputs.scans import SUFFIXES

MAX_FRAMES = 100_000


@dataclass(frozen=True)
class ScanSequence:
    files: list[Path]  #: In time order.
    frames: np.ndarray  #: (len(files),) each file's frame, from 0. A frame that is skipped has no file.
    fps: float | None  #: The rate, if the names are times in seconds.


def list_sequence(folder: str | os.PathLike[str]) -> ScanSequence:
    """The scans in `folder`. 2.ply comes before 10.ply, and t_0.033.ply before t_0.1.ply."""
    visible = [path for path in Path(folder).iterdir() if path.name[0] != "."]
    # Beside other scans, a .png file is a picture and a .csv file is a log. Alone, such files are the frames.
    groups = ([path for path in visible if path.suffix.lower() in kinds] for kinds in (SUFFIXES, [".png"], [".csv"]))
    if not (files := next(filter(None, groups), [])):
        raise ValueError(f"{folder} holds no scans ({', '.join(SUFFIXES)}, .png, .csv)")
    if len(kinds := sorted({path.suffix.lower() for path in files})) > 1:
        raise ValueError(f"{folder} mixes {' and '.join(kinds)} files; a sequence's frames must all be of one kind")
    # No time in seconds is written both as 1.9 and as 1.10: that is a take's number and a frame's.
    fractions = [match[1] for path in files if (match := re.search(r"\d\.(\d+)\D*$", path.stem))]
    counted = len(set(map(len, fractions))) > 1 and any(len(digits) > 1 and digits[-1] == "0" for digits in fractions)
    number = r"(\d+)" if counted else r"((?<!\d\.)\d+\.\d+(?!\.?\d)|\d+)"
    names = {path: _split(number, path.stem.lower()) for path in files}
    files.sort(key=lambda path: (names[path], path))
    clock = _clock([names[path] for path in files])
    if not clock:
        return ScanSequence(files, np.arange(len(files)), None)
    steps = np.array([float(later - earlier) for earlier, later in pairwise(clock)])
    # Counters step by whole multiples of their least step. Timestamps jitter about their usual one.
    even = np.allclose(steps / steps.min(), (steps / steps.min()).round(), rtol=0, atol=1e-6)
    usual = steps.min() if even else steps[steps < 1.5 * np.quantile(steps, 0.5, method="lower")].mean()
    frames = np.append(0, np.maximum((steps / usual).round(), 1).cumsum())
    if frames[-1] >= MAX_FRAMES:
        after, before = (files[steps.argmax() + side].name for side in (0, 1))
        raise ValueError(f"{folder} spans over {MAX_FRAMES:,} frames; its longest gap is from {after} to {before}")
    rate = frames[-1] / steps.sum()
    in_seconds = any(time % 1 for time in clock) and 1 <= rate < 1000
    whole = abs(rate - round(rate)) < 0.01 * rate  # the times are rounded
    return ScanSequence(files, frames.astype(int), float(round(rate) if whole else rate) if in_seconds else None)


def _split(number: str, name: str) -> list[str | Decimal]:
    return [Decimal(part) if index % 2 else part for index, part in enumerate(re.split(number, name))]


def _clock(names: list[list[str | Decimal]]) -> list[Decimal]:
    """The first part in which the sorted `names` differ, if it is a number that is different in each; else nothing."""
    varying = next((parts for parts in zip(*names, strict=False) if len(set(parts)) > 1), ())
    numbers = [part for part in varying if isinstance(part, Decimal)]
    return numbers if len(set(numbers)) == len(names) else []
