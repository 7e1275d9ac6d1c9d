"""Reading and writing motion files, by their suffix."""

import os
import re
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
from avatar.motion.formats.scenes import SCENE_SUFFIXES, read_scene, scene_animations
from avatar.motion.inference.conversion import convert
from avatar.motion.inference.placement import up_axis
from avatar.motion.inference.travel import with_travel
from avatar.motion.limits import MAX_BYTES
from avatar.motion.samples import sample_motions
from avatar.support.files import atomic_path, check_output, split_fragment

_JSON = (".txt", ".json")
#: The suffixes that `read_motion` reads.
SUFFIXES = (".bvh", *SCENE_SUFFIXES, ".amc", ".npz", *_JSON)
#: Files in AMASS's folders that hold a subject's shape and no motion.
_NOT_MOTIONS = ("shape.npz", "_stagei.npz")


def read_motion(
    path: str | os.PathLike[str],
    *,
    animation: str | None = None,
    joint_map: Mapping[str, str] | None = None,
    up: str | None = None,
    unit: float | None = None,
    fps: float | None = None,
    asf: str | os.PathLike[str] | None = None,
    travel: bool = False,
) -> Motion:
    """Read a BVH, FBX, glTF, AMC, AMASS npz or DeepMimic file. `.origin` says what was inferred.

    path: a file, or the name of a shipped sample, such as "walk" or "dance".
    animation: which of an FBX or glTF file's to read, if it has several. A path such as "hero.glb#run" names one too.
    joint_map: the file's name for some of our joints, such as {"left_knee": "Bone.012"}. The rest are inferred.
    up: the file's up axis: "Y", "Z", "-X" and so on.
    unit: metres in one of the file's units.
    fps: the rate at which the file's frames were recorded. AMC files state none, and are taken to be 120.
    asf: the skeleton of an AMC file, if it is not beside it.
    travel: move an FBX or glTF clip that walks or runs in place along the floor, at the speed of its feet.

    Raises ValueError, naming the file, the place and the cause, if the file cannot be read as human movement.
    """
    path, fragment = split_fragment(_locate(path))
    if fragment is not None and animation not in (None, fragment):
        raise ValueError(f"{path}: name one animation, not both {fragment!r} and {animation!r}")
    animation = fragment or animation
    up = None if up is None else up_axis(up)
    for name, value in (("unit", unit), ("fps", fps)):
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be a positive number, not {value}")
    try:
        _check_file(path)
        if path.suffix.lower() in SCENE_SUFFIXES:
            return with_travel(read_scene(path, animation, joint_map, up, unit, fps), travel)
        if animation is not None:
            raise ValueError(f"only FBX and glTF files have named animations, such as {animation!r}")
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


def is_motion_file(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is named as the files of `read_motion` are."""
    return split_fragment(path)[0].suffix.lower() in SUFFIXES


def clip_stem(path: Path) -> str:
    """A name for files that are made from a clip: "hero" for hero.fbx, and "hero-run" for hero.fbx#run."""
    file, animation = split_fragment(path)
    return file.stem if not animation else file.stem + "-" + re.sub(r"[^\w.-]+", "_", animation)


def animation_names(path: str | os.PathLike[str]) -> list[str]:
    """The animations of an FBX or glTF file that `read_motion` can be asked for, without any that are empty."""
    path = Path(path)
    try:
        _check_file(path)
        return scene_animations(path) if path.suffix.lower() in SCENE_SUFFIXES else []
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def clips_in(file: Path) -> list[Path]:
    """A path for each clip in a file: the file's own, or one such as "hero.glb#run" for each of several animations."""
    if file.suffix.lower() not in SCENE_SUFFIXES or not file.exists():
        return [file]
    names = animation_names(file)
    return [file] if len(names) == 1 else [Path(f"{file}#{name}") for name in names]


def motion_files(folder: Path) -> list[Path]:
    """The clips anywhere under `folder`, without the notes, hidden files and models that lie among them."""
    found = [path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()]
    found = [path for path in found if not path.name.endswith(_NOT_MOTIONS) and not path.name.startswith(".")]
    # Text files are motions only if they are DeepMimic's JSON.
    found = [path for path in found if path.suffix.lower() not in _JSON or b'"frames"' in path.read_bytes().lower()]
    # walk.glb beside walk.bvh or walk.fbx is the same clip again, as `avatar animate` leaves it.
    originals = {path.with_suffix("") for path in found if path.suffix.lower() not in SCENE_SUFFIXES}
    clips = [path for path in found if path.suffix.lower() not in SCENE_SUFFIXES]
    for suffix in SCENE_SUFFIXES:
        for path in found:
            if path.suffix.lower() == suffix and path.with_suffix("") not in originals and (own := _listed(path)):
                originals.add(path.with_suffix(""))
                clips += own
    if not clips:
        raise ValueError(f"{folder} holds no motion files ({', '.join(SUFFIXES)})")
    return sorted(clips)


def _listed(file: Path) -> list[Path]:
    """A damaged file stays in the list, so that it is reported when it is read, as those of other formats are."""
    try:
        return clips_in(file)
    except ValueError:
        return [file]


def write_motion(motion: Motion, path: str | os.PathLike[str]) -> None:
    """Write a .bvh or an SMPL-style .npz file, atomically. `read_motion` gives the same movement back."""
    check_output(Path(path), (".bvh", ".npz"))
    with atomic_path(path) as scratch:
        if scratch.suffix.lower() == ".npz":
            write_npz(motion, scratch)
        else:
            with scratch.open("w", encoding="utf-8", newline="\n") as file:
                write_bvh(motion, file)
