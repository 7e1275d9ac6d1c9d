"""A batch of simulations at one instant, as arrays of any array API library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import cos, radians
from typing import Any

import numpy as np

from shapegym.body.anatomy import LEFT_FOOT, LEFT_HAND, LINKS, PELVIS, RIGHT_FOOT, RIGHT_HAND, TORSO
from shapegym.body.model import Sizes

Array = Any
Memory = Mapping[str, Array]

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
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, state: "State | None", _: type) -> Array:
        if state is None:
            return self
        vars(state)[self._compute.__name__] = array = frozen(self._compute(state))
        return array


@dataclass(frozen=True)
class State:
    """N simulations, in SI units and the world frame unless stated. Links and hinges are in `anatomy`'s order.

    The arrays are read-only, and may be views that the next step overwrites: copy what you keep.
    """

    qpos: Array  # (N, 35) pelvis position, pelvis orientation as wxyz, hinge angles
    qvel: Array  # (N, 34) pelvis velocity, pelvis angular velocity in its own frame, hinge speeds
    link_position: Array  # (N, 15, 3)
    link_rotation: Array  # (N, 15, 3, 3) from the link's frame to the world's
    touching: Array  # (N, 15) the number of contacts between each link and the ground
    com: Array  # (N, 3) centre of mass
    com_velocity: Array  # (N, 3)
    target: Array  # (N, 28) PD targets of the step that just ended
    previous_target: Array  # (N, 28) and of the step before it
    goal: Array  # (N, 3)
    body: Sizes  # (N,) each
    memory: Memory = field(default_factory=dict)  # (N, ...) each: what the task keeps through an episode

    @property
    def xp(self) -> Any:
        """The array library: numpy on the CPU."""
        return np if type(self.qpos) is np.ndarray else self.qpos.__array_namespace__()

    @property
    def pelvis_position(self) -> Array:
        """(N, 3)"""
        return self.qpos[:, :3]

    @property
    def angles(self) -> Array:
        """(N, 28) hinge angles."""
        return self.qpos[:, 7:]

    @property
    def speeds(self) -> Array:
        """(N, 28) hinge speeds."""
        return self.qvel[:, 6:]

    @_derived
    def relative_height(self) -> Array:
        """(N,) the pelvis's height over its standing height."""
        return self.qpos[:, 2] / self.body.pelvis_height

    @property
    def uprightness(self) -> Array:
        """(N,) cosine of the torso's lean."""
        return self.link_rotation[:, TORSO, 2, 2]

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
