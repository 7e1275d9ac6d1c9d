"""The benchmark of generalisation: one policy on bodies, and under dynamics, that no shipped network trained on."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from shapegym.evaluation.benchmark import evaluate
from shapegym.evaluation.report import Report, aligned
from shapegym.evaluation.rollout import PolicyLike, resolve_policy

#: Each test's keywords for `evaluate`. The grid is there to compare the rest with.
TESTS: Mapping[str, Mapping[str, Any]] = MappingProxyType(
    {
        "grid": {"shapes": "all"},
        **{split: {"shapes": split} for split in ("far", "builds", "lopsided")},
        "perturbed": {"shapes": "all", "dynamics": "perturbed"},
    }
)


def generalization(policy: PolicyLike, env_id: str | None = None, **options: Any) -> dict[str, Report]:
    """A report for each of `TESTS`. The arguments are those of `evaluate`, but for `shapes` and `dynamics`."""
    actor, env_id = resolve_policy(policy, env_id)
    return {name: evaluate(actor, env_id, **test, **options) for name, test in TESTS.items()}


def generalization_table(reports: Mapping[str, Report]) -> str:
    """A line for each test."""
    rows = [("test", "episodes", "success", "95% interval", "worst body", "", "bodies trained on")]
    for name, report in reports.items():
        (low, high), (shape, worst), trained = report.interval, report.worst(), report.trained_shapes
        size, seen = f"{len(report.shapes)} x {report.episodes}", "unknown" if trained is None else str(len(trained))
        rows.append(
            (name, size, f"{report.success:.3f}", f"{low:.3f} to {high:.3f}", f"{worst:.2f}", f"({shape})", seen)
        )
    return "\n".join(aligned(list(zip(*rows, strict=True))))
