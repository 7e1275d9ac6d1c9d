"""Body shapes, the benchmark's grid of 35, and its named splits."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import avatar
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from shapegym.body.physique import measure_links
from shapegym.body.solids import Link

if TYPE_CHECKING:
    from avatar.runtime.model import Avatar

#: Each of a scaled body's fields, in order, with its least and greatest value.
LIMITS = {
    **dict.fromkeys(("legs", "arms", "torso", "girth"), (0.1, 10.0)),
    "arm_asymmetry": (-0.5, 1.0),
    "leg_asymmetry": (-1 / 3, 0.5),
}
#: The fields that the benchmark's grid leaves at their defaults.
VARIATIONS = tuple(LIMITS)[2:]


def _sides(mean: float, asymmetry: float) -> tuple[float, float]:
    right = mean / (1 + asymmetry / 2)
    return (1 + asymmetry) * right, right


@cache
def shipped_avatar() -> "Avatar":
    return avatar.load()


@dataclass(frozen=True, order=True)
class Physique:
    """An avatar's links, and what to draw its skin from."""

    links: tuple[Link, ...]
    shape: np.ndarray = field(compare=False)  #: (96,)
    model: "Avatar | None" = field(compare=False)  #: None for the shipped one.


@dataclass(frozen=True, order=True)
class BodyShape:
    """The humanoid's proportions, as factors of the base body's.

    `legs` and `arms` scale the limbs in all three dimensions, `torso` the trunk's length, and `girth` the thickness of
    every solid. With an asymmetry a, the left limb's scale is (1 + a) times the right's, and `legs` or `arms` is the
    mean of the two.

    A body from `from_avatar` has links of its own and a name, and its scales are its limbs' lengths over the base
    body's.
    """

    legs: float = 1.0  #: The legs' scale.
    arms: float = 1.0  #: The arms' scale.
    torso: float = 1.0  #: The scale of the trunk's length.
    girth: float = 1.0  #: The scale of every solid's thickness.
    arm_asymmetry: float = 0.0  #: 0.1 makes the left arm a tenth larger than the right.
    leg_asymmetry: float = 0.0  #: The same for the legs.
    name: str = field(default="", kw_only=True)  #: An avatar's name in reports; empty on a scaled body.
    physique: Physique | None = field(default=None, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        for name, (low, high) in LIMITS.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                kind = "a number" if name.endswith("asymmetry") else "a scale factor"
                raise ValueError(f"{name} must be {kind} from {low:.4g} to {high:.4g}, not {value!r}")
            object.__setattr__(self, name, float(value))
        if self.physique is not None and self.variations:
            raise ValueError(f"An avatar's body has its own build, and takes no {' or '.join(self.variations)}")

    def __str__(self) -> str:
        return self.name or ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in self.keywords.items())

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.keywords.items())
        return f"<BodyShape {self.name}>" if self.name else f"BodyShape({keywords})"

    @property
    def variations(self) -> dict[str, Any]:
        """The fields besides `legs` and `arms` in which this body differs from the base body."""
        return {name: getattr(self, name) for name in VARIATIONS if getattr(self, name) != getattr(BodyShape, name)}

    @property
    def keywords(self) -> dict[str, float]:
        """`legs`, `arms` and the `variations`."""
        return {"legs": self.legs, "arms": self.arms} | self.variations

    @property
    def leg_scales(self) -> tuple[float, float]:
        """Of the left leg and of the right."""
        return _sides(self.legs, self.leg_asymmetry)

    @property
    def arm_scales(self) -> tuple[float, float]:
        """Of the left arm and of the right."""
        return _sides(self.arms, self.arm_asymmetry)

    @staticmethod
    def from_avatar(model: "Avatar", shape: ArrayLike | None = None) -> "BodyShape":
        """The body with the link lengths, girths and masses of an avatar's `shape` (96,), less its clothes."""
        from avatar.fitting.result import unclothed

        code = checked("shape", shape, SHAPE_SIZE).astype(np.float32)
        legs, arms, links = measure_links(*unclothed(model, code))
        own = None if model.path == shipped_avatar().path else model
        digest = hashlib.sha256(code.tobytes() + (own.path.read_bytes() if own else b"")).hexdigest()
        return BodyShape(legs, arms, name=f"avatar-{digest[:10]}", physique=Physique(links, code, own))

    @property
    def label(self) -> str:
        """A name that suits a file."""
        return self.name or "_".join(f"{name}{value:g}" for name, value in self.keywords.items())

    def to_json(self) -> list[float] | dict[str, float] | str:
        """What stands for this body in contracts and checkpoints.

        That is an avatar's name, [legs, arms], or the `keywords` of a body with variations.
        """
        return self.name or (self.keywords if self.variations else [self.legs, self.arms])


LEG_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)
ARM_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5)
#: The benchmark's grid of 35 bodies: seven leg scales by five arm scales.
BODY_SHAPES = tuple(BodyShape(legs, arms) for legs in LEG_SCALES for arms in ARM_SCALES)

_LATTICE = tuple(s for s in BODY_SHAPES if s.legs in LEG_SCALES[::2] and s.arms in ARM_SCALES[::2])
_INTERIOR = tuple(s for s in BODY_SHAPES if s.legs in LEG_SCALES[1:-1] and s.arms in ARM_SCALES[1:-1])
_TORSOS, _GIRTHS, _LIMBS = (0.7, 1.0, 1.5), (0.6, 1.0, 1.5), ((0.75, 1.25), (1.5, 0.75))
#: Named sets of bodies, such as "corners" or "extrapolation-test". Every `shapes` argument takes these names.
SPLITS = {
    "all": BODY_SHAPES,
    "base": (BodyShape(),),
    "corners": tuple(BodyShape(legs, arms) for legs in (0.5, 2.0) for arms in (0.5, 1.5)),
    "interpolation-train": _LATTICE,
    "interpolation-test": tuple(s for s in BODY_SHAPES if s not in _LATTICE),
    "extrapolation-train": _INTERIOR,
    "extrapolation-test": tuple(s for s in BODY_SHAPES if s not in _INTERIOR),
    "between": tuple(BodyShape(legs + 0.125, arms + 0.125) for legs in LEG_SCALES[:-1] for arms in ARM_SCALES[:-1]),
    # The tests of generalisation. No shipped network may train on them.
    "far": (
        *(BodyShape(legs, arms) for legs in (0.35, 0.42) for arms in (0.5, 1.0)),
        *(BodyShape(legs, arms) for legs in (2.5, 3.0) for arms in (0.5, 1.25, 2.0)),
        *(BodyShape(legs, arms) for legs in (1.0, 1.5, 2.0) for arms in (1.75, 2.0)),
    ),
    "builds": (
        *(BodyShape(torso=torso, girth=girth) for torso in _TORSOS for girth in _GIRTHS if (torso, girth) != (1, 1)),
        *(BodyShape(*limbs, torso, girth) for limbs in _LIMBS for torso in _TORSOS[::2] for girth in _GIRTHS[::2]),
    ),
    "lopsided": (
        *(BodyShape(arm_asymmetry=arm) for arm in (-0.4, 0.3, 0.8)),
        *(BodyShape(leg_asymmetry=leg) for leg in (-0.25, -0.1, 0.05, 0.2, 0.4)),
        *(BodyShape(*limbs, 1, 1, arm, leg) for limbs in _LIMBS for arm in (-0.2, 0.25) for leg in (-0.2, 0.15)),
    ),
}
