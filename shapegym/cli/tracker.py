"""`shapegym tracker`"""

import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from avatar.support.extras import require_extra
from shapegym.body.selection import parse_shapes
from shapegym.cli.arguments import run_parser
from shapegym.envs.policy import POLICY_FILE, load_policy
from shapegym.evaluation.imitation import TRACKER
from shapegym.files import as_argument
from shapegym.motions.clips import resolve_clips
from shapegym.playback.take import simulated
from shapegym.training.tracker.recipe import TrackerRecipe

_OUT = Path("runs/tracker")


@dataclass(frozen=True)
class Train:
    """Train a tracker: one network that follows any clip on any body."""

    recipe: tyro.conf.OmitArgPrefixes[TrackerRecipe]
    out: Path = _OUT
    """The run's folder, which evaluate and play take as a policy."""
    resume: bool = False
    """Continue the run in that folder, with its settings unless others are given."""
    minutes: float = float("inf")
    """Stop after this long, even if samples are left."""
    checkpoint_seconds: float = 120.0
    threads: int | None = None
    """Every core by default."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the networks learn. With cuda, every core goes on simulating meanwhile."""


@dataclass(frozen=True)
class Finetune:
    """Teach the tracker clips that it loses, while holding it to what it does on others."""

    motions: tyro.conf.Positional[tuple[str, ...]]
    """Files or folders."""
    shapes: tuple[str, ...] = ("base",)
    """The bodies that must follow them: LEGS,ARMS pairs, splits such as corners, and avatars' files."""
    out: Path = Path("runs/finetuned")
    """The new tracker's folder, which evaluate and play take as a policy."""
    start: Path | None = None
    """The folder of a tracker to begin from, instead of the shipped one."""
    keep: tuple[str, ...] = ()
    """Clips on which it must stay as it is: files, folders or splits of the library. By default, the samples."""
    minutes: float = 5.0
    """It stops sooner once it has mastered the clips."""
    threads: int | None = None
    """Every core by default."""
    seed: int = 0


def _train(args: Sequence[str], prog: str) -> None:
    from avatar.support.checkpoints import read_record
    from shapegym.training.folder import WEIGHTS_FILE, claimed, latest_state
    from shapegym.training.run import select_device
    from shapegym.training.tracker.run import TrackerRun

    known = run_parser(prog).parse_known_args(args)[0]
    state = latest_state(known.out or _OUT)
    recipe = TrackerRecipe.of_record(read_record(state), state) if known.resume else TrackerRecipe()
    options = tyro.cli(Train, args=args, prog=prog, default=Train(recipe))
    device = None if options.device == "cpu" else select_device(options.device)
    with claimed(options.out, options.resume, WEIGHTS_FILE, POLICY_FILE):
        run = TrackerRun(options.recipe, options.threads, device)
        if options.resume:
            run.resume(state)
        run.train(options.out, options.minutes, options.checkpoint_seconds)
    print(f"Saved {options.out}. Next: shapegym evaluate {shlex.quote(as_argument(options.out))} --motions validation")


def _finetune(args: Sequence[str], prog: str) -> None:
    began = time.monotonic()
    from shapegym.training.folder import WEIGHTS_FILE, claimed
    from shapegym.training.tracker.finetune import finetune

    options = tyro.cli(Finetune, args=args, prog=prog)
    clips, shapes = resolve_clips(options.motions), parse_shapes(options.shapes)
    with claimed(options.out, False, WEIGHTS_FILE, POLICY_FILE):
        finetune(
            (options.start or TRACKER.parent) / WEIGHTS_FILE,
            options.motions,
            options.shapes,
            options.out,
            keep=options.keep or None,
            minutes=options.minutes,
            threads=options.threads,
            seed=options.seed,
        )
    before, after = load_policy(options.start or TRACKER), load_policy(options.out / POLICY_FILE)
    for clip in clips:
        for old, new in zip(simulated(clip, shapes, before), simulated(clip, shapes, after), strict=True):
            print(f"{clip.name} on {new.shape}: {old.outcome} before, {new.outcome} now")
    watch = shlex.join(
        ["shapegym", "play", as_argument(options.out), "--motions", *options.motions, "--shapes", *options.shapes]
    )
    print(f"Saved {options.out} after {time.monotonic() - began:.0f} s. Next: {watch}")


def main(args: list[str], prog: str) -> None:
    commands = {"train": _train, "finetune": _finetune}
    if not args or args[0] not in commands:
        print(f"usage: {prog} train|finetune [--help]\nTo simulate a clip: shapegym play FILE --physics")
        raise SystemExit(0 if args[:1] in (["-h"], ["--help"]) else 2)
    require_extra("train", "torch", "stable_baselines3", "onnx", "safetensors", "filelock")
    commands[args[0]](args[1:], f"{prog} {args[0]}")
