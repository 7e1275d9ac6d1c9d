"""What a step of a batch of episodes gives back."""

from dataclasses import dataclass

import numpy as np

from shapegym.sim.cpu import Rows


@dataclass
class Transition:
    """The outcome of one step of n episodes. Arrays are (n,) unless stated."""

    observation: np.ndarray  # (n, size) float32
    reward: np.ndarray
    reward_terms: np.ndarray  # (n, terms) before weighting, in the order of `Episodes.reward_weights`
    terminated: np.ndarray  # fell or diverged
    truncated: np.ndarray  # ran out of time
    success: np.ndarray
    diverged: np.ndarray

    @classmethod
    def of_none(cls, observation_size: int, terms: int) -> "Transition":
        """The outcome for no episodes at all."""
        flags = np.empty((4, 0), dtype=bool)
        return cls(np.empty((0, observation_size), np.float32), np.empty(0), np.empty((0, terms)), *flags)

    def extend(self, within: Rows, later: "Transition") -> None:
        """Take in a further step of some of the episodes: rewards add up, and the rest is the latest."""
        for name, array in vars(self).items():
            array[within] = getattr(later, name) + array[within] if name.startswith("reward") else getattr(later, name)

    def spread(self, mask: np.ndarray) -> "Transition":
        """The same outcome in the places where `mask` is true, with zeros between."""
        arrays = [np.zeros((len(mask), *array.shape[1:]), array.dtype) for array in vars(self).values()]
        for wide, narrow in zip(arrays, vars(self).values(), strict=True):
            wide[mask] = narrow
        return Transition(*arrays)
