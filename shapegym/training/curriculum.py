"""Spends samples on the bodies that fail most, and withdraws the lift from each as it stops needing it."""

from collections.abc import Sequence

import numpy as np

from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes

_MEMORY = 0.02  # the weight of an episode in its body's success rate
_EVEN_SHARE = 0.3
_LIFT_STEP = 0.004
_LIFT_ENDS = 0.6  # of the run, whatever the success


class Curriculum:
    def __init__(self, episodes: Episodes, shapes: Sequence[BodyShape], lift: float) -> None:
        self._episodes, self._most_lift = episodes, lift
        self._index = {shape: index for index, shape in enumerate(dict.fromkeys(shapes))}
        self.success = np.zeros(len(self._index))
        self.lift = np.full(len(self._index), lift)

    def record(self, shape: BodyShape, success: bool, at_goal: bool) -> None:
        """Count an episode. Ending `at_goal` is enough to lose some lift: a body that keeps it learns to hop."""
        index = self._index[shape]
        self.success[index] += _MEMORY * (success - self.success[index])
        self.lift[index] = max(0.0, self.lift[index] - _LIFT_STEP * at_goal)

    def apply(self, progress: float) -> None:
        self.lift = np.minimum(self.lift, self._most_lift * np.interp(progress, (_LIFT_ENDS / 2, _LIFT_ENDS), (1, 0)))
        self._episodes.lift = dict(zip(self._index, self.lift.tolist(), strict=True))
        need = (1.01 - self.success + self.lift) ** 2
        self._episodes.set_shapes(self._index, _EVEN_SHARE / len(need) + (1 - _EVEN_SHARE) * need / need.sum())
