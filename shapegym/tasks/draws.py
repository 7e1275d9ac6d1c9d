"""Random numbers for a batch of episodes, which never depend on the batch that an episode is in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from shapegym.sim.state import Array


class Draws(ABC):
    """Each method gives (n,), or (n, size). Its parameters broadcast against that shape."""

    @abstractmethod
    def _unit(self, size: int | None) -> np.ndarray:
        """Uniform in [0, 1)."""

    def uniform(self, low: Array, high: Array, size: int | None = None) -> np.ndarray:
        return low + (high - low) * self._unit(size)

    def normal(self, mean: Array = 0.0, deviation: Array = 1.0, size: int | None = None) -> np.ndarray:
        unit = self._unit(2 * (1 if size is None else size))  # by the Box-Muller transform
        values = np.sqrt(-2 * np.log1p(-unit[:, ::2])) * np.cos(2 * np.pi * unit[:, 1::2])
        return mean + deviation * (values[:, 0] if size is None else values)

    def integers(self, low: Array, high: Array, size: int | None = None) -> np.ndarray:
        """From `low` up to but not including `high`."""
        if np.any(high <= low):
            raise ValueError(f"integers draws from low up to high - 1, so high must be above {low}, not {high}")
        return low + ((high - low) * self._unit(size)).astype(int)


class Random(Draws):
    """For n starting episodes, from a stream for each row."""

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self._generators = generators

    def _unit(self, size: int | None) -> np.ndarray:
        return np.array([generator.random(size) for generator in self._generators])


class Use(IntEnum):
    """What `Noise` is for. Each use has numbers of its own, so that none changes another's."""

    TASK = 0
    DYNAMICS = 1
    PUSHES = 2
    SENSORS = 3


class Noise(Draws):
    """For one step of n episodes: a hash of an episode's key, its step, and how many numbers this step has drawn.

    It keeps nothing between steps, so a task may skip its draws on steps where no episode needs them.
    """

    def __init__(self, keys: np.ndarray, steps: np.ndarray, use: Use = Use.TASK) -> None:
        self._keys, self._steps, self._use, self._drawn = keys, steps, use, 0

    def _unit(self, size: int | None) -> np.ndarray:
        first, self._drawn = self._drawn, self._drawn + (1 if size is None else size)
        seeds = _splitmix(self._keys, (len(Use) * self._steps + self._use).astype(np.uint64))
        unit = (_splitmix(seeds[:, None], np.arange(first, self._drawn, dtype=np.uint64)) >> 11) * 2.0**-53
        return unit[:, 0] if size is None else unit


def episode_key(generator: np.random.Generator) -> np.uint64:
    """A new key for `Noise`, which takes nothing from the generator's own stream."""
    (child,) = generator.bit_generator.seed_seq.spawn(1)  # type: ignore[attr-defined]
    return child.generate_state(1, np.uint64)[0]


def _splitmix(seed: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Output number `index` of the SplitMix64 generator, in uint64 arithmetic that wraps."""
    value = seed + (index + 1) * 0x9E3779B97F4A7C15
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB
    return value ^ (value >> 31)
