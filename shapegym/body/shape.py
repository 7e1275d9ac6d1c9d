"""Body shapes, the benchmark's grid of 35, and its named splits."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

SCALE_LIMITS = (0.1, 10.0)


@dataclass(frozen=True, order=True)
class BodyShape:
    """Scale factors of the limbs, applied in all three dimensions. The torso and head never change."""

    legs: float = 1.0
    arms: float = 1.0

    def __post_init__(self) -> None:
        low, high = SCALE_LIMITS
        for limb in ("legs", "arms"):
            scale = getattr(self, limb)
            if not isinstance(scale, Real) or not low <= float(scale) <= high:
                raise ValueError(f"{limb} must be a scale factor from {low} to {high}, not {scale!r}")
            object.__setattr__(self, limb, float(scale))

    def __str__(self) -> str:
        return f"legs {self.legs:g}, arms {self.arms:g}"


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

Shapes = str | BodyShape | Iterable[BodyShape]


def resolve_shapes(shapes: Shapes) -> tuple[BodyShape, ...]:
    """Turn a split's name, one shape or several into a tuple of shapes."""
    if isinstance(shapes, str):
        if shapes not in SPLITS:
            raise ValueError(f"There is no split {shapes!r}; choose from {', '.join(SPLITS)}")
        return SPLITS[shapes]
    resolved = tuple(shapes) if isinstance(shapes, Iterable) else (shapes,)
    if not resolved:
        raise ValueError("shapes is empty; give at least one BodyShape")
    for shape in resolved:
        if not isinstance(shape, BodyShape):
            raise ValueError(f"A shape must be a BodyShape(legs=..., arms=...), not {shape!r}")
    return resolved


def parse_shapes(words: Iterable[str]) -> tuple[BodyShape, ...]:
    """Shapes from words such as "corners" (a split) and "1.5,0.75" (legs, arms)."""
    shapes: list[BodyShape] = []
    for word in words:
        if word in SPLITS:
            shapes += SPLITS[word]
            continue
        try:
            legs, arms = map(float, word.split(","))
        except ValueError:
            raise ValueError(
                f"A shape is LEGS,ARMS, such as 1.5,0.75, or one of {', '.join(SPLITS)}; not {word!r}"
            ) from None
        shapes.append(BodyShape(legs, arms))
    if not shapes:
        raise ValueError("Give at least one shape")
    return tuple(dict.fromkeys(shapes))
