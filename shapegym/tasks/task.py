"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import mujoco
import numpy as np

from shapegym.body.anatomy import JOINTS, STANDING_POSE
from shapegym.body.geometry import stature
from shapegym.body.mirror import Mirror
from shapegym.body.model import Sizes
from shapegym.body.shape import BodyShape
from shapegym.sim.scene import Measurements, Scene
from shapegym.sim.state import Array, Memory, Push, State, ground_height
from shapegym.tasks.draws import Noise, Random


class Bodies(Sizes):
    """The measurements of n starting bodies, with their `shapes` and their `rows` in the batch."""

    shapes: Sequence[BodyShape]
    rows: np.ndarray
    scenes: Sequence[Scene] = ()

    @property
    def stature(self) -> np.ndarray:
        """(n,) metres."""
        return np.array([stature(shape) for shape in self.shapes])

    def ground_height(self, points: np.ndarray) -> np.ndarray:
        """As `State.ground_height`."""
        return ground_height(self.scenes, points)


@dataclass(frozen=True)
class Start:
    """How n episodes begin."""

    qpos: np.ndarray  #: (n, 35)
    goal: np.ndarray | None = None  #: (n, 3) world position
    drop: bool = False  #: let the body fall from just above the ground, and begin once it is at rest
    qvel: np.ndarray | float = 0.0  #: (n, 34)
    memory: Memory = field(default_factory=dict)  #: (n, ...) each; the rest of the task's memory takes its default
    props: Mapping[str, np.ndarray] = field(default_factory=dict)  #: (n, 7) each: world position, then wxyz


class Task(ABC):
    """A task is a start and pure functions of a batched `State`. docs/tasks.md is the guide to writing one.

    Write those with `state.xp`, the state's array library, and they run on every back end. By default an episode
    succeeds when it has not fallen and `goal_reached` holds at every step of its final second.
    """

    episode_seconds: float = 10.0  #: The time limit.
    reward_weights: Mapping[str, float]  #: The weight of each of `reward_terms`.
    ends_on_fall: bool = True  #: Whether a fall terminates the episode.
    #: True promises that the mirror image of an episode is as good, and that `observe` returns only pelvis-frame
    #: vectors (3 wide) and numbers that mirroring leaves alone. Training then shares what each side learns.
    symmetric: bool = False
    #: For a symmetric task that observes anything else: how each block of `observe` mirrors, from `shapegym.mirror`.
    mirrors: Mapping[str, Mirror] | None = None
    #: What an episode remembers, by name: one episode's default value, which also gives the shape and the type.
    memory: Memory = MappingProxyType({})
    #: Why MJX cannot run the task, if it cannot: the rest of a sentence that begins with the task's name.
    not_on_mjx: str | None = None
    #: Which of "walking" and "running" reports measure, and whether they measure the final second's jerk. None leaves
    #: each to what the body is seen to do.
    gaits: tuple[str, ...] | None = None
    ends_at_rest: bool | None = None

    def scene(self, spec: mujoco.MjSpec, body: Measurements) -> None:  # noqa: B027
        """Add to `spec.worldbody` for one body: geoms as terrain, and named bodies as props."""

    @abstractmethod
    def start(self, body: Sizes, random: Random) -> Start:
        """Begin episodes on bodies whose measurements are (n,) arrays."""

    def arrange(self, state: State) -> np.ndarray:
        """For terrain that differs between episodes: where its B boxes are, given `state.memory` and `state.body`.

        Gives (n, B, 10): each one's centre, orientation as wxyz, and half sizes.
        """
        raise NotImplementedError

    def ground_height(self, state: State, points: Array) -> Array:
        """A formula for `state.ground_height(points)`, to take the place of casting rays at the terrain."""
        raise NotImplementedError

    def advance(self, state: State, noise: Noise) -> Memory:
        """New values for some of `state.memory`, after each step's physics and before anything else is asked."""
        return {}

    def pushes(self, state: State) -> Sequence[Push]:
        """Outside forces on the body through the step that is about to be taken."""
        return ()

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
        """(N,) bool: which episodes have come to their end, for a task whose episodes differ in length."""
        return None

    def succeeded(self, state: State) -> Array | None:
        """(N,) bool: which episodes are successes if they end here without failing.

        None leaves it to the default rule: those that are `finished`, or for a task without that member, those whose
        goal has been reached throughout the final second.
        """
        return None

    def arrows(self, state: State) -> Array | None:
        """(N, K, 3) world vectors in metres, which pictures show on the ground under the body."""
        return None

    def get_state(self) -> Any:
        """For `set_state`: whatever running episodes need that is kept on the task itself and not in `memory`."""
        return None

    def set_state(self, saved: Any, body: Bodies) -> Memory:
        """Take back what `get_state` gave, for all the batch's bodies. Returns any memory that has to change."""
        return {}


def speed_scale(body: Sizes) -> Array:
    """(n,) min(legs, sqrt(legs)): how much faster than the base body each body makes the same movement."""
    xp = body.legs.__array_namespace__()
    return xp.minimum(body.legs, xp.sqrt(body.legs))


_POSE_NOISE = np.array([0.015 if joint.link.endswith(("thigh", "shin", "foot")) else 0.08 for joint in JOINTS])


def standing_start(body: Sizes, random: Random) -> np.ndarray:
    """(n, 35) `qpos` of bodies standing on the ground at the origin, facing +X, with hinges slightly perturbed."""
    qpos = np.zeros((len(body.legs), 7 + len(JOINTS)))
    qpos[:, 2] = 1.003 * body.pelvis_height
    if isinstance(body, Bodies) and body.scenes:
        qpos[:, 2] += body.ground_height(qpos[:, :2])
    qpos[:, 3] = 1.0
    qpos[:, 7:] = STANDING_POSE + random.uniform(-_POSE_NOISE, _POSE_NOISE, len(JOINTS))
    return qpos
