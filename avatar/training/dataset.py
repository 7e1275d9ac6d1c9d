"""The two files that training and evaluation read: `train.npz`, and `test.npz`, which training never opens."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from avatar.motion.formats import motion_files
from avatar.support.files import atomic_path, reading
from avatar.training.bodies.meshes import Bodies, BodySpace, fit_body_space
from avatar.training.poses import distinct_poses, split_clips

FORMAT_VERSION = 1
TEST_BODIES = 100


@dataclass(frozen=True)
class Source:
    """Where the bodies and poses come from."""

    motions: tuple[Path, ...] = ()
    """Folders of motion files (BVH, AMC, AMASS, DeepMimic). By default those from `avatar motions download`."""
    bodies: int = 3830
    """How many training bodies to make."""
    correctives: bool = False
    """Keep the volume of Anny's bodies when their joints bend. The shipped avatar was trained without."""
    smpl: Path | None = None
    """Your own SMPL model (.pkl or .npz), instead of Anny. One sequence in each subject's folder is withheld."""
    shapes: Path | None = None
    """With --smpl: the bodies' betas, a row each (.npy, .csv or .txt). By default they are drawn at random."""


def _bodies(source: Source, test: bool) -> Bodies:
    if source.smpl is not None:
        from avatar.training.bodies.smpl import smpl_bodies

        return smpl_bodies(source.smpl, source.shapes, source.bodies, test)
    if source.shapes is not None:
        raise ValueError("--shapes lists SMPL betas, so it needs --smpl")
    from avatar.training.bodies.anny import anny_bodies, anny_correctives

    bodies = anny_bodies(min(TEST_BODIES, source.bodies), seed=1) if test else anny_bodies(source.bodies, seed=0)
    return replace(bodies, correctives=anny_correctives()) if source.correctives else bodies


def _clips(source: Source) -> tuple[list[Path], list[Path]]:
    if not source.motions:
        from avatar.motion.library import clip_paths

        return split_clips([path for folder in ("skills", "poses") for path in sorted(clip_paths(folder).values())])
    clips = [clip for folder in source.motions for clip in motion_files(folder)]
    return split_clips(clips, by_subject=source.smpl is not None)


def withheld_set(source: Source) -> tuple[Bodies, np.ndarray]:
    """Bodies and poses that training on `source` never sees."""
    poses = distinct_poses(_clips(source)[1])
    return _bodies(source, test=True), poses


def prepare(source: Source, folder: Path) -> None:
    """Write `train.npz` and `test.npz` to `folder`."""
    if source.bodies < 8:
        raise ValueError(f"--bodies must be at least 8, not {source.bodies}")
    training_clips, test_clips = _clips(source)
    bodies, poses = withheld_set(source)
    _save(folder / "test.npz", **vars(bodies), poses=poses, clips=[clip.name for clip in test_clips])
    arrays = vars(fit_body_space(_bodies(source, test=False))) | {"poses": distinct_poses(training_clips)}
    # Rounding far below anything visible makes the file a third of the size.
    for name, step in (("basis", 2.0**-17), ("poses", 2.0**-9), ("codes", 2.0**-8)):
        arrays[name] = (np.rint(arrays[name] / step) * step).astype(np.float16)
    _save(folder / "train.npz", **arrays, clips=[clip.name for clip in training_clips])


def load_training_set(folder: Path) -> tuple[BodySpace, np.ndarray]:
    return _load(folder / "train.npz", BodySpace)


def load_test_set(folder: Path) -> tuple[Bodies, np.ndarray]:
    return _load(folder / "test.npz", Bodies)


def _save(path: Path, **arrays: Any) -> None:
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, format_version=FORMAT_VERSION, **arrays)


def _load(path: Path, kind: type) -> tuple[Any, np.ndarray]:
    with reading(path, "a dataset from `avatar train`"), np.load(path, allow_pickle=False) as archive:
        if archive["format_version"] != FORMAT_VERSION:
            raise ValueError(f"it has format {archive['format_version']}, and this release reads {FORMAT_VERSION}")
        arrays = {field.name: archive[field.name] for field in fields(kind)}
        return kind(**arrays), archive["poses"].astype(np.float32)
