"""Which body each new episode gets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import Any

import numpy as np

from shapegym.body.model import build_body
from shapegym.body.selection import Shapes, resolve_shapes
from shapegym.body.shape import BODY_SHAPES, LIMITS, VARIATIONS, BodyShape

Weights = Sequence[float] | np.ndarray | Mapping[BodyShape, float]
Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Dealt:
    """Shapes are dealt out in turn."""

    shapes: tuple[BodyShape, ...]

    @cached_property
    def support(self) -> frozenset[BodyShape]:
        return frozenset(self.shapes)

    def draw(self, turn: int, generator: np.random.Generator) -> BodyShape:
        return self.shapes[turn % len(self.shapes)]


@dataclass(frozen=True)
class Weighted:
    shapes: tuple[BodyShape, ...]
    cumulative: np.ndarray

    @cached_property
    def support(self) -> frozenset[BodyShape]:
        return frozenset(compress(self.shapes, np.diff(self.cumulative, prepend=0.0)))

    def draw(self, turn: int, generator: np.random.Generator) -> BodyShape:
        return self.shapes[self.cumulative.searchsorted(generator.random(), side="right")]


@dataclass(frozen=True)
class Continuous:
    """Each field of a shape is drawn uniformly between its values in `low` and in `high`."""

    low: BodyShape
    high: BodyShape

    @classmethod
    def of(cls, ranges: Ranges) -> "Continuous":
        """A field that `ranges` leaves out is as on the base body."""
        return cls(*(_shape(ranges, ends) for ends in zip(*ranges.values(), strict=True)))

    @classmethod
    def around(cls, shapes: Sequence[BodyShape]) -> "Continuous":
        """The smallest ranges that hold all of `shapes`."""
        values = {name: [getattr(shape, name) for shape in shapes] for name in LIMITS}
        return cls.of({name: (min(each), max(each)) for name, each in values.items()})

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Those of legs and arms, and of any other field that is not always as on the base body."""
        named = self.low.keywords | self.high.keywords
        return {name: (getattr(self.low, name), getattr(self.high, name)) for name in LIMITS if name in named}

    def __contains__(self, shape: BodyShape) -> bool:
        within = (getattr(self.low, name) <= getattr(shape, name) <= getattr(self.high, name) for name in LIMITS)
        return shape.physique is None and all(within)

    @property
    def support(self) -> frozenset["Continuous"]:
        return frozenset([self])

    @cached_property
    def shapes(self) -> tuple[BodyShape, ...]:
        """The corners."""
        return tuple(_shape(self.ranges, corner) for corner in product(*self.ranges.values()))

    def draw(self, turn: int, generator: np.random.Generator) -> BodyShape:
        return _shape(self.ranges, [generator.uniform(*bounds) for bounds in self.ranges.values()])


def _shape(names: Iterable[str], values: Iterable[Any]) -> BodyShape:
    return BodyShape(**dict(zip(names, values, strict=True)))


Distribution = Dealt | Weighted | Continuous


def shape_distribution(
    shapes: Shapes | None,
    weights: Weights | None,
    ranges: Ranges | None,
    *,
    randomize: bool,
    integrator: str,
    before: Sequence[BodyShape] = (),
) -> Distribution:
    """Check a user's description of a distribution. Giving `weights` or `ranges` implies `randomize`.

    A field that `ranges` leaves out keeps its value, if the bodies `before` share one.
    """
    distribution: Distribution
    if ranges is not None:
        if shapes is not None or weights is not None:
            raise ValueError("Give either ranges or shapes (with their weights), not both")
        distribution = _continuous(ranges, before)
    else:
        if isinstance(weights, Mapping):
            shapes, weights = listed_weights(shapes, weights)
        listed = resolve_shapes(BODY_SHAPES if shapes is None else shapes)
        drawn = weights is not None or (randomize and len(listed) > 1)
        distribution = _weighted(listed, weights) if drawn else Dealt(listed)
    for shape in distribution.shapes:
        build_body(shape, integrator)  # refuse an impossible body now, not at some later reset
    return distribution


def listed_weights(shapes: Shapes | None, weights: Mapping[BodyShape, float]) -> tuple[Shapes, list[float]]:
    listed = resolve_shapes(weights if shapes is None else shapes)
    return listed, [weights.get(shape, 0.0) for shape in listed]


def _weighted(shapes: tuple[BodyShape, ...], weights: Weights | None) -> Weighted:
    values = np.ones(len(shapes)) if weights is None else np.asarray(weights, dtype=float)
    if values.shape != (len(shapes),):
        raise ValueError(f"There are {len(shapes)} shapes but {values.size} weights")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError(f"weights must be finite, not negative and not all zero, but are {values.tolist()}")
    cumulative = values.cumsum()
    return Weighted(shapes, cumulative / cumulative[-1])


def _continuous(ranges: Ranges, before: Sequence[BodyShape]) -> Continuous:
    if not isinstance(ranges, Mapping) or not ranges or not set(ranges) <= set(LIMITS):
        raise ValueError(
            "ranges must look like {'legs': (0.5, 2), 'arms': (0.5, 1.5)}, and may also name"
            f" {', '.join(VARIATIONS)}; not {ranges!r}"
        )
    for name, bounds in ranges.items():
        if np.shape(bounds) != (2,) or not bounds[0] <= bounds[1]:
            raise ValueError(f"The range of {name} must be (low, high), not {bounds!r}")
    spanned = Continuous.around(before).ranges if before else {}
    return Continuous.of({name: (low, high) for name, (low, high) in spanned.items() if low == high} | dict(ranges))


def with_scales(options: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords in which `shape=`, or a shape's fields such as `legs=`, have become `shapes=`."""
    rest = dict(options)
    scales = {name: rest.pop(name) for name in LIMITS if name in rest}
    given = [rest.pop("shape", None), BodyShape(**scales) if scales else None, rest.get("shapes")]
    given = [each for each in given if each is not None]
    if len(given) > 1:
        raise ValueError("Give either a body's fields such as legs and arms, or shape, or shapes, not both")
    if given:
        rest["shapes"] = given[0]
    return rest
