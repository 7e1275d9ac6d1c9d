"""Benchmark a trained run, and put its policy and model card in exported/policies."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import tyro
from matplotlib.figure import Figure

import shapegym
from avatar.support.files import atomic_path, write_text
from shapegym.envs.policy import SHIPPED
from shapegym.evaluation.heat_map import draw_heat_map
from shapegym.evaluation.measures import MEASURES
from shapegym.evaluation.terrain_report import TerrainReport
from shapegym.policies.residual import residual_of

_DOCS = "../../../docs"
_COMPARED = f"[Skills]({_DOCS}/skills.md#results) compares it with the policies over the other embeddings."
_TRANSFERS = {
    "shapes between the grid's points": {"shapes": "between", "episodes": 25},
    "avatars that training never saw": {"shapes": "avatars", "episodes": 20},
    "the grid, `implicitfast` at 240 Hz": {"episodes": 10, "integrator": "implicitfast"},
}


@dataclass(frozen=True)
class Ship:
    run: tyro.conf.Positional[Path]
    name: tyro.conf.Positional[str]
    """Such as reach/direct."""
    commands: tuple[str, ...]
    """Those that made the run, in order."""
    hardware: str
    note: str = ""
    benchmark: bool = True
    """Off for the paper's embeddings, which `shapegym skills figures` measures."""


def _row(label: str, report: shapegym.Report) -> str:
    (low, high), (shape, worst) = report.interval, report.worst()
    size = f"{len(report.shapes)} x {report.episodes}"
    return f"| {label} | {size} | {report.success:.3f} ({low:.3f} to {high:.3f}) | {worst:.2f} ({shape}) |"


def _quality_row(measure: str, report: shapegym.Report) -> str:
    title, digits, higher_is_better, limit = MEASURES[measure]
    (shape, worst), bound = report.worst(measure), "at least" if higher_is_better else "at most"
    within = f"{bound} {limit:g}: {report.natural(measure).sum()} of {len(report.shapes)}" if limit else ""
    return f"| {title} | {report.mean(measure):.{digits}f} | {worst:.{digits}f} ({shape}) | {within} |"


def _draw(report: shapegym.Report | None, curve: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(9 if report else 4.5, 3.2), layout="constrained")
    learning = figure.add_subplot(1, 2 if report else 1, 1)
    for key, label in (("success", "mean"), ("worst_body", "worst body")):
        learning.plot([point["samples"] / 1e6 for point in curve], [point[key] for point in curve], label=label)
    learning.set(xlabel="million decisions", title="success while training, with noise", ylim=(0, 1.02))
    learning.legend(loc="lower right")
    if report:
        draw_heat_map(figure.add_subplot(1, 2, 2), report.shapes, report.values("success"))
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=80)


def _by_ground(report: TerrainReport) -> list[str]:
    rows = [
        f"| {kind} | {row['episodes']} | {row['success']:.3f} | {row['worst_body']:.2f} |"
        for kind, row in report.by_kind.items()
    ]
    return ["", "| ground | episodes | success | worst body |", "|---|---|---|---|", *rows]


def _results(policy: shapegym.Policy, report: shapegym.Report) -> list[str]:
    return [
        "From `scripts/ship_policy.py`: deterministic actions, no training aids, and seeds that training cannot draw.",
        f"[Evaluation]({_DOCS}/evaluation.md) defines the bodies and the measures.",
        "",
        "| bodies | episodes | success (95% interval) | worst body |",
        "|---|---|---|---|",
        _row("the grid", report),
        *(_row(label, shapegym.evaluate(policy, **options)) for label, options in _TRANSFERS.items()),
        "",
        "| motion quality on the grid | mean | worst body | bodies that move naturally |",
        "|---|---|---|---|",
        *(_quality_row(measure, report) for measure in report.by_body if measure != "success"),
        *(_by_ground(report) if isinstance(report, TerrainReport) else ()),
    ]


def main(ship: Ship) -> None:
    policy, target = shapegym.load_policy(ship.run), SHIPPED / f"{ship.name}.onnx"
    training = policy.contract["training"]
    report = shapegym.evaluate(policy) if ship.benchmark else None
    with atomic_path(target) as scratch:
        shutil.copyfile(policy.path, scratch)
    _draw(report, training["curve"], target.with_suffix(".png"))
    acts = f"a latent of the `{policy.skills.name}` skills at 6 Hz" if policy.skills else "PD targets at 30 Hz"
    if residual := residual_of(policy.skills):
        acts += f", with corrections of up to {residual:g} rad to the decoder's targets"
    sees = "observes" if policy.contract["conditioning"] else "is not told"
    trained = policy.contract["trained_shapes"]
    people = sum(isinstance(shape, str) for shape in trained)
    bodies = f"{len(trained) - people} scaled bodies" + f" and {people} avatars" * (people > 0)
    bodies = "the base body" if trained == [[1, 1]] else bodies
    lines = [
        f"# {ship.name}",
        "",
        f"A policy for `{policy.env_id}`. It {sees} the body's shape and gives {acts}.",
        "",
        f'Load it with `shapegym.load_policy("{ship.name}")`. It is one ONNX file, under Apache-2.0, whose',
        f"[metadata]({_DOCS}/export.md#the-policy-file) holds its training settings and a reference input and output.",
        "",
        "## Results",
        "",
        *(_results(policy, report) if report else [_COMPARED]),
        "",
        "## How to remake it",
        "",
        "```sh",
        *ship.commands,
        "```",
        "",
        f"Seed {training['recipe']['seed']}; {training['samples'] / 1e6:.1f} million decisions on {bodies};"
        f" {training['seconds'] / 60:.0f} minutes on {ship.hardware}. {ship.note}".strip(),
        "",
        f"![The learning curve]({target.stem}.png)",
    ]
    write_text(target.with_suffix(".md"), "\n".join(lines) + "\n")
    print(report or "", f"Wrote {target.with_suffix('.md')}", sep="\n")


if __name__ == "__main__":
    main(tyro.cli(Ship, description=__doc__))
