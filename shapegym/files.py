"""Telling the names of what ships from the user's paths."""

import os
from pathlib import Path


def as_argument(path: Path) -> str:
    """`path` as a word that cannot be taken for a shipped name or an option."""
    return str(path) if path.is_absolute() else f"{os.curdir}{os.sep}{path}"


def ambiguous(name: str, shipped: str, otherwise: str) -> ValueError:
    """The error for a `name` that is both `shipped` and a path. `otherwise` says how to get the shipped one."""
    own = as_argument(Path(name))
    return ValueError(f"{name!r} is both {shipped} and a path here: write {own} for yours, or {otherwise} for ours")
