"""The measures of motion quality. docs/evaluation.md defines them."""

from collections.abc import Collection, Iterable
from itertools import product

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, LEFT_FOOT, LINKS, PELVIS, RIGHT_FOOT
from shapegym.sim.cpu import Rows, Simulations
from shapegym.tasks.steer import ELBOWS
from shapegym.tasks.task import speed_scale

#: The measures of each gait.
GAITS = {
    "walking": ("walking_jerk", "skating", "posture"),
    "running": ("running_jerk", "running_skating", "flight", "elbow_bend"),
}
WALKING_SPEED = 0.3  # m/s
_FASTEST_WALK, _SLOWEST_RUN = 2.0, 2.5  # m/s on the base body, where both gaits are measured
_FURTHEST_FALL = 2.0  # pelvis heights
_FEET = slice(LEFT_FOOT, None, RIGHT_FOOT - LEFT_FOOT)
_BOX = np.array(list(product((-1.0, 1.0), repeat=3)))


def jerk(first: np.ndarray, second: np.ndarray, third: np.ndarray, fourth: np.ndarray) -> np.ndarray:
    """m/s^3, averaged over links, from link positions (..., 15, 3) on four consecutive 30 Hz steps."""
    difference = fourth - first + 3.0 * (second - third)
    return np.sqrt(np.einsum("...i,...i", difference, difference)).mean(axis=-1) * CONTROL_HZ**3


def pelvis_speed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """m/s horizontally, between link positions (..., 15, 3) a step apart."""
    moved = after[..., PELVIS, :2] - before[..., PELVIS, :2]
    return np.hypot(moved[..., 0], moved[..., 1]) * CONTROL_HZ


class Skating:
    """Called with rows that have stepped, gives (n, 2) the horizontal speed of each foot's slowest contact point.

    A foot in the air gives NaN. MuJoCo gives a box one contact for each corner in the floor, halfway between that
    corner and the surface.
    """

    def __init__(self, sim: Simulations) -> None:
        self._sim, self._state, self._twists = sim, sim.state(), sim.twists()[:, _FEET]
        self._corners = np.zeros((len(sim.bodies), 1, *_BOX.T.shape))
        self.measure_feet(range(len(sim.bodies)))

    def measure_feet(self, rows: Iterable[int]) -> None:
        """Call it when these rows may have changed bodies."""
        for row in rows:
            sole = self._sim.bodies[row].model.geom("left_foot")
            self._corners[row] = (sole.pos + _BOX * sole.size).T

    def __call__(self, rows: Rows) -> np.ndarray:
        state, twists = self._state, self._twists[rows][..., None]
        points = state.link_rotation[rows, _FEET] @ self._corners[rows] + state.link_position[rows, _FEET, :, None]
        heights = self._sim.state(rows).height_of(points.mT) if self._sim.has_scenes else points[:, :, 2]
        touching = heights <= 0.0
        points[:, :, 2] -= heights / 2
        points -= state.com[rows, None, :, None]  # `cvel` is angular then linear, about the centre of mass
        along_x = twists[:, :, 3] + twists[:, :, 1] * points[:, :, 2] - twists[:, :, 2] * points[:, :, 1]
        along_y = twists[:, :, 4] + twists[:, :, 2] * points[:, :, 0] - twists[:, :, 0] * points[:, :, 2]
        return np.sqrt(np.fmin.reduce(np.where(touching, along_x**2 + along_y**2, np.nan), axis=2))


class MotionMeter:
    """Measures one episode of each simulation. Create it after the reset, and call it with the rows that stepped.

    It measures the final second, and each of `gaits`.
    """

    def __init__(self, sim: Simulations, gaits: Collection[str]) -> None:
        self._sim, count = sim, len(sim.bodies)
        self._state, self._rows, self._gaits = sim.state(), np.arange(count), gaits
        self._steps = np.zeros(count, dtype=int)
        self._positions = np.zeros((3, count, len(LINKS), 3))  # the last three steps, as a ring
        self._positions[0] = self._state.link_position
        self._jerks, self._speeds = np.full((2, CONTROL_HZ, count), np.nan)  # the last second, as rings
        self._start, self._farthest = self._state.qpos[:, :2].copy(), np.zeros(count)
        self._sums = {name: np.zeros((2, count)) for gait in gaits for name in GAITS[gait]}
        self._scale = speed_scale(self._state.body)
        if gaits:
            self._skating = Skating(sim)

    def __call__(self, rows: Rows) -> None:
        ids = self._rows[rows]
        if not len(ids):
            return
        self._steps[rows] += 1
        step = int(self._steps[ids[0]])  # the episodes began together
        now = self._state.link_position[rows]
        earlier = [self._positions[(step - back) % 3, rows] for back in (3, 2, 1)]
        jerks = jerk(earlier[0], earlier[1], earlier[2], now) if step >= 3 else np.full(len(ids), np.nan)
        speed = pelvis_speed(earlier[2], now)
        self._jerks[step % CONTROL_HZ, rows], self._speeds[step % CONTROL_HZ, rows] = jerks, speed
        self._farthest[rows] = np.maximum(self._farthest[rows], np.hypot(*(now[:, PELVIS, :2] - self._start[rows]).T))
        walks, scaled = speed > WALKING_SPEED, speed / self._scale[rows]
        if "running" in self._gaits:
            walks &= scaled <= _FASTEST_WALK
            self._run(ids[scaled > _SLOWEST_RUN], jerks[scaled > _SLOWEST_RUN])
        if "walking" in self._gaits:
            self._walk(ids[walks], jerks[walks])
        self._positions[step % 3, rows] = now

    def _walk(self, ids: np.ndarray, jerks: np.ndarray) -> None:
        if len(ids):
            self._add("walking_jerk", ids, jerks[:, None])
            self._add("posture", ids, self._sim.state(ids).relative_height[:, None])
            self._add("skating", ids, self._skating(ids))

    def _run(self, ids: np.ndarray, jerks: np.ndarray) -> None:
        if len(ids):
            self._add("running_jerk", ids, jerks[:, None])
            self._add("running_skating", ids, self._skating(ids))
            self._add("flight", ids, ~self._state.touching[ids].any(axis=1, keepdims=True))
            self._add("elbow_bend", ids, np.degrees(self._state.angles[ids][:, ELBOWS]))

    def _add(self, name: str, ids: np.ndarray, values: np.ndarray) -> None:
        self._sums[name][:, ids] += np.nansum(values, axis=1), np.isfinite(values).sum(axis=1)

    def results(self) -> dict[str, np.ndarray]:
        """Each measure's mean over each episode, (n,); NaN where an episode had nothing to measure."""
        with np.errstate(invalid="ignore"):
            gaits = {name: total / count for name, (total, count) in self._sums.items()}
        return {"final_jerk": mean_of_measured(self._jerks, axis=0), **gaits}

    @property
    def travelled(self) -> np.ndarray:
        """(n,) whether the pelvis was ever further from its start than a fall can take it."""
        return self._farthest > _FURTHEST_FALL * self._state.body.pelvis_height

    @property
    def rested(self) -> np.ndarray:
        """(n,) whether the pelvis was slower than a walk over the final second."""
        return mean_of_measured(self._speeds, axis=0) <= WALKING_SPEED


def mean_of_measured(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """`np.nanmean`, without its warning when there is nothing to average."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / np.isfinite(values).sum(axis=axis)
