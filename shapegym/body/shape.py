"""Body shapes, the benchmark's grid of 35, and its named splits."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import avatar
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from shapegym.body.physique import measure_links
from shapegym.body.solids import Link

if TYPE_CHECKING:
    from avatar.runtime.model import Avatar

SCALE_LIMITS = (0.1, 10.0)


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
    """Scale factors of the limbs, applied in all three dimensions. The torso and head never change.

    A body from `from_avatar` has links of its own and a name, and its scales are its limbs' lengths over the base
    body's.
    """

    legs: float = 1.0
    arms: float = 1.0
    name: str = field(default="", kw_only=True)
    physique: Physique | None = field(default=None, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        low, high = SCALE_LIMITS
        for limb in ("legs", "arms"):
            scale = getattr(self, limb)
            if not isinstance(scale, Real) or not low <= float(scale) <= high:
                raise ValueError(f"{limb} must be a scale factor from {low} to {high}, not {scale!r}")
            object.__setattr__(self, limb, float(scale))

    def __str__(self) -> str:
        return self.name or f"legs {self.legs:g}, arms {self.arms:g}"

    def __repr__(self) -> str:
        return f"<BodyShape {self.name}>" if self.name else f"BodyShape(legs={self.legs!r}, arms={self.arms!r})"

    @staticmethod
    def from_avatar(model: "Avatar", shape: ArrayLike | None = None) -> "BodyShape":
        """The body with the link lengths, girths and masses of an avatar's `shape` (96,)."""
        code = checked("shape", shape, SHAPE_SIZE).astype(np.float32)
        legs, arms, links = measure_links(model, code)
        own = None if model.path == shipped_avatar().path else model
        digest = hashlib.sha256(code.tobytes() + (own.path.read_bytes() if own else b"")).hexdigest()
        return BodyShape(legs, arms, name=f"avatar-{digest[:10]}", physique=Physique(links, code, own))

    @property
    def label(self) -> str:
        """A name that suits a file."""
        return self.name or f"legs{self.legs:g}_arms{self.arms:g}"

    def to_json(self) -> list[float] | str:
        """What stands for this body in contracts, checkpoints and reports: [legs, arms], or an avatar's name."""
        return self.name or [self.legs, self.arms]


LEG_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)
ARM_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5)
BODY_SHAPES = tuple(BodyShape(legs, arms) for legs in LEG_SCALES for arms in ARM_SCALES)

_LATTICE = tuple(s for s in BODY_SHAPES if s.legs in LEG_SCALES[::2] and s.arms in ARM_SCALES[::2])
_INTERIOR = tuple(s for s in BODY_SHAPES if s.legs in LEG_SCALES[1:-1] and s.arms in ARM_SCALES[1:-1])
SPLITS = {
    "all": BODY_SHAPES,
    "base": (BodyShape(),),
    "corners": tuple(BodyShape(legs, arms) for legs in (0.5, 2.0) for arms in (0.5, 1.5)),
    "interpolation-train": _LATTICE,
    "interpolation-test": tuple(s for s in BODY_SHAPES if s not in _LATTICE),
    "extrapolation-train": _INTERIOR,
    "extrapolation-test": tuple(s for s in BODY_SHAPES if s not in _INTERIOR),
    "between": tuple(BodyShape(legs + 0.125, arms + 0.125) for legs in LEG_SCALES[:-1] for arms in ARM_SCALES[:-1]),
}
