"""What each episode of a batch drew from a `Dynamics`, and the delays, pushes and sensing errors that follow."""

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, JOINTS
from shapegym.sim.cpu import Rows
from shapegym.sim.dynamics import Dynamics, Factors
from shapegym.sim.state import Push
from shapegym.tasks.draws import Noise, Use

_PUSH_STEPS = (2 * CONTROL_HZ, 4 * CONTROL_HZ + 1)  # between pushes


class Perturbation:
    """`keys` (n,) are those of the episodes in `rows`, and `steps` (n,) the steps that they have taken."""

    def __init__(self, dynamics: Dynamics, count: int) -> None:
        self.dynamics, changed = dynamics, dynamics.changes()
        self.delays, self.blurs, self.pushes = (name in changed for name in ("delay", "noise", "push"))
        self.drawn = {name: np.full(count, dynamics.bounds(name)[0]) for name in vars(dynamics)}
        self._targets = np.zeros((count, int(dynamics.bounds("delay")[1]) + 1, len(JOINTS)))  # the latest first
        self._next_push = np.zeros(count, dtype=int)

    def draw(self, rows: np.ndarray, keys: np.ndarray) -> list[Factors]:
        """Begin episodes, and give the factors for their models."""
        noise = Noise(keys, np.zeros(len(rows), dtype=int), Use.DYNAMICS)
        for name, values in self.drawn.items():
            low, high = self.dynamics.bounds(name)
            values[rows] = noise.integers(low, high + 1) if name == "delay" else noise.uniform(low, high)
        self._next_push[rows] = noise.integers(*_PUSH_STEPS)
        return [
            Factors(*each) for each in zip(*(self.drawn[name][rows].tolist() for name in Factors._fields), strict=True)
        ]

    def hold(self, rows: np.ndarray, target: np.ndarray) -> None:
        """Have the servos keep `target` (n, 28) until the first action arrives."""
        self._targets[rows] = target[:, None]

    def delayed(self, rows: Rows, target: np.ndarray) -> np.ndarray:
        """Send `target` (n, 28), and give the one that arrives now."""
        self._targets[rows] = queue = np.concatenate([target[:, None], self._targets[rows, :-1]], axis=1)
        return queue[np.arange(len(queue)), self.drawn["delay"][rows]]

    def push(self, rows: Rows, keys: np.ndarray, steps: np.ndarray) -> Push | None:
        """What acts through the next step, if any episode is due a push."""
        due = steps >= self._next_push[rows]
        if not due.any():
            return None
        noise = Noise(keys, steps, Use.PUSHES)
        self._next_push[rows] = np.where(due, steps + noise.integers(*_PUSH_STEPS), self._next_push[rows])
        bearing, size = noise.uniform(-np.pi, np.pi), due * self.drawn["push"][rows] * CONTROL_HZ
        return Push(np.column_stack([size * np.cos(bearing), size * np.sin(bearing), np.zeros(len(size))]))

    def errors(self, rows: Rows, keys: np.ndarray, steps: np.ndarray, width: int) -> np.ndarray:
        """(n, width) what is added to the first `width` numbers of the observation, whoever asks on this step."""
        return Noise(keys, steps, Use.SENSORS).normal(0.0, self.drawn["noise"][rows, None], width).astype(np.float32)
