"""Body shapes, the benchmark's grid of 35, and its named splits."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from avatar.runtime.contract import PERSONAL_FIT
from shapegym.files import ambiguous

if TYPE_CHECKING:
    from avatar.runtime.model import Avatar
    from shapegym.body.geometry import Link

SCALE_LIMITS = (0.1, 10.0)


@dataclass(frozen=True, order=True)
class Physique:
    """An avatar's links, and what to draw its skin from."""

    links: tuple["Link", ...]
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
        from shapegym.body.avatars import from_avatar

        return from_avatar(model, shape)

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

#: Splits that are made on first use: the seed of each, and how many adults it holds.
AVATAR_SPLITS = {"avatars": (None, 50), "avatars-train": (0, 200)}
_WORDS = ", ".join([*SPLITS, *AVATAR_SPLITS])

_SAMPLED = re.compile(r"avatar-(test|\d+)-(\d+)")

Shapes = str | BodyShape | Iterable[BodyShape]


def is_sampled_avatar(name: str) -> bool:
    """Whether the body can be made again from this name alone."""
    return bool(_SAMPLED.fullmatch(name))


def _named(word: str) -> tuple[BodyShape, ...] | None:
    """The split or the sampled avatar that `word` names, if any."""
    if word in SPLITS:
        return SPLITS[word]
    from shapegym.body.avatars import adult

    if word in AVATAR_SPLITS:
        seed, count = AVATAR_SPLITS[word]
        return tuple(adult(seed, index) for index in range(count))
    if match := _SAMPLED.fullmatch(word):
        return (adult(None if match[1] == "test" else int(match[1]), int(match[2])),)
    return None


def _from_spec(value: Any) -> Any:
    """The body that `value` stands for in an environment's spec, or else `value`."""
    if isinstance(value, Mapping) and value.keys() == {"legs", "arms"}:
        return BodyShape(**value)
    return resolve_shapes(value)[0] if isinstance(value, str) and is_sampled_avatar(value) else value


def resolve_shapes(shapes: Shapes) -> tuple[BodyShape, ...]:
    """Turn a split's name, one shape or several into a tuple of shapes."""
    if isinstance(shapes, str):
        if (named := _named(shapes)) is None:
            raise ValueError(f"There is no split {shapes!r}; choose from {_WORDS}")
        return named
    several = isinstance(shapes, Iterable) and not isinstance(_from_spec(shapes), BodyShape)
    resolved = tuple(map(_from_spec, shapes if several else [shapes]))  # type: ignore[arg-type]
    if not resolved:
        raise ValueError("shapes is empty; give at least one BodyShape")
    for shape in resolved:
        if not isinstance(shape, BodyShape):
            raise ValueError(f"A shape must be a BodyShape(legs=..., arms=...), not {shape!r}")
    return resolved


def parse_shapes(words: Iterable[str]) -> tuple[BodyShape, ...]:
    """Shapes from words: "corners" (a split), "1.5,0.75" (legs, arms), "avatar-0-7" (a sampled adult), "fit.json"."""
    shapes: list[BodyShape] = []
    for word in words:
        if named := _named(word):
            # A folder that holds nothing like an avatar, such as that of `shapegym export all all`, cannot be meant.
            if Path(word).is_file() or any(file.suffix in (".json", ".npy") for file in Path(word).glob("*")):
                raise ambiguous(word, "a name of our bodies", "run the command in another folder")
            shapes += named
            continue
        try:
            legs, arms = map(float, word.split(","))
        except ValueError:
            if Path(word).is_file() or Path(word, PERSONAL_FIT).is_file():
                from shapegym.body.avatars import read_avatar

                shapes.append(read_avatar(word))
                continue
            raise ValueError(
                f"A shape is LEGS,ARMS, such as 1.5,0.75, an avatar's file, or one of {_WORDS}; not {word!r}"
            ) from None
        shapes.append(BodyShape(legs, arms))
    if not shapes:
        raise ValueError("Give at least one shape")
    return tuple(dict.fromkeys(shapes))
