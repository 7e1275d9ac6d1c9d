"""avatar animate: a body performing a motion, as a skinned GLB."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from avatar.cli.body import BodyOptions, check_output
from avatar.motion import read_motion
from avatar.runtime.gltf import write_animation


@dataclass(frozen=True)
class Animate:
    """Write a body performing a motion as a skinned, animated GLB, for Blender, three.js or a game engine."""

    motion: tyro.conf.Positional[Path]
    """A BVH, AMC, AMASS npz or DeepMimic file."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """The .glb file to write. By default the motion's name, in the current folder."""
    body: tyro.conf.OmitArgPrefixes[BodyOptions] = field(default_factory=BodyOptions)
    fps: float | None = None
    """Keyframes a second. By default the motion's own."""
    spacing: float = 0.006
    """Of the mesh's grid, in metres."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Animate, args=args, prog=prog)
    output = settings.output or Path(f"{settings.motion.stem}.glb")
    check_output(output, (".glb",), [settings.motion, settings.body.shape])
    motion = read_motion(settings.motion)
    motion = motion if settings.fps is None else motion.resample(settings.fps)
    model, shape = settings.body.build()
    skin = model.skin(shape, spacing=settings.spacing)
    write_animation(skin, skin.retarget(motion), output)
    print(f"wrote {output}: {len(skin.faces):,} triangles, {len(motion):,} frames, {motion.duration:.1f} s")
