"""`shapegym benchmark`"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from avatar.support.files import check_output, write_text
from shapegym.envs.policy import load_policy
from shapegym.evaluation.generalization import generalization, generalization_table


@dataclass(frozen=True)
class Benchmark:
    """Score a policy on the grid, on the splits far, builds and lopsided, and under the perturbed dynamics."""

    policy: tyro.conf.Positional[str]
    """A shipped policy such as reach or reach/direct, an ONNX file, or a run folder."""
    task: str | None = None
    """The policy's own by default. Name a task of yours as my_module:MyTask-v0."""
    episodes: int | None = None
    """Episodes on each body: 100 by default."""
    motions: tuple[str, ...] = ()
    """For a tracker: files, folders, samples (the default) or splits of the library. The benchmark is test."""
    seed: int = 0
    threads: int | None = None
    """Physics threads; every core by default."""
    output: Path | None = None
    """A .json file for each test's whole report."""


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Benchmark, args=args, prog=prog)
    policy = load_policy(command.policy)
    if command.output:
        check_output(command.output, (".json",), [policy.path, *map(Path, command.motions)])
    options = {"episodes": command.episodes, "seed": command.seed, "threads": command.threads, "progress": True}
    reports = generalization(
        policy, command.task, **options, **({"motions": command.motions} if command.motions else {})
    )
    print(generalization_table(reports))
    if command.output:
        write_text(command.output, json.dumps({name: report.to_dict() for name, report in reports.items()}) + "\n")
        print(f"Wrote {command.output}")
