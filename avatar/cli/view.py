"""avatar view: a body in a browser."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from avatar.cli.body import BodyOptions
from avatar.motion import read_motion
from avatar.motion.samples import sample_motions


@dataclass(frozen=True)
class View:
    """Shape a body in a browser, play motions on it, slice through its field, and export it."""

    motions: tyro.conf.Positional[tuple[Path, ...]] = ()
    """BVH, FBX, glTF, AMC, AMASS npz or DeepMimic files to offer beside the samples. The first one plays."""
    body: tyro.conf.OmitArgPrefixes[BodyOptions] = field(default_factory=BodyOptions)
    host: str = "127.0.0.1"
    """The address to listen on. Any other than this lets everyone who can reach it use the viewer."""
    port: int = 8080
    """If it is taken, the next free one is used."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(View, args=args, prog=prog)
    from avatar.viewer.stage import Stage
    from avatar.viewer.studio import T_POSE, Studio

    own = {str(path): read_motion(path) for path in settings.motions}
    samples = {name: read_motion(path) for name, path in sample_motions().items()}
    model, shape = settings.body.build()
    stage = Stage("avatar", "+y", settings.host, settings.port)
    stage.run(Studio(stage, model, shape, samples | own, next(iter(own), T_POSE)).advance)
