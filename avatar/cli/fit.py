"""avatar fit: the body of one person in a scan, or of everyone in it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import tyro

from avatar.cli.scan import ScanOptions, describe_frame
from avatar.fitting.fit import fit, fit_room
from avatar.fitting.inputs.clutter import FEWEST
from avatar.fitting.inputs.scans import read_scan
from avatar.fitting.overlay import overlay
from avatar.fitting.result import Fit, load_fit
from avatar.support.files import OutputGuard, atomic_path, check_output


@dataclass(frozen=True)
class FitCommand:
    """Find the shape, pose and placement of the person in a scan, for --fit in mesh, animate and track."""

    scan: tyro.conf.Positional[Path]
    """A point cloud, mesh or depth image: PLY, OBJ, GLB, STL, PCD, NPY, XYZ, PTS, CSV, TXT or 16-bit PNG."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """The .json file to write. By default NAME.fit.json, in the current folder."""
    all: bool = False
    """Fit everyone in the scan, and write NAME.1.fit.json, NAME.2.fit.json and so on."""
    picture: bool = True
    """Draw the scan over the body, in a .png file beside the output."""
    start: Path | None = None
    """An earlier fit in the same frame, to start from."""
    known: tyro.conf.OmitArgPrefixes[ScanOptions] = field(default_factory=ScanOptions)


class _Files:
    """Where one fit and its picture go. Making this refuses names that must not be written."""

    def __init__(self, settings: FitCommand, prog: str, number: int | None = None) -> None:
        output = settings.output or Path(f"{settings.scan.stem}.fit.json")
        inputs, name = [settings.scan, settings.start, *settings.known.body.files], output.stem.removesuffix(".fit")
        check_output(output, (".json",), inputs)
        given = settings.output if number is None else None
        self.fit = output if number is None else output.with_name(f"{(name := f'{name}.{number}')}.fit.json")
        self.guard = OutputGuard(self.fit, prog, [settings.scan], named=given is not None)
        # Always NAME.fit.png: NAME.png is often the scan itself, or its texture.
        self.picture = output.with_name(f"{name}.fit.png")
        if settings.picture:
            check_output(self.picture, (".png",), inputs)
            self.picture_guard = OutputGuard(self.picture, prog, [settings.scan], beside=given)


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(FitCommand, args=args, prog=prog)
    first = _Files(settings, prog, 1 if settings.all else None)
    start = None if settings.start is None else load_fit(settings.start)
    model, known = settings.known.build()
    scan = read_scan(settings.scan, intrinsics=known.pop("intrinsics"))
    if scan.dropped and scan.camera is None:
        print(f"dropped {scan.dropped:,} rows that are not finite")
    if not settings.all:
        fits = [fit(scan, model=model, start=start, **known)]
    elif any(each is not None for each in (start, known.pop("box"), known.pop("shape"))):
        raise ValueError("--all fits everyone, so it goes with none of --box, --start, --shape and --fit")
    else:
        fits = fit_room(scan, model=model, **known)

    if not fits[0].success:
        note = ""
        if settings.picture and scan.total >= FEWEST:
            with suppress(FileExistsError):  # the reason matters more than its picture
                path = _refusal_picture(first, settings.all)
                with OutputGuard(path, prog, [settings.scan]), atomic_path(path) as scratch:
                    overlay(model, fits[0], scan).save(scratch)
                note = f" (see {path})"
        raise ValueError(fits[0].reason_in(str(settings.scan)) + note)
    outputs = [first, *(_Files(settings, prog, number + 1) for number in range(1, len(fits)))]
    print(f"{settings.scan}: {scan.total:,} points, {describe_frame(fits[0].transform)}")
    for number, (result, files) in enumerate(zip(fits, outputs, strict=True), 1):
        with files.guard:
            result.save(files.fit)
        if settings.picture:
            with files.picture_guard, atomic_path(files.picture) as scratch:
                overlay(model, result, scan).save(scratch)
        if settings.all:
            print(f"\nperson {number} of {len(fits)}, whose pelvis is at {_place(result)}")
        print(*result.summary(), f"wrote {files.fit}" + f" and {files.picture}" * settings.picture, sep="\n")


def _refusal_picture(files: _Files, numbered: bool) -> Path:
    """An earlier fit keeps its own picture."""
    name = files.picture.name.removesuffix(".1.fit.png" if numbered else ".fit.png")
    taken = files.picture.with_name(f"{name}.fit.json").exists() or (files.fit.exists() and not numbered)
    return files.picture.with_name(f"{name}.refused.png" if taken else f"{name}.fit.png")


def _place(result: Fit) -> str:
    decimals = max(0, round(2 + np.log10(result.unit)))
    return ", ".join(f"{value:.{decimals}f}" for value in result.to_scan(result.translation))
