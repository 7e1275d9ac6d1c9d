"""A batch of simulations at one instant, as arrays of any array API library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import cos, radians
from typing import Any, NamedTuple

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, LEFT_FOOT, LEFT_HAND, LINKS, PELVIS, RIGHT_FOOT, RIGHT_HAND, TORSO
from shapegym.body.model import Sizes
from shapegym.sim.scene import Scene

Array = Any
Memory = Mapping[str, Array]
Ground = Callable[["State", Array], Array]

_FEET = (LEFT_FOOT, RIGHT_FOOT)
# For each link: is it a foot, is it not, and must it stay off the ground?
_LINK_GROUPS = np.array(
    [(link in _FEET, link not in _FEET, link not in (*_FEET, LEFT_HAND, RIGHT_HAND)) for link in range(len(LINKS))],
    dtype=float,
)
_UPRIGHT = cos(radians(30))


def frozen(array: Array) -> Array:
    """`array` itself, which can no longer be written to. Other libraries' arrays never could."""
    if type(array) is np.ndarray:
        array.setflags(write=False)
    return array


class _derived:
    """A cached property whose array is read-only, since all of a task's members share it."""

    def __init__(self, compute: Callable[["State"], Array]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, state: "State | None", _: type) -> Array:
        if state is None:
            return self
        state.__dict__[self._name] = array = frozen(self._compute(state))
        return array


def once_a_step(compute: Callable[["State"], Any]) -> Callable[["State"], Any]:
    """Have a function of a state, which several of a task's members need, run only once for each state."""
    key = f"{compute.__module__}.{compute.__qualname__}"

    def cached(state: "State") -> Any:
        if key not in state.__dict__:
            state.__dict__[key] = compute(state)
        return state.__dict__[key]

    return cached


class Push(NamedTuple):
    """An outside force through one control step, given as what it would do to the whole body if nothing else acted.

    An acceleration of 30 v changes the body's velocity by v, and one of 9.81 upward carries its weight.
    """

    acceleration: Array  #: (N, 3) in the world frame
    link: int | None = (
        None  # the index of the link that it acts on; by default all share it by mass, as they do gravity
    )


class Prop(NamedTuple):
    """One prop in N simulations, in the world frame."""

    position: Array  #: (N, 3) of its body's origin
    rotation: Array  #: (N, 3, 3) from its frame to the world's
    velocity: Array  #: (N, 3) of that origin
    angular_velocity: Array  #: (N, 3)
    touching: Array  #: (N, 15) the number of contacts between each link and the prop
    on_ground: Array  #: (N,) and between the prop and the ground


def _require_points(scenes: Sequence[Scene], points: Array) -> None:
    if points.ndim < 2 or points.shape[-1] not in (2, 3) or (scenes and len(scenes) != len(points)):
        raise ValueError(f"ground_height takes points of shape (n, ..., 2 or 3), a row an episode, not {points.shape}")


def ground_height(scenes: Sequence[Scene], points: Array) -> Array:
    """The ground's height under `points` (N, ..., 2 or 3), as (N, ...). Without `scenes` it is zero."""
    _require_points(scenes, points)
    if not scenes:
        return points.__array_namespace__().zeros_like(points[..., 0])
    if None not in (levels := [scene.level for scene in scenes]):
        return (np.zeros(points.shape[:-1]).T + levels).T
    heights = [scene.ground_height(row[..., :2].reshape(-1, 2)) for scene, row in zip(scenes, points, strict=True)]
    return np.reshape(heights, points.shape[:-1])


