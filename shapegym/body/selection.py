"""Which bodies a user means: by a split's name, its scales, a sampled adult's name or an avatar's file."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from avatar.runtime.contract import PERSONAL_FIT
from shapegym.body.avatars import adult, read_avatar
from shapegym.body.shape import LIMITS, SPLITS, VARIATIONS, BodyShape
from shapegym.files import ambiguous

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
    if word in AVATAR_SPLITS:
        seed, count = AVATAR_SPLITS[word]
        return tuple(adult(seed, index) for index in range(count))
    if match := _SAMPLED.fullmatch(word):
        return (adult(None if match[1] == "test" else int(match[1]), int(match[2])),)
    return None


def _from_spec(value: Any) -> Any:
    """The body that `value` stands for in an environment's spec, or else `value`."""
    if isinstance(value, Mapping) and {"legs", "arms"} <= value.keys() <= LIMITS.keys():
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


def _spelled(word: str) -> dict[str, Any] | None:
    """The keywords in "1.5,0.75", "1.5,0.75,girth=1.3" or "girth=1.3". None for any other kind of word."""
    parts = word.split(",")
    if len(parts) >= 2 and "=" not in parts[0] + parts[1]:
        parts[:2] = f"legs={parts[0]}", f"arms={parts[1]}"
    try:
        keywords = {name.strip().replace("-", "_"): float(value) for name, value in (part.split("=") for part in parts)}
    except ValueError:
        return None
    return keywords if len(keywords) == len(parts) and keywords.keys() <= LIMITS.keys() else None


def parse_shapes(words: Iterable[str]) -> tuple[BodyShape, ...]:
    """Shapes from words: "corners" (a split), "1.5,0.75", "girth=1.3", "avatar-0-7" (a sampled adult), "fit.json"."""
    shapes: list[BodyShape] = []
    for word in words:
        if named := _named(word):
            # A folder that holds nothing like an avatar, such as that of `shapegym export all all`, cannot be meant.
            if Path(word).is_file() or any(file.suffix in (".json", ".npy") for file in Path(word).glob("*")):
                raise ambiguous(word, "a name of our bodies", "run the command in another folder")
            shapes += named
        elif keywords := _spelled(word):
            shapes.append(BodyShape(**keywords))
        elif Path(word).is_file() or Path(word, PERSONAL_FIT).is_file():
            shapes.append(read_avatar(word))
        else:
            raise ValueError(
                f"A shape is LEGS,ARMS with any of {', '.join(VARIATIONS)}, such as 1.5,0.75 or 1,1,girth=1.3;"
                f" an avatar's file; or one of {_WORDS}; not {word!r}"
            )
    if not shapes:
        raise ValueError("Give at least one shape")
    return tuple(dict.fromkeys(shapes))
