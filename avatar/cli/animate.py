"""avatar animate: a body performing a motion, as a skinned GLB."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from avatar.cli.body import BodyOptions
from avatar.cli.motions import parse_joint_map
from avatar.gltf.character import read_character
from avatar.gltf.writer import write_animation
from avatar.motion import read_motion
from avatar.motion.formats import clip_stem
from avatar.motion.samples import sample_motions
from avatar.runtime.skin import Skin
from avatar.support.files import OutputGuard, check_output


@dataclass(frozen=True)
class Animate:
    """Write a body performing a motion as a skinned, animated GLB, for Blender, three.js or a game engine."""

    motion: tyro.conf.Positional[Path] = sample_motions()["walk"]
    """A motion file, such as walk.bvh, run.fbx or hero.glb#run, or a shipped sample, such as walk or dance."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """The .glb file to write. By default the motion's name, in the current folder."""
    body: tyro.conf.OmitArgPrefixes[BodyOptions] = field(default_factory=BodyOptions)
    character: Path | None = None
    """Your own rigged .glb, to animate in place of the avatar. Its materials, textures and unit are kept."""
    joints: tuple[str, ...] = ()
    """The character's bones that are matched wrongly, each as ours=theirs, such as left_knee=Bone.012."""
    fps: float | None = None
    """Keyframes a second. By default the motion's own."""
    spacing: float | None = None
    """Mesh the field on a grid so many metres apart, such as 0.006, instead of using the template."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Animate, args=args, prog=prog)
    output = settings.output or Path(f"{clip_stem(settings.motion)}.glb")
    inputs = [settings.motion, settings.character, *settings.body.files]
    check_output(output, (".glb",), inputs)
    guard = OutputGuard(output, prog, inputs, named=settings.output is not None)
    if settings.character is not None and settings.body != BodyOptions():
        raise ValueError("--character brings its own body; leave out the options that choose an avatar's")
    if settings.joints and settings.character is None:
        raise ValueError("--joints names the bones of a --character; for a motion file's, see `avatar motions convert`")
    motion = read_motion(settings.motion)
    motion = motion if settings.fps is None else motion.resample(settings.fps)
    if settings.character is None:
        model, shape = settings.body.build()
        skin: Skin = model.template(shape) if settings.spacing is None else model.skin(shape, spacing=settings.spacing)
    else:
        skin = read_character(settings.character, parse_joint_map(settings.joints))
    with guard:
        write_animation(skin, skin.retarget(motion), output)
    print(f"wrote {output}: {len(skin.faces):,} triangles, {len(motion):,} frames, {motion.duration:.1f} s")