@dataclass(frozen=True)
class State:
    """N simulations, in SI units and the world frame unless stated. Links and hinges are in `anatomy`'s order.

    The arrays are read-only, and may be views that the next step overwrites: copy what you keep.
    """

    qpos: Array  #: (N, 35) pelvis position, pelvis orientation as wxyz, hinge angles
    qvel: Array  #: (N, 34) pelvis velocity, pelvis angular velocity in its own frame, hinge speeds
    link_position: Array  #: (N, 15, 3)
    link_rotation: Array  #: (N, 15, 3, 3) from the link's frame to the world's
    touching: Array  #: (N, 15) the number of contacts between each link and the ground
    com: Array  #: (N, 3) centre of mass
    com_velocity: Array  #: (N, 3)
    target: Array  #: (N, 28) PD targets of the step that just ended
    previous_target: Array  #: (N, 28) and of the step before it
    goal: Array  #: (N, 3)
    body: Sizes  #: (N,) each
    memory: Memory = field(default_factory=dict)  #: (N, ...) each: what the task keeps through an episode
    steps: Array = None  #: (N,) control steps since the episode began
    props: Mapping[str, Prop] = field(default_factory=dict)
    scenes: Sequence[Scene] = ()  #: (N,), or none on a bare floor
    ground: "Ground | None" = None  #: the task's formula for `ground_height`, if it has one

    @_derived
    def xp(self) -> Any:
        """The array library: numpy on the CPU."""
        return np if type(self.qpos) is np.ndarray else self.qpos.__array_namespace__()

    @property
    def time(self) -> Array:
        """(N,) seconds since the episode began."""
        return self.xp.astype(self.steps, self.qpos.dtype) / CONTROL_HZ

    def ground_height(self, points: Array) -> Array:
        """The height of the terrain's top at world `points` (N, ..., 2 or 3), as (N, ...). Props are not ground."""
        if self.ground is None:
            return ground_height(self.scenes, points)
        _require_points(self.scenes, points)
        return self.ground(self, points)

    def height_of(self, points: Array) -> Array:
        """How far world `points` (N, ..., 3) are above the ground beneath them, as (N, ...)."""
        return points[..., 2] - self.ground_height(points) if self.scenes else points[..., 2]

    @_derived
    def link_heights(self) -> Array:
        """(N, 15) of each link's origin, above the ground beneath it."""
        return self.height_of(self.link_position)

    @_derived
    def height(self) -> Array:
        """(N,) of the pelvis, above the ground beneath it."""
        return self.link_heights[:, PELVIS] if self.scenes else self.qpos[:, 2]

    @_derived
    def pelvis_position(self) -> Array:
        """(N, 3)"""
        return self.qpos[:, :3]

    @_derived
    def angles(self) -> Array:
        """(N, 28) hinge angles."""
        return self.qpos[:, 7:]

    @_derived
    def speeds(self) -> Array:
        """(N, 28) hinge speeds."""
        return self.qvel[:, 6:]

    @_derived
    def relative_height(self) -> Array:
        """(N,) the pelvis's height above the ground, over its standing height."""
        return self.height / self.body.pelvis_height

    @_derived
    def uprightness(self) -> Array:
        """(N,) cosine of the torso's lean."""
        return self.link_rotation[:, TORSO, 2, 2]

    @_derived
    def heading(self) -> Array:
        """(N, 2) the horizontal unit vector along which the pelvis faces."""
        forward = self.link_rotation[:, PELVIS, :2, 0]
        return forward / self.xp.maximum(self.norm(forward), 1e-9)[:, None]

    @_derived
    def _contacts(self) -> Array:
        return self.touching @ self.xp.asarray(_LINK_GROUPS) > 0.0

    @property
    def on_feet(self) -> Array:
        """(N,) at least one foot, and nothing but feet, on the ground."""
        return self._contacts[:, 0] & ~self._contacts[:, 1]

    @property
    def fallen(self) -> Array:
        """(N,) a link other than the feet and hands touches the ground."""
        return self._contacts[:, 2]

    @_derived
    def standing(self) -> Array:
        """(N,) on its feet, the pelvis above 90% of its standing height, the torso within 30 degrees of upright."""
        return self.on_feet & (self.relative_height > 0.9) & (self.uprightness >= _UPRIGHT)

    def in_pelvis_frame(self, vectors: Array) -> Array:
        """Rotate world directions, (N, 3) or (N, K, 3), into the pelvis's frame."""
        rotation = self.link_rotation[:, PELVIS, ...]
        return (vectors[:, None, :] @ rotation)[:, 0, :] if vectors.ndim == 2 else vectors @ rotation

    def norm(self, vectors: Array) -> Array:
        """Length along the last axis."""
        return self.xp.sqrt(self.xp.vecdot(vectors, vectors))


def lasting_members(state: State) -> dict[str, Any]:
    """The fields of `state`, and those of its properties that are only views of them, and so never go stale."""
    views = (
        "xp",
        "pelvis_position",
        "angles",
        "speeds",
        "uprightness",
        *(() if state.scenes else ("height", "link_heights")),
    )
    return vars(state) | {name: getattr(state, name) for name in views}
