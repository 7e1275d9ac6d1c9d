"""The motions that ship with the package: rollouts of its own policies."""

from pathlib import Path

from avatar.support.files import EXPORTED


def sample_motions() -> dict[str, Path]:
    """Each sample's file, by the name that `read_motion` also knows it by."""
    return {path.stem: path for path in sorted((EXPORTED / "motions").glob("*.npz"))}
