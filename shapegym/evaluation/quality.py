"""The measures of motion quality. docs/evaluation.md defines them."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, LEFT_FOOT, LINKS, PELVIS, RIGHT_FOOT
from shapegym.sim.cpu import Rows, Simulations

WALKING_SPEED = 0.3  # m/s
_FEET = slice(LEFT_FOOT, None, RIGHT_FOOT - LEFT_FOOT)
_BOX = np.array(list(product((-1.0, 1.0), repeat=3)))


def jerk(first: np.ndarray, second: np.ndarray, third: np.ndarray, fourth: np.ndarray) -> np.ndarray:
    """m/s^3, averaged over links, from link positions (..., 15, 3) on four consecutive 30 Hz steps."""
    difference = fourth - first + 3.0 * (second - third)
    return np.sqrt(np.einsum("...i,...i", difference, difference)).mean(axis=-1) * CONTROL_HZ**3


def is_walking(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Whether the pelvis moved faster than 0.3 m/s horizontally between link positions (..., 15, 3) a step apart."""
    moved = after[..., PELVIS, :2] - before[..., PELVIS, :2]
    return np.hypot(moved[..., 0], moved[..., 1]) * CONTROL_HZ > WALKING_SPEED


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

    Without `walking` it measures only the final second.
    """

    def __init__(self, sim: Simulations, walking: bool) -> None:
        self._sim, count = sim, len(sim.bodies)
        self._state, self._rows, self._walking = sim.state(), np.arange(count), walking
        self._steps = np.zeros(count, dtype=int)
        self._positions = np.zeros((3, count, len(LINKS), 3))  # the last three steps, as a ring
        self._positions[0] = self._state.link_position
        self._jerks = np.full((CONTROL_HZ, count), np.nan)  # the last second, as a ring
        self._sums = {name: np.zeros((2, count)) for name in ("walking_jerk", "skating", "posture")}
        if walking:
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
        self._jerks[step % CONTROL_HZ, rows] = jerks
        if self._walking and (walks := is_walking(earlier[2], now)).any():
            walkers = ids[walks]
            self._add("walking_jerk", walkers, jerks[walks, None])
            self._add("posture", walkers, self._sim.state(walkers).relative_height[:, None])
            self._add("skating", walkers, self._skating(walkers))
        self._positions[step % 3, rows] = now

    def _add(self, name: str, ids: np.ndarray, values: np.ndarray) -> None:
        self._sums[name][:, ids] += np.nansum(values, axis=1), np.isfinite(values).sum(axis=1)

    def results(self) -> dict[str, np.ndarray]:
        """Each measure's mean over each episode, (n,); NaN where an episode had nothing to measure."""
        means = {"final_jerk": mean_of_measured(self._jerks, axis=0)}
        if self._walking:
            with np.errstate(invalid="ignore"):
                means |= {name: total / count for name, (total, count) in self._sums.items()}
        return means


def mean_of_measured(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """`np.nanmean`, without its warning when there is nothing to average."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / np.isfinite(values).sum(axis=axis)
