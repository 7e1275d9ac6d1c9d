"""The clips that `motions=` names, each retargeted onto a body at most once."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from avatar.motion import Motion, library, read_motion
from avatar.motion.formats import clips_in, motion_files
from avatar.motion.formats.acclaim import find_skeleton
from avatar.motion.samples import sample_motions
from avatar.support.files import checksum, split_fragment
from shapegym.body.mjcf import body_mjcf
from shapegym.body.shape import BodyShape
from shapegym.motions.cache import cached, digest, source_digest

if TYPE_CHECKING:
    from shapegym.body.retarget import Retargeter

SHORTEST_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Clip:
    """A Motion, or a file that is read only if a body needs it and the cache lacks it."""

    name: str
    kind: str  # the library's label, such as "dance"; a sample's name; or "other"
    source: Motion | Path
    fps: float | None  # to read the file at
    seconds: float
    digest: str  # of the movement

    def __post_init__(self) -> None:
        if self.seconds < SHORTEST_SECONDS:
            raise ValueError(f"{self.name} lasts {self.seconds:.2f} s; it must last at least {SHORTEST_SECONDS} s")

    @classmethod
    def of(cls, motion: Motion, name: str = "The clip") -> "Clip":
        numbers = motion.poses, motion.translations, motion.rest_joints, np.array(float(motion.fps))
        return cls(name, "other", motion, None, motion.duration, digest(*numbers))

    @classmethod
    def read(cls, path: Path, name: str, kind: str = "other", fps: float | None = None) -> "Clip":
        def describe() -> dict[str, np.ndarray]:
            clip = cls.of(_read(path, fps), name)
            return {"seconds": np.array(clip.seconds), "digest": np.array(clip.digest)}

        file, animation = split_fragment(path)
        files = (file, find_skeleton(file)) if file.suffix.lower() == ".amc" else (file,)
        key = digest(*map(checksum, files), file.suffix, repr((animation, fps)), source_digest("avatar.motion"))
        # A .gltf file's keys lie in other files, for which its checksum does not stand.
        known = describe() if file.suffix.lower() == ".gltf" else cached(f"files/{key}", describe)
        source = file.resolve() if animation is None else Path(f"{file.resolve()}#{animation}")
        return cls(name, kind, source, fps, float(known["seconds"]), str(known["digest"]))

    @cached_property
    def label(self) -> str:
        """What stands for this clip in a policy's contract. Unlike `digest`, it is the same in every version."""
        if isinstance(self.source, Motion):
            return self.digest
        file, animation = split_fragment(self.source)
        return checksum(file)[:12] + ("" if animation is None else f"#{animation}")

    def retargeted(self, shape: BodyShape) -> np.ndarray:
        """What `retarget` gives, `qpos` (T, 35), as float32."""
        name = f"{_body_digest(shape)}/{self.digest}"
        return cached(name, lambda: {"qpos": _retargeter(self)(shape).astype(np.float32)})["qpos"]


def _read(path: Path, fps: float | None) -> Motion:
    """A simulated body cannot walk in place, since its feet hold the floor."""
    return read_motion(path, fps=fps, travel=True)


@lru_cache(maxsize=256)
def _body_digest(shape: BodyShape) -> str:
    return digest(body_mjcf(shape), source_digest("shapegym.body.retarget"))


@lru_cache(maxsize=64)
def _retargeter(clip: Clip) -> "Retargeter":
    from shapegym.body.retarget import Retargeter  # brings in scipy

    if isinstance(clip.source, Motion):
        return Retargeter(clip.source)
    motion = _read(clip.source, clip.fps)
    if Clip.of(motion).digest != clip.digest:
        raise ValueError(f"{clip.source} has changed since it was first read")
    return Retargeter(motion)


Source = str | os.PathLike[str] | Motion | Clip
Motions = Source | Iterable[Source]


def resolve_clips(motions: Motions | None = None) -> list[Clip]:
    """The clips of files, folders, Motions, and names of samples or of the library's splits; by default, the samples.

    A file with several animations gives them all, unless it is written as "hero.glb#run". Clips that would share a
    name are numbered.
    """
    if motions is None:
        return [Clip.read(path, name, name) for name, path in sample_motions().items()]
    several = isinstance(motions, Iterable) and not isinstance(motions, str)
    clips = [clip for source in (motions if several else [motions]) for clip in _clips_of(source)]  # type: ignore[union-attr,arg-type]
    if not clips:
        raise ValueError("motions is empty; give at least one")
    seen: Counter[str] = Counter()
    for index, clip in enumerate(clips):
        seen[clip.name] += 1
        if seen[clip.name] > 1:
            clips[index] = replace(clip, name=f"{clip.name} ({seen[clip.name]})")
    return clips


def _clips_of(source: Source) -> list[Clip]:
    if isinstance(source, Clip):
        return [source]
    if isinstance(source, Motion):
        return [Clip.of(source, "motion")]
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"A motion is a file, a folder, a Motion or a name, not {source!r}")
    path, samples = Path(source).expanduser(), sample_motions()
    if isinstance(source, str) and source in (*library.SPLITS, *samples):
        if path.exists():
            raise ValueError(f"{source!r} names both our clips and a path here; write ./{source}, or run elsewhere")
        if source in samples:
            return [Clip.read(samples[source], source, source)]
        listed = library.split_paths(source).items()
        return [Clip.read(file, clip.name, clip.kind, clip.fps) for clip, file in listed]
    if path.is_dir():
        return [Clip.read(file, file.relative_to(path).as_posix()) for file in motion_files(path)]
    if not split_fragment(path)[0].exists():
        names = ", ".join([*samples, *library.SPLITS])
        raise FileNotFoundError(f"There is no motion at {path}; give a file, a folder, or one of {names}")
    return [
        Clip.read(file, file.relative_to(split_fragment(path)[0].parent).as_posix())
        for file in clips_in(path) or [path]
    ]
