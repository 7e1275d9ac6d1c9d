"""`shapegym evaluate`"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro

from avatar.support.files import check_output
from shapegym.body.avatars import read_avatar
from shapegym.body.selection import parse_shapes
from shapegym.body.shape import BODY_SHAPES
from shapegym.cli.arguments import DynamicsOptions, body_files
from shapegym.envs.policy import load_policy
from shapegym.evaluation.benchmark import evaluate
from shapegym.evaluation.report import SUFFIXES
from shapegym.sim.simulators import Simulator


@dataclass(frozen=True)
class Evaluate:
    """Measure a policy's success and motion quality on each body, and print a table."""

    policy: tyro.conf.Positional[str]
    """A shipped policy such as reach or reach/direct, an ONNX file, or a run folder."""
    task: str | None = None
    """The policy's own by default. Name a task of yours as my_module:MyTask-v0."""
    shapes: tuple[str, ...] = ()
    """Bodies such as 1.5,0.75 (LEGS,ARMS) or 1,1,girth=1.3, and splits: all (the default), base, corners, between,
    far, builds, lopsided, avatars, or interpolation- or extrapolation-train or -test."""
    avatar: tuple[Path, ...] = ()
    """People's bodies: files of `avatar fit`, folders of `avatar finetune`, or .npy files of shape numbers."""
    episodes: int | None = None
    """Episodes on each body: 100 by default."""
    motions: tuple[str, ...] = ()
    """For a tracker: files, folders, samples (the default) or splits of the library. The benchmark is test."""
    seed: int = 0
    integrator: Literal["discrete", "implicitfast"] | None = None
    """The one it trained under by default. The other (60 Hz, or 240 Hz) checks that it does not rely on that."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the physics runs."""
    simulator: Simulator | None = None
    """mujoco on the CPU and jax on a GPU by default. jax and warp are MJX's implementations."""
    threads: int | None = None
    """Physics threads; every core by default."""
    output: tuple[Path, ...] = ()
    """Files to write: everything (.json), a row an episode (.csv), heat maps (.png, .pdf, .svg)."""
    dynamics: tyro.conf.OmitArgPrefixes[DynamicsOptions] = field(default_factory=DynamicsOptions)


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Evaluate, args=args, prog=prog)
    policy = load_policy(command.policy)
    for path in command.output:
        check_output(
            path, SUFFIXES, [policy.path, *map(Path, command.motions), *body_files([*command.avatar, *command.shapes])]
        )
    people = tuple(map(read_avatar, command.avatar))
    report = evaluate(
        policy,
        command.task,
        shapes=people + (parse_shapes(command.shapes) if command.shapes else ()) or BODY_SHAPES,
        episodes=command.episodes,
        seed=command.seed,
        progress=True,
        integrator=command.integrator or policy.integrator,
        dynamics=command.dynamics.chosen(),
        device=command.device,
        simulator=command.simulator,
        threads=command.threads,
        **({"motions": command.motions} if command.motions else {}),
    )
    print(report)
    for path in command.output:
        report.save(path)
        print(f"Wrote {path}")
