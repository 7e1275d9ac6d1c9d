"""How an episode's physics, actuation and sensing differ from the nominal ones."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, fields
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import mujoco

from shapegym.sim.layout import Layout

Value = float | tuple[float, float]
_LIMITS = {
    "friction": (0.0, 100.0),
    "mass": (0.01, 100.0),
    "strength": (0.0, 100.0),
    "delay": (0, 30),
    "noise": (0.0, 10.0),
    "push": (0.0, 20.0),
}


@dataclass(frozen=True)
class Dynamics:
    """Each value is a number, or a range (low, high) from which every episode draws its own, uniformly."""

    friction: Value = 1  #: A factor on the sliding friction of every contact.
    mass: Value = 1  #: A factor on every link's mass and inertia.
    strength: Value = 1  #: A factor on every servo's stiffness, damping and torque limit.
    delay: Value = 0  #: Whole control steps of 1/30 s before an action reaches the servos.
    noise: Value = 0  #: The standard deviation of Gaussian noise on each sensed number, in its own unit.
    push: Value = 0  #: m/s. A horizontal change of the body's velocity, at a random bearing, every 2 to 4 s.

    def __post_init__(self) -> None:
        for name in _LIMITS:
            object.__setattr__(self, name, _checked(name, getattr(self, name)))

    @classmethod
    def of(cls, dynamics: "Dynamics | Mapping[str, Any] | str | None") -> "Dynamics":
        """From what the keyword `dynamics` takes: a `Dynamics`, a dictionary of its fields, "perturbed", or None."""
        if isinstance(dynamics, str) and dynamics == "perturbed":
            return PERTURBED
        if isinstance(dynamics, Dynamics):
            return dynamics
        if dynamics is None or (isinstance(dynamics, Mapping) and set(dynamics) <= set(_LIMITS)):
            return cls(**dynamics or {})
        raise ValueError(
            f"dynamics must be a shapegym.Dynamics, which has {', '.join(_LIMITS)}, or 'perturbed', not {dynamics!r}"
        )

    def bounds(self, name: str) -> tuple[float, float]:
        value = getattr(self, name)
        return value if isinstance(value, tuple) else (value, value)

    def changes(self) -> dict[str, Value]:
        """The fields that are not nominal."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}

    def __str__(self) -> str:
        spans = {name: dict.fromkeys(f"{end:g}" for end in self.bounds(name)) for name in self.changes()}
        return ", ".join(f"{name} {' to '.join(ends)}" for name, ends in spans.items()) or "nominal"


def _checked(name: str, value: Any) -> Value:
    value = value.tolist() if hasattr(value, "tolist") else value
    ends: Any = value if isinstance(value, tuple | list) else (value, value)
    if len(ends) != 2 or not all(isinstance(end, Real) and isfinite(end) for end in ends) or ends[0] > ends[1]:
        raise ValueError(f"{name} must be a finite number or a range (low, high), not {value!r}")
    least, most = _LIMITS[name]
    if ends[0] < least or ends[1] > most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, not {value!r}")
    if name == "delay" and any(end % 1 for end in ends):
        raise ValueError(f"delay must be a whole number of control steps, not {value!r}")
    low, high = map(int if name == "delay" else float, ends)
    return low if low == high else (low, high)


#: The benchmark's test of robustness. Like a split, it never changes.
PERTURBED = Dynamics(friction=(0.5, 1.25), mass=(0.8, 1.3), strength=(0.7, 1.1), delay=(0, 1), noise=0.01, push=0.75)


class Factors(NamedTuple):
    """The part of one episode's `Dynamics` that changes its model."""

    friction: float = 1.0
    mass: float = 1.0
    strength: float = 1.0


NOMINAL = Factors()


def scaled(model: mujoco.MjModel, factors: Factors, layout: Layout) -> mujoco.MjModel:
    """A copy of `model` with `factors` applied, or `model` itself if they are all 1. Props keep their mass."""
    if factors == NOMINAL:
        return model
    model = copy.copy(model)
    model.geom_friction[:, 0] *= factors.friction
    model.pair_friction[:, :2] *= factors.friction
    model.body_mass[layout.links] *= factors.mass
    model.body_inertia[layout.links] *= factors.mass
    for gains in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange):
        gains *= factors.strength
    model.dof_damping[layout.qvel] *= factors.strength
    mujoco.mj_setConst(model, mujoco.MjData(model))  # the softness of contacts follows the masses
    return model
