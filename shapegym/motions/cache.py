"""Arrays that are slow to make, kept on disk under a digest of everything that they depend on."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from avatar.support.files import atomic_path


def cache_folder() -> Path:
    """$SHAPEGYM_CACHE, or else the user's cache. It is always safe to delete."""
    return Path(os.environ.get("SHAPEGYM_CACHE") or user_cache_path("shapegym", appauthor=False) / "references")


def digest(*parts: bytes | str | np.ndarray) -> str:
    whole = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part if isinstance(part, bytes) else part.tobytes()
        whole.update(b"%d:" % len(data))
        whole.update(data)
    return whole.hexdigest()[:24]


@cache
def source_digest(package: str) -> str:
    """Stands for the code in `package`, so that nothing made by an earlier version is taken for its work."""
    folder = Path(find_spec(package).origin).parent  # type: ignore[union-attr,arg-type]
    return digest(*(path.read_bytes() for path in sorted(folder.rglob("*.py"))))


def cached(name: str, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """What `make` gave when first called under `name`. A cache that cannot be read or written only costs time."""
    path = cache_folder() / f"{name}.npz"
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (OSError, ValueError, EOFError, BadZipFile):
        arrays = make()
    try:
        with atomic_path(path) as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)
    except OSError:
        pass
    return arrays
