"""Reference frames of many clips and bodies in one array, so that a batch reads them with one look-up."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from avatar.skeleton import quaternion_to_matrix
from shapegym.body.anatomy import CONTROL_HZ, JOINTS, LEFT_FOOT, LINKS, RIGHT_FOOT
from shapegym.body.shape import BodyShape

if TYPE_CHECKING:
    from shapegym.body.retarget.kinematics import Kinematics

FEET = slice(LEFT_FOOT, None, RIGHT_FOOT - LEFT_FOOT)
#: One frame at 30 Hz, in SI units and world axes. Velocities are over the step that ends at the frame.
FRAME = np.dtype(
    [
        ("com", "f4", 3),
        ("rotation", "f4", (3, 3)),  # of the pelvis
        ("clearance", "f4", 2),  # the height of each sole's lowest corner
        ("links", "f4", (len(LINKS), 3)),
        ("toes", "f4", (2, 3)),  # the direction in which each foot points
        ("lowest", "f4"),  # the height of the lowest point that is not of a hand or a foot
        ("qpos", "f4", 7 + len(JOINTS)),
        ("qvel", "f4", 6 + len(JOINTS)),
    ]
)
_WIDTH = FRAME.itemsize // 4
_MOST_FRAMES = 1_500_000  # 800 MB
_NOT_HANDS_OR_FEET = [index for index, link in enumerate(LINKS) if not link.endswith(("hand", "foot"))]


@lru_cache(maxsize=64)
def _kinematics(shape: BodyShape) -> "Kinematics":
    from shapegym.body.retarget.kinematics import Kinematics  # brings in scipy

    return Kinematics(shape)


def reference_frames(shape: BodyShape, qpos: np.ndarray) -> np.ndarray:
    """(T,) of `FRAME`, for the body `shape` moving through `qpos` (T, 35)."""
    from shapegym.body.retarget.kinematics import Pose

    body, rotation = _kinematics(shape), quaternion_to_matrix(qpos[:, 3:7])
    placed = body.place(Pose(qpos[:, :3], rotation, qpos[:, 7:] + body.crouch))
    heights, turn, change = body.heights(placed), rotation[:-1].mT @ rotation[1:], np.diff(qpos, axis=0)
    spin = (turn - turn.mT)[:, (2, 0, 1), (1, 2, 0)] / 2
    frames = np.empty(len(qpos), FRAME)
    frames["com"], frames["rotation"], frames["links"] = body.centre_of_mass(placed), rotation, placed.origins
    frames["clearance"], frames["toes"] = heights[:, body.is_foot], placed.rotations[:, FEET, :, 0]
    frames["lowest"] = heights[:, np.isin(body.solid_links, _NOT_HANDS_OR_FEET)].min(axis=1)
    frames["qpos"], frames["qvel"][1:] = qpos, CONTROL_HZ * np.hstack([change[:, :3], spin, change[:, 7:]])
    frames["qvel"][0] = frames["qvel"][1]
    return frames


class FrameTable:
    """Runs of frames, each known by a number. Beyond `most` frames, `trim` forgets those least recently asked for."""

    def __init__(self, most: int = _MOST_FRAMES) -> None:
        self._most, self.used = most, 0
        self._rows = np.zeros((1, _WIDTH), np.float32)  # numpy gathers plain rows faster than records
        self._numbers: dict[Hashable, int] = {}  # the most recent last
        self._free = [0]
        self._first, self.last = np.zeros(1, dtype=int), np.zeros(1, dtype=int)  # `last` counts from a run's start

    def number(self, key: Hashable, make: Callable[[], np.ndarray]) -> int:
        """The number of the run that `key` stands for, which `make` gives if the table lacks it."""
        self._numbers[key] = self._numbers.pop(key) if key in self._numbers else self._add(make())
        return self._numbers[key]

    def _add(self, frames: np.ndarray) -> int:
        if not self._free:
            self._free = list(range(len(self.last), 2 * len(self.last)))
            self._first, self.last = np.tile(self._first, 2), np.tile(self.last, 2)
        start, self.used, number = self.used, self.used + len(frames), self._free.pop()
        if self.used > len(self._rows):
            earlier, self._rows = self._rows, np.zeros((2 * self.used, _WIDTH), np.float32)
            self._rows[:start] = earlier[:start]
        self._rows[start : self.used] = frames.view(np.float32).reshape(-1, _WIDTH)
        self._first[number], self.last[number] = start, len(frames) - 1
        return number

    def trim(self, in_use: Iterable[int]) -> None:
        """Make room if the table is full, keeping the runs numbered `in_use`. No run's number changes."""
        if self.used <= self._most:
            return
        needed = set(in_use)
        for key, number in list(self._numbers.items()):
            if self.used > 0.7 * self._most and number not in needed:
                self.used -= self.last[number] + 1
                self._free.append(self._numbers.pop(key))
        end = 0
        for number in sorted(self._numbers.values(), key=self._first.__getitem__):
            first, count = self._first[number], self.last[number] + 1
            self._rows[end : end + count], self._first[number] = self._rows[first : first + count], end
            end += count
        self._most = max(self._most, int(1.2 * end))  # or every reset would move what is in use

    def __call__(self, numbers: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """`FRAME` records in the broadcast shape of the two. Past its end, a run holds its last frame."""
        rows = self._rows.take(self._first[numbers] + np.minimum(frames, self.last[numbers]), axis=0)
        return rows.view(FRAME)[..., 0]
