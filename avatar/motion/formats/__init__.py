"""Reading and writing motion files, by their suffix."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from avatar.motion.capture import Capture
from avatar.motion.clip import Motion
from avatar.motion.formats.acclaim import find_skeleton, read_acclaim
from avatar.motion.formats.amass import read_amass, write_npz
from avatar.motion.formats.bvh import read_bvh, write_bvh
from avatar.motion.formats.deepmimic import read_deepmimic
from avatar.motion.inference.conversion import convert
from avatar.motion.inference.placement import up_axis
from avatar.motion.limits import MAX_BYTES
from avatar.motion.samples import sample_motions
from avatar.support.files import atomic_path, check_output

_JSON = (".txt", ".json")
#: The suffixes that `read_motion` reads.
SUFFIXES = (".bvh", ".amc", ".npz", *_JSON)
#: Files in AMASS's folders that hold a subject's shape and no motion.
_NOT_MOTIONS = ("shape.npz", "_stagei.npz")


def read_motion(
    path: str | os.PathLike[str],
    *,
    joint_map: Mapping[str, str] | None = None,
    up: str | None = None,
    unit: float | None = None,
    fps: float | None = None,
    asf: str | os.PathLike[str] | None = None,
) -> Motion:
    """Read a BVH, AMC, AMASS npz or DeepMimic file. Ordinary files need no options; `.origin` says what was inferred.

    path: a file, or the name of a shipped sample, such as "walk" or "dance".
    joint_map: the file's name for some of our joints, such as {"left_knee": "Bone.012"}. The rest are inferred.
    up: the file's up axis: "Y", "Z", "-X" and so on.
    unit: metres in one of the file's units.
    fps: the rate at which the file's frames were recorded. AMC files state none, and are taken to be 120.
    asf: the skeleton of an AMC file, if it is not beside it.

    Raises ValueError, naming the file, the place and the cause, if the file cannot be read as human movement.
    """
    path = _locate(path)
    up = None if up is None else up_axis(up)
    for name, value in (("unit", unit), ("fps", fps)):
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be a positive number, not {value}")
    try:
        _check_file(path)
        source: Capture | Motion
        match path.suffix.lower():
            case ".npz":
                return read_amass(path, fps, up, unit)
            case ".bvh":
                source = read_bvh(path, infer=bool(joint_map or up or unit))
            case ".amc":
                source = read_acclaim(path, find_skeleton(path) if asf is None else Path(asf))
            case _:
                source = read_deepmimic(path)
        source = replace(source, fps=fps or source.fps)
        return source if isinstance(source, Motion) else convert(source, joint_map, up, unit)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _locate(name: str | os.PathLike[str]) -> Path:
    sample = sample_motions().get(os.fspath(name))
    if sample and Path(name).exists():
        raise ValueError(f"{name} is both a shipped sample and a path here; name a motion file, such as {sample}")
    return sample or Path(name)


def _check_file(path: Path) -> None:
    size = path.stat().st_size
    if path.is_dir():
        raise ValueError("this is a folder, not a motion file")
    if path.suffix.lower() == ".asf":
        raise ValueError("an ASF file holds only a skeleton; read one of the AMC files that go with it")
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"a motion file's name must end in one of {', '.join(SUFFIXES)}")
    if not size:
        raise ValueError("the file is empty")
    if size > MAX_BYTES:
        raise ValueError(f"the file has {size:,} bytes, over the limit of {MAX_BYTES:,}")


def motion_files(folder: Path) -> list[Path]:
    """The motion files anywhere under `folder`, without the notes and hidden files that lie among them."""
    found = [path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()]
    found = [path for path in found if not path.name.endswith(_NOT_MOTIONS) and not path.name.startswith(".")]
    # Text files are motions only if they are DeepMimic's JSON.
    found = [path for path in found if path.suffix.lower() not in _JSON or b'"frames"' in path.read_bytes().lower()]
    if not found:
        raise ValueError(f"{folder} holds no motion files ({', '.join(SUFFIXES)})")
    return sorted(found)


def write_motion(motion: Motion, path: str | os.PathLike[str]) -> None:
    """Write a .bvh or an SMPL-style .npz file, atomically. `read_motion` gives the same movement back."""
    check_output(Path(path), (".bvh", ".npz"))
    with atomic_path(path) as scratch:
        if scratch.suffix.lower() == ".npz":
            write_npz(motion, scratch)
        else:
            with scratch.open("w", encoding="utf-8", newline="\n") as file:
                write_bvh(motion, file)
