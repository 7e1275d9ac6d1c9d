"""avatar track: one shape and a motion from a folder of scans."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import tyro

from avatar.cli.motions import parse_joint_map
from avatar.cli.scan import ScanOptions, describe_frame
from avatar.fitting.inputs.sequence import list_sequence
from avatar.fitting.result import describe_size
from avatar.fitting.tracking.track import track
from avatar.gltf.character import read_character
from avatar.gltf.writer import write_animation
from avatar.motion import write_motion
from avatar.support.files import OutputGuard, check_output


@dataclass(frozen=True)
class TrackCommand:
    """Follow the person in a sequence of point clouds, and write their motion."""

    folder: tyro.conf.Positional[Path]
    """Holds one scan a frame, numbered in order: PLY, OBJ, GLB, STL, PCD, NPY, XYZ, PTS, CSV or 16-bit PNG."""
    output: Annotated[tuple[Path, ...], tyro.conf.arg(aliases=["-o"])] = ()
    """Files to write: the motion as .bvh or .npz, the moving body as .glb, its shape as a .json fit.
    By default the folder's name with .bvh, or with .glb for a character, in the current folder."""
    fps: float | None = None
    """The rate at which the frames were recorded. By default 30, unless their names are times in seconds."""
    smoothing: float = 1.0
    """How strongly acceleration is resisted. 0 fits each frame by itself."""
    character: Path | None = None
    """Your own rigged GLB, to perform the motion in the .glb output."""
    joints: tuple[str, ...] = ()
    """The character's bones that are matched wrongly, each as ours=theirs, such as left_knee=Bone.012."""
    known: tyro.conf.OmitArgPrefixes[ScanOptions] = field(default_factory=ScanOptions)


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(TrackCommand, args=args, prog=prog)
    sequence = list_sequence(settings.folder)
    files = sequence.files
    outputs = settings.output or (Path(settings.folder.resolve().name + (".glb" if settings.character else ".bvh")),)
    for output in outputs:
        check_output(
            output, (".bvh", ".npz", ".glb", ".json"), [*files, settings.character, *settings.known.body.files]
        )
    guard = OutputGuard(outputs[0], prog, [*files, settings.character], named=bool(settings.output))
    if settings.character and not any(output.suffix.lower() == ".glb" for output in outputs):
        raise ValueError("--character is written as a GLB, so one output's name must end in .glb")
    character = (
        None if settings.character is None else read_character(settings.character, parse_joint_map(settings.joints))
    )
    model, known = settings.known.build()
    result = track(settings.folder, fps=settings.fps, model=model, smoothing=settings.smoothing, progress=True, **known)
    motion = result.motion
    timing = f"{len(motion):,} frames at {motion.fps:.4g} fps, {motion.duration:.1f} s"
    print(f"{settings.folder}: {timing}, {describe_frame(result.transform)}")
    print(f"mean distance {1000 * np.nanmean(result.residuals):.1f} mm")
    if result.height and result.weight:
        print(describe_size(result.height, result.weight))
    if result.dropped and settings.known.intrinsics is None:
        print(f"dropped {result.dropped:,} rows that are not finite")
    if skipped := len(motion) - len(files):
        print(f"the files' numbers skip {skipped:,} frames, which are filled in from those around them")
    if len(lost := np.flatnonzero(result.lost[sequence.frames])):
        names = ", ".join(files[index].name for index in lost[:5]) + ", ..." * (len(lost) > 5)
        print(f"no person was found in {len(lost):,} frames, which are filled in from those around them: {names}")
    with guard:
        for output in outputs:
            if output.suffix.lower() == ".json":
                result.fit().save(output)
            elif output.suffix.lower() == ".glb":
                skin = character or model.template(result.shape)
                write_animation(skin, skin.retarget(motion), output)
            else:
                write_motion(motion, output)
            print(f"wrote {output}")
