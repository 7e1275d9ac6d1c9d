"""avatar finetune: a personal avatar from raw scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import tyro

from avatar.cli.scan import ScanOptions
from avatar.fitting.overlay import overlay
from avatar.fitting.personal.finetune import STEPS, finetune
from avatar.fitting.result import describe_size, load_fit
from avatar.motion import read_motion
from avatar.runtime.contract import PERSONAL_FIT
from avatar.runtime.inputs import read_array
from avatar.support.files import OutputGuard, atomic_path


@dataclass(frozen=True)
class Finetune:
    """Make an avatar of one person, clothes and all, for --model in any command and --avatar in shapegym."""

    scans: tyro.conf.Positional[tuple[Path, ...]]
    """Point clouds or meshes of that person: PLY, OBJ, GLB, STL, PCD, NPY, XYZ, PTS, CSV or TXT."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """The folder to write. By default NAME.avatar after the first scan, in the current folder."""
    poses: Path | None = None
    """The scans' known poses: a .npy file of (scans, 24, 3) rotations, or a motion file with a frame for each."""
    alignments: Path | None = None
    """A .npy file of (scans, 4, 4) transforms, or of one, from the avatar's frame to the scans' frame and unit."""
    fits: tuple[Path, ...] = ()
    """A file from `avatar fit` for each scan, which gives both its pose and its alignment."""
    unit: str | None = None
    """m, cm, mm, in, ft, or the metres in one of the scans' units."""
    up: str | None = None
    """The scans' up axis: Y, Z, or with an equals sign --up=-Y."""
    clothes: Literal["auto", "yes", "no"] = "auto"
    """Whether the person is dressed. The avatar wears the clothes, but its measurements and mass leave them out."""
    model: Path | None = None
    """An exported avatar's folder to start from, instead of the shipped one."""
    steps: int = STEPS
    """Of training. More give finer detail."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Finetune, args=args, prog=prog)
    if not settings.scans:
        raise ValueError("name at least one scan")
    output = settings.output or Path(f"{settings.scans[0].stem}.avatar")
    if (output / PERSONAL_FIT).resolve() in [
        (path / PERSONAL_FIT if path.is_dir() else path).resolve() for path in settings.fits
    ]:
        raise ValueError(f"{output / PERSONAL_FIT} is also an input, and will not be overwritten")
    guard = OutputGuard(output, prog, settings.scans, named=settings.output is not None)
    model, known = ScanOptions(unit=settings.unit, up=settings.up, model=settings.model).build()
    with guard:
        result = finetune(
            settings.scans,
            output,
            model=model,
            poses=_read_poses(settings.poses) if settings.poses else None,
            alignments=read_array(settings.alignments) if settings.alignments else None,
            fits=[*map(load_fit, settings.fits)] or None,
            unit=known["unit"],
            up=settings.up,
            clothes=None if settings.clothes == "auto" else settings.clothes == "yes",
            steps=settings.steps,
            progress=True,
        )
        with atomic_path(output / "fit.png") as scratch:
            overlay(result.model, result.fits[0], settings.scans[0]).save(scratch)
    for scan, before, fit, noise in zip(settings.scans, result.before, result.fits, result.noise, strict=True):
        dropped = f"; dropped {fit.dropped:,} rows that are not finite" * bool(fit.dropped)
        distances = f"mean distance {1000 * before:.1f} mm as fitted, {1000 * fit.residual:.1f} mm now"
        print(f"{scan}: {distances}, with {1000 * noise:.1f} mm of noise{dropped}")
    if result.body.height and result.body.weight:
        print(describe_size(result.body.height, result.body.weight) + ", allowing for clothes" * result.body.clothed)
    print(f"wrote {output}")


def _read_poses(path: Path) -> np.ndarray:
    return read_array(path) if path.suffix.lower() == ".npy" else read_motion(path).poses
