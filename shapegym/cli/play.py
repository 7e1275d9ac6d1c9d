"""`shapegym play`"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, repeat
from pathlib import Path

import tyro

import avatar
from avatar.motion.formats import SUFFIXES as MOTION_SUFFIXES
from shapegym.body.shape import BodyShape, parse_shapes
from shapegym.cli.arguments import refuse_overwriting
from shapegym.envs.policy import load_policy
from shapegym.playback.show import Framing, Scene, check_suffix, save, show_window
from shapegym.playback.take import perform, record
from shapegym.sim.opengl import has_screen
from shapegym.sim.scene import MOST_FIGURES


@dataclass(frozen=True)
class Play:
    """Show a policy, or a motion file retargeted to each body. In the window, drag to orbit and scroll to zoom."""

    source: tyro.conf.Positional[str]
    """A shipped policy such as reach, an ONNX file, a run folder, or a motion (BVH, AMC, AMASS, DeepMimic)."""
    output: Path | None = None
    """A video (.mp4, .gif) or a film strip (.png) to write instead of opening a window."""
    legs: float = 1.0
    """The leg scale of the one body shown."""
    arms: float = 1.0
    """Its arm scale."""
    shapes: tuple[str, ...] = ()
    """Instead, bodies to show side by side: LEGS,ARMS pairs such as 1.5,0.75, and splits such as corners or all."""
    task: str | None = None
    """The policy's own by default. Name a task of yours as my_module:MyTask-v0."""
    skills: str | None = None
    """Simulate a motion through this embedding, such as universal, instead of posing the body."""
    seed: int = 0
    episode: int = 0
    """The first episode, numbered as in `shapegym evaluate`."""
    episodes: int | None = None
    """How many to show: one in a file, and no end of them in a window, by default."""
    framing: tyro.conf.OmitArgPrefixes[Framing] = field(default_factory=Framing)


def _scenes(command: Play) -> Iterator[Scene]:
    single, source = BodyShape(command.legs, command.arms), Path(command.source)
    if command.shapes and single != BodyShape():
        raise ValueError("Give either --legs and --arms or --shapes, not both")
    shapes = parse_shapes(command.shapes) if command.shapes else (single,)
    if len(shapes) > MOST_FIGURES:
        raise ValueError(f"At most {MOST_FIGURES} bodies can be shown, not {len(shapes)}")
    policy = None if source.suffix.lower() in MOTION_SUFFIXES and not source.is_dir() else load_policy(command.source)
    if command.output:
        refuse_overwriting(policy.path if policy else source, command.output)
    if policy is None:
        yield from repeat(perform(avatar.read_motion(source), shapes, command.skills))
        return
    if command.skills:
        raise ValueError("--skills is for motion files; a policy names its own skills")
    for episode in count(command.episode):
        takes = record(policy, shapes, command.task, seed=command.seed, episode=episode)
        print(f"Episode {episode}: {sum(take.outcome == 'succeeded' for take in takes)} of {len(takes)} succeeded")
        yield takes


def play(command: Play) -> None:
    if command.episodes is not None and command.episodes < 1:
        raise ValueError(f"episodes must be at least 1, not {command.episodes}")
    scenes: Iterable[Scene] = _scenes(command)
    if command.output:
        check_suffix(command.output)
        save(list(islice(scenes, command.episodes or 1)), command.output, command.framing)
        print(f"Wrote {command.output}")
    elif has_screen():
        show_window(islice(scenes, command.episodes), command.framing)
    else:
        raise ValueError("There is no screen for a window: write a file with --output play.mp4")


def main(args: Sequence[str], prog: str) -> None:
    play(tyro.cli(Play, args=args, prog=prog))
