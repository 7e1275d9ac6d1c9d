"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import JOINTS, STANDING_POSE
from shapegym.body.mirror import Mirror
from shapegym.body.model import Sizes
from shapegym.body.shape import BodyShape
from shapegym.sim.state import Array, Memory, State


class Bodies(Sizes):
    """The measurements of n starting bodies, with their `shapes` and their `rows` in the batch."""

    shapes: Sequence[BodyShape]
    rows: np.ndarray


class Random:
    """Random numbers for n starting episodes. Each row has its own stream, so batching never changes an episode."""

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self._generators = generators

    def uniform(self, low: Array, high: Array, size: int | None = None) -> np.ndarray:
        """(n,), or (n, size). The bounds broadcast against that shape."""
        return low + (high - low) * np.array([generator.random(size) for generator in self._generators])


@dataclass(frozen=True)
class Start:
    """How n episodes begin."""

    qpos: np.ndarray  # (n, 35)
    goal: np.ndarray | None = None  # (n, 3) world position
    drop: bool = False  # let the body fall from just above the ground, and begin once it is at rest
    qvel: np.ndarray | float = 0.0  # (n, 34)
    memory: Memory = field(default_factory=dict)  # (n, ...) each; the rest of the task's memory takes its default


class Task(ABC):
    """A task is a start and three pure functions of a batched `State`.

    Write those with `state.xp`, the state's array library, and they run on every back end. An episode succeeds
    when it has not fallen and `goal_reached` holds at every step of its final second.
    """

    episode_seconds: float = 10.0
    reward_weights: Mapping[str, float]
    ends_on_fall: bool = True
    # True promises that the mirror image of an episode is as good, and that `observe` returns only pelvis-frame
    # vectors (3 wide) and numbers that mirroring leaves alone. Training then shares what each side learns.
    symmetric: bool = False
    # For a symmetric task that observes anything else: how each block of `observe` mirrors, from `shapegym.mirror`.
    mirrors: Mapping[str, Mirror] | None = None
    # What an episode remembers, by name: one episode's default value, which also gives the shape and the type.
    memory: Memory = MappingProxyType({})

    @abstractmethod
    def start(self, body: Sizes, random: Random) -> Start:
        """Begin episodes on bodies whose measurements are (n,) arrays."""

    def advance(self, state: State) -> Memory:
        """New values for some of `state.memory`, after each step's physics and before anything else is asked."""
        return {}

    def observe(self, state: State) -> dict[str, Array]:
        """Named (N, k) blocks that follow the body's own observation."""
        return {}

    @abstractmethod
    def reward_terms(self, state: State) -> dict[str, Array]:
        """An (N,) array for each name in `reward_weights`."""

    @abstractmethod
    def goal_reached(self, state: State) -> Array:
        """(N,) bool."""

    def failed(self, state: State) -> Array | None:
        """(N,) bool: which episodes end here in failure. None if none can."""
        return state.fallen if self.ends_on_fall else None

    def finished(self, state: State) -> Array | None:
        """(N,) bool: which episodes end here in success, for a task whose episodes differ in length."""
        return None


_POSE_NOISE = np.array([0.015 if joint.link.endswith(("thigh", "shin", "foot")) else 0.08 for joint in JOINTS])


def standing_start(body: Sizes, random: Random) -> np.ndarray:
    """(n, 35) `qpos` of bodies standing at the origin, facing +X, with their hinges slightly perturbed."""
    qpos = np.zeros((len(body.legs), 7 + len(JOINTS)))
    qpos[:, 2] = 1.003 * body.pelvis_height
    qpos[:, 3] = 1.0
    qpos[:, 7:] = STANDING_POSE + random.uniform(-_POSE_NOISE, _POSE_NOISE, len(JOINTS))
    return qpos
