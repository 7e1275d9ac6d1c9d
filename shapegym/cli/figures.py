"""`shapegym skills figures`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from avatar.support.files import OutputGuard, atomic_path, check_writable
from shapegym.evaluation.benchmark import evaluate


@dataclass(frozen=True)
class Figures:
    """Benchmark the shipped policies over all four embeddings, and redraw the paper's Figures 2 and 4."""

    out: Path = Path("figures")
    """The folder for success.png and reaching.png."""
    episodes: int = 100
    """Episodes of each task on each body."""
    seed: int = 0


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Figures, args=args, prog=prog)
    from shapegym.playback.figures import METHODS, TASKS, reaching_postures, success_by_body, success_maps

    maps, postures = command.out / "success.png", command.out / "reaching.png"
    check_writable(maps)
    maps_guard, postures_guard = (OutputGuard(path, prog) for path in (maps, postures))
    print(f"| embedding | {' | '.join(TASKS)} | mean | worst body |\n" + "|---" * (len(TASKS) + 3) + "|")
    reports = {}
    for method in METHODS:
        reports[method] = own = [
            evaluate(f"{task}/{method}", episodes=command.episodes, seed=command.seed, progress=True) for task in TASKS
        ]
        by_body = success_by_body(own)
        figures = (*(report.success for report in own), by_body.mean(), by_body.min())
        print(f"| {method} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)
    with maps_guard, atomic_path(maps) as scratch:
        success_maps(reports).savefig(scratch, dpi=90)
    with postures_guard, atomic_path(postures) as scratch:
        reaching_postures(command.seed).save(scratch)
    print(f"Wrote {maps} and {postures}")
