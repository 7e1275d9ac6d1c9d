"""avatar fit: the body in one scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from avatar.cli.scan import ScanOptions, describe_frame
from avatar.fitting.fit import fit
from avatar.fitting.inputs.scans import read_scan
from avatar.fitting.overlay import overlay
from avatar.fitting.result import load_fit
from avatar.support.files import OutputGuard, atomic_path, check_output


@dataclass(frozen=True)
class FitCommand:
    """Find the shape, pose and placement of the person in a scan, for --fit in mesh, animate and track."""

    scan: tyro.conf.Positional[Path]
    """A point cloud or mesh: PLY, OBJ, GLB, STL, NPY, XYZ, PTS, CSV or TXT."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """The .json file to write. By default NAME.fit.json, in the current folder."""
    picture: bool = True
    """Draw the scan over the body, in a .png file beside the output."""
    start: Path | None = None
    """An earlier fit in the same frame, to start from."""
    known: tyro.conf.OmitArgPrefixes[ScanOptions] = field(default_factory=ScanOptions)


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(FitCommand, args=args, prog=prog)
    output = settings.output or Path(f"{settings.scan.stem}.fit.json")
    inputs = [settings.scan, settings.start, *settings.known.body.files]
    check_output(output, (".json",), inputs)
    guard = OutputGuard(output, prog, [settings.scan], named=settings.output is not None)
    # Always NAME.fit.png: NAME.png is often the scan's own texture.
    drawing = output.with_name(f"{output.stem.removesuffix('.fit')}.fit.png")
    if settings.picture:
        check_output(drawing, (".png",), inputs)
        drawing_guard = OutputGuard(drawing, prog, [settings.scan], beside=settings.output)
    start = None if settings.start is None else load_fit(settings.start)
    (model, known), scan = settings.known.build(), read_scan(settings.scan)
    if scan.dropped:
        print(f"dropped {scan.dropped:,} rows that are not finite")
    result = fit(scan, model=model, start=start, **known)
    if not result.success:
        raise ValueError(f"no person was found in {settings.scan}: {result.reason}")
    with guard:
        result.save(output)
    if settings.picture:
        with drawing_guard, atomic_path(drawing) as scratch:
            overlay(model, result, scan).save(scratch)
    print(f"{settings.scan}: {result.points:,} points, {describe_frame(result.transform)}")
    print(
        f"mean distance {1000 * result.residual:.1f} mm, with {result.inliers:.0%} of the person's points on the body"
    )
    print(f"wrote {output}" + f" and {drawing}" * settings.picture)
