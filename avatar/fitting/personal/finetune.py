"""A personal avatar from raw scans."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from avatar.fitting.fit import fit, shipped
from avatar.fitting.frames import check_frame
from avatar.fitting.inputs.scans import ScanLike, read_scan
from avatar.fitting.personal.alignment import Source, align
from avatar.fitting.personal.registration import View, register
from avatar.fitting.personal.texture import write_texture
from avatar.fitting.result import Fit
from avatar.fitting.solver.verdict import ON_BODY
from avatar.runtime.contract import PERSONAL_BODY, PERSONAL_FIT
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar, load
from avatar.skeleton import NUM_JOINTS
from avatar.support.extras import require_extra
from avatar.support.files import check_writable

STEPS = 300
MAX_SCANS = 100
_SPACING = 0.007


@dataclass(frozen=True, eq=False)
class Personal:
    """A fine-tuned avatar, whose default shape is the person."""

    model: Avatar
    fits: list[Fit]  #: Where it is in each scan, and how far from it.
    before: list[float]  #: Each scan's residual before fine-tuning, in metres.
    noise: list[float]  #: Each scan's estimated noise, in metres, which was smoothed away and not learned.
    body: Fit  #: The person without clothes, fitted to the first scan with the avatar that fine-tuning started from.


def finetune(
    scans: Sequence[ScanLike] | ScanLike,
    output: str | os.PathLike[str],
    *,
    model: Avatar | None = None,
    poses: ArrayLike | None = None,
    alignments: ArrayLike | None = None,
    fits: Sequence[Fit] | None = None,
    unit: float | None = None,
    up: str | None = None,
    clothes: bool | None = None,
    steps: int = STEPS,
    progress: bool = False,
) -> Personal:
    """Write to the folder `output` an avatar of the person in `scans`: one scan, or a list or tuple of S.

    model: the avatar to start from, instead of the shipped one.
    poses: (S, 24, 3) if they are known. Their joint angles are kept, and only the pelvis is placed.
    alignments: (S, 4, 4), or one for all, from the avatar's frame to each scan's frame and unit, if they are known.
    fits: a Fit for each scan, which gives both.
    unit, up: as for `fit`.
    clothes: as for `fit`. The avatar wears them either way, but they are left out of its measurements and mass.
    steps: of training.
    """
    require_extra("train", "torch", "onnx", "onnxscript", "safetensors")
    model, folder = model or shipped(), Path(output)
    _check_folder(folder, model)
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    check_frame(unit, up)
    if (unit is not None or up is not None) and (alignments is not None or fits is not None):
        raise ValueError("an alignment or a fit already gives the scan's unit and up axis; leave those out")
    given: list[Any] = list(scans) if isinstance(scans, list | tuple) else [scans]
    sources = _sources(given, poses, alignments, fits)
    found, views = align(model, sources, unit, up)
    shape, body = found[0].shape, _inside_clothes(model, found[0], views[0], clothes)
    skin = model.skin(shape, spacing=_SPACING)
    offsets, noise = register(model, shape, skin, views)

    from avatar.fitting.personal.distillation import personalise

    personalise(
        model.path.parent, folder, shape, skin, offsets, np.array([view.pose for view in views]), steps, progress
    )
    personal, own = load(folder), np.zeros_like(shape)
    for index, view in enumerate(views):
        residual, inliers = _misfit(personal, own, view)
        found[index] = replace(
            found[index],
            shape=own,
            residual=residual,
            inliers=inliers,
            model=personal.path.resolve(),
            model_sha256=personal.sha256,
            height=body.height,
            weight=body.weight,
            clothed=body.clothed,
        )
    found[0].save(folder / PERSONAL_FIT)
    (folder / PERSONAL_BODY).unlink(missing_ok=True)
    if body.clothed:
        body.save(folder / PERSONAL_BODY)
    write_texture(personal, given, found)
    return Personal(personal, found, [_misfit(model, shape, view)[0] for view in views], noise, body)


def _inside_clothes(model: Avatar, outside: Fit, view: View, clothes: bool | None) -> Fit:
    """The fit that allows for clothes, given the one that took the `view`'s points for skin."""
    body = fit(view.points, model=model, start=replace(outside, transform=np.eye(4)), clothes=clothes)
    if not body.success:
        warnings.warn(f"any clothes will count in measurements and mass, since {body.reason}", stacklevel=1)
    return replace(body, transform=outside.transform)


def _check_folder(folder: Path, model: Avatar) -> None:
    if folder.exists() and folder.samefile(model.path.parent):
        raise ValueError(f"{folder} is the avatar that fine-tuning starts from, and will not be overwritten")
    personal = (folder / PERSONAL_FIT).is_file() and (folder / "sdf.onnx").is_file()
    if folder.exists() and not personal and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} exists and is not a personal avatar; name a new or empty folder")
    check_writable(folder / PERSONAL_FIT)


def _sources(
    scans: list[ScanLike], poses: ArrayLike | None, alignments: ArrayLike | None, fits: Sequence[Fit] | None
) -> list[Source]:
    if not 1 <= len(scans) <= MAX_SCANS:
        raise ValueError(f"fine-tuning takes 1 to {MAX_SCANS} scans, not {len(scans)}; give one cloud as an array")
    translations = None
    if fits is not None:
        if poses is not None or alignments is not None:
            raise ValueError("fits give both the poses and the alignments; leave those out")
        if len(fits) != len(scans) or not all(each.success for each in fits):
            raise ValueError(f"each of the {len(scans)} scans needs one successful fit")
        poses, alignments, translations = (
            np.array([getattr(each, name) for each in fits]) for name in ("pose", "transform", "translation")
        )
    if poses is not None:
        poses = checked("poses", np.array(poses, ndmin=3), len(scans), NUM_JOINTS, 3)
    if alignments is not None:
        alignments = np.tile(alignments, (len(scans), 1, 1)) if np.ndim(alignments) == 2 else alignments
        alignments = checked("alignments", alignments, len(scans), 4, 4)
        scales = np.linalg.svdvals(alignments[:, :3, :3])
        rigid = np.linalg.det(alignments).min() > 0 and np.allclose(scales, scales[:, :1], rtol=1e-3, atol=0)
        if not rigid or not np.allclose(alignments[:, 3], (0, 0, 0, 1)):
            raise ValueError("each alignment must be a rotation, a scale and a shift, with 0 0 0 1 as its last row")
    known = [[None] * len(scans) if values is None else list(values) for values in (poses, alignments, translations)]
    return [
        Source(str(scan) if isinstance(scan, str | os.PathLike) else f"scan {index}", read_scan(scan), *facts)
        for index, (scan, *facts) in enumerate(zip(scans, *known, strict=True))
    ]


def _misfit(model: Avatar, shape: np.ndarray, view: View) -> tuple[float, float]:
    """A Fit's residual and inliers."""
    distances = np.abs(model.sdf(view.points[:10_000], shape, view.pose, view.translation))
    return float(distances[distances < ON_BODY].mean()), float((distances < ON_BODY).mean())
