"""Choosing among the animations of a file."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

#: A property that changes by less than this, in its own unit, is not moving.
STILL = 1e-3


class Take(NamedTuple):
    """An animation, by what it does to the skeleton. Files often hold an empty one or a T-pose too."""

    name: str
    poses: bool
    moves: bool


def labels(takes: Sequence[Take]) -> list[str]:
    """The names, numbered where they repeat."""
    seen: Counter[str] = Counter()
    found = []
    for take in takes:
        seen[take.name] += 1
        found.append(take.name if seen[take.name] == 1 else f"{take.name} ({seen[take.name]})")
    return found


def usable(takes: Sequence[Take]) -> dict[str, int]:
    """The index of each animation that moves the skeleton or, if there is none, of each that poses it."""
    moving = any(take.moves for take in takes)
    pairs = enumerate(zip(labels(takes), takes, strict=True))
    return {label: index for index, (label, take) in pairs if (take.moves if moving else take.poses)}


def choose(takes: Sequence[Take], name: str | None, file: str) -> int:
    """The index of the animation called `name`, or of the only usable one.

    A name may differ in case, or be one part of a name such as "Armature|Run|BaseLayer", if that leaves no doubt.
    """
    choices = usable(takes)
    if not choices:
        raise ValueError("it holds no animation of a skeleton")
    listed = ", ".join(map(repr, list(choices)[:200]))
    if name is None:
        if len(choices) > 1:
            example = f"{file}#{next(iter(choices))}"
            raise ValueError(f"it holds {len(choices)} animations: {listed}; name one, as in {example!r}")
        return next(iter(choices.values()))
    names, wanted = labels(takes), name.casefold()
    matches = (
        [index for index, label in enumerate(names) if label == name]
        or [index for index, label in enumerate(names) if label.casefold() == wanted]
        or [index for index, label in enumerate(names) if wanted in label.casefold().split("|") and takes[index].poses]
    )
    if len(matches) != 1:
        raise ValueError(
            f"{'several animations are' if matches else 'no animation is'} called {name!r}; it has {listed}"
        )
    if not takes[matches[0]].poses:
        raise ValueError(f"the animation {names[matches[0]]!r} is empty; the others are {listed}")
    return matches[0]
