"""Track as the tracker practises it: short episodes from anywhere in a clip, mostly from where it is often lost."""

from collections.abc import Sequence
from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, HEAD
from shapegym.body.shape import BodyShape
from shapegym.motions.clips import Clip
from shapegym.motions.table import FrameTable
from shapegym.sim.state import Array, Memory, State
from shapegym.tasks.draws import Noise
from shapegym.tasks.task import Bodies, Random, Start, standing_start
from shapegym.tasks.track import LOST, Track
from shapegym.training.tracker.syllabus import Syllabus

_SECONDS = (2.0, 6.0)
_RATES = (0.92, 1.08)  # each time a clip is loaded it plays at another of these
_REJOINING = 0.04  # the share of episodes that start standing beside the clip, as after getting up
_DISTURBED = 0.3  # and of those that start a little off in place and velocity
_MOST_FRAMES = 700_000


class Practice(Track):
    memory = MappingProxyType({**Track.memory, "first_frame": np.array(0), "rejoining": np.array(False)})

    def __init__(self, syllabus: Syllabus, generator: np.random.Generator) -> None:
        super().__init__(syllabus.clips)
        self.table, self._syllabus, self._generator = FrameTable(_MOST_FRAMES), syllabus, generator

    def frames(self, shape: BodyShape, clip: Clip, rate: float = 1.0) -> np.ndarray:
        return super().frames(shape, clip, self._generator.uniform(*_RATES))

    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        generator, count = self._generator, len(body.rows)
        clips, phases = self._syllabus.draw(body.shapes, generator)
        runs = self.load(body, [self._syllabus.clips[clip] for clip in clips])
        end = self.table.last[runs]
        first = np.minimum(phases * end, np.maximum(end - 10, 0)).astype(int)
        last = np.minimum(first + (CONTROL_HZ * generator.uniform(*_SECONDS, count)).astype(int), end)
        lot, upright = (
            generator.random(count),
            self.table(runs, first)["links"][:, HEAD, 2] / body.shoulder_height > 0.9,
        )
        rejoining = (lot < _REJOINING) & upright
        start = self.start_at(body, runs, first, last, piece=clips, first_frame=first, rejoining=rejoining)
        qpos, qvel, size = start.qpos, np.asarray(start.qvel), body.shoulder_height[:, None] / 1.35
        disturbed = (lot > 1 - _DISTURBED)[:, None]
        qpos[:, :2] += generator.normal(0, 0.06, (count, 2)) * size * disturbed
        qvel[:, :2] += generator.normal(0, 0.12, (count, 2)) * disturbed
        if rejoining.any():
            standing, yaw = standing_start(body, random), generator.uniform(-np.pi, np.pi, count)
            standing[:, :2] = qpos[:, :2] + generator.normal(0, 0.5, (count, 2)) * size
            standing[:, 3], standing[:, 6] = np.cos(yaw / 2), np.sin(yaw / 2)
            qpos[rejoining], qvel[rejoining] = standing[rejoining], 0.0
        return start

    def advance(self, state: State, noise: Noise) -> Memory:
        memory, new = state.memory, dict(super().advance(state, noise))
        # A start that is off the clip has no earlier link positions to take velocities from.
        began = memory["frame"] == memory["first_frame"]
        new["link_velocity"][began] = memory["link_velocity"][began] * ~memory["rejoining"][began, None, None]
        return new | {"rejoining": memory["rejoining"] & (new["link_error"] > LOST * memory["stature"] / 3)}

    def failed(self, state: State) -> Array:
        memory = state.memory
        clear = self.table(memory["run"], memory["frame"])["lowest"] > 0.08 * state.body.legs
        return ~(self.goal_reached(state) | memory["rejoining"]) | (memory["rising"] > 0) | (state.fallen & clear)

    def outcomes(self, memory: Memory, rows: np.ndarray, shapes: Sequence[BodyShape], failed: np.ndarray) -> list:
        """What `Syllabus.record` takes, for the episodes of `rows` that have just ended."""
        end = self.table.last[memory["run"][rows]]
        spans = (memory[name][rows] / end for name in ("first_frame", "frame"))
        each = zip(shapes, memory["piece"][rows], *spans, failed, strict=True)
        return [outcome for outcome, aside in zip(each, memory["rejoining"][rows], strict=True) if not aside]
