"""`shapegym demo`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from avatar.motion.samples import sample_motions
from avatar.support.files import OutputGuard
from shapegym.cli.play import Play, play
from shapegym.render.opengl import has_screen

_BODIES = ("0.5,0.75", "0.75,1.25", "1,1", "1.5,0.5", "2,1.25")
_MOTIONS = ("dance", "kick")
_VIDEO = Path("shapegym-demo.mp4")


@dataclass(frozen=True)
class Demo:
    """Watch one trained policy drive five very different bodies."""

    policy: tyro.conf.Positional[str] = "track"
    """track, which performs a dance and a kick; or reach, location, getup, or any other policy."""
    output: Path | None = None
    """A video to write instead of opening a window. Without a screen it is shapegym-demo.mp4."""
    seed: int = 0


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Demo, args=args, prog=prog)
    output = command.output or (None if has_screen() else _VIDEO)
    print(f"Rendering {output}" if output else "Drag to orbit, scroll to zoom, Escape to quit")
    motions = tuple(str(sample_motions()[name]) for name in _MOTIONS) if command.policy == "track" else ()
    with OutputGuard(output or _VIDEO, f"{prog} {command.policy} {command.seed}", named=output is not _VIDEO):
        play(Play(command.policy, output, shapes=_BODIES, motions=motions, seed=command.seed))
