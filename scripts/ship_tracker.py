"""Benchmark a tracker's run, and put its policy, its weights and its model card in exported/policies/track."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

import shapegym
from avatar.support.files import atomic_path, write_text
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.evaluation.heat_map import draw_heat_map
from shapegym.evaluation.imitation import TRACKER
from shapegym.evaluation.rollout import finish_episodes, start_episodes
from shapegym.motions.clips import resolve_clips
from shapegym.tasks.track import Piece
from shapegym.training.folder import WEIGHTS_FILE

SHOVE, SHOVE_STEP, REJOINED = 3.0, 2 * CONTROL_HZ, 0.1  # m/s; when; the link error, as a share of stature


@dataclass(frozen=True)
class Ship:
    run: tyro.conf.Positional[Path]
    commands: tuple[str, ...]
    """Those that made the run, in order."""
    hardware: str
    note: str = ""


def rejoining(policy: shapegym.Policy, split: str = "test") -> str:
    """Knock bodies over during the split's long clips, and see whether they get back onto them."""
    clips = [clip for clip in resolve_clips(split) if clip.seconds >= 15 and clip.kind != "floor"]
    cases = [(shape, clip) for shape in (shapegym.BodyShape(), *shapegym.SPLITS["corners"]) for clip in clips]
    numbered, pieces = [(shape, 0) for shape, _ in cases], [Piece(clip) for _, clip in cases]
    batch = start_episodes(policy, policy.env_id, numbered, 0, dealt=pieces, ends_when_lost=False)
    memory, bearings = batch.sim.memory, np.random.default_rng(0).uniform(-np.pi, np.pi, batch.count)
    fell, rejoined = np.zeros((2, batch.count), dtype=int)  # the step at which each first happened

    def watch(rows: object) -> None:
        if batch.clock.max() == SHOVE_STEP:
            speed = SHOVE * np.sqrt(batch.sim.all_sizes.legs)
            batch.sim.qvel[:, :2] += (speed * [np.cos(bearings), np.sin(bearings)]).T
        down = memory["rising"] > 0
        fell[:] += batch.clock * (down & (fell == 0))
        close = memory["link_error"] < REJOINED * memory["stature"]
        rejoined[:] += batch.clock * ((fell > 0) & (rejoined == 0) & close & ~down)

    finish_episodes(policy, batch, watch)
    seconds = np.median((rejoined - fell)[rejoined > 0]) / CONTROL_HZ
    return (
        f"The base and corner bodies were given {SHOVE:g} m/s x √legs, 2 s into each of the {len(clips)} upright clips"
        f" that last 15 s or more.\nOf the {np.count_nonzero(fell)} that fell, {np.count_nonzero(rejoined)} got up and"
        f" came back within {REJOINED:g} of their stature of the reference before the clip ended,\nafter a median of"
        f" {seconds:.1f} s."
    )


def _row(label: str, report: shapegym.Report) -> str:
    (low, high), (shape, worst) = report.interval, report.worst()
    errors = " | ".join(f"{1000 * report.mean(name):.0f}" for name in ("world_error", "pelvis_error"))
    quality = f"{errors} | {report.mean('jerk_over_reference'):.2f} | {report.mean('skating'):.2f}"
    worst_body = f"{worst:.2f} ({shape})" * (len(report.shapes) > 1)
    return f"| {label} | {report.success:.3f} ({low:.3f} to {high:.3f}) | {worst_body} | {quality} |"


def _draw(report: shapegym.Report, curve: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    learning = figure.add_subplot(1, 2, 1)
    learning.plot([point["samples"] / 1e6 for point in curve], [point["losses_a_minute"] for point in curve])
    learning.set(xlabel="million samples", title="clips lost a minute while training, with noise", ylim=(0, 20))
    draw_heat_map(figure.add_subplot(1, 2, 2), report.shapes, report.values("success"))
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=80)


def main(ship: Ship) -> None:
    policy = shapegym.load_policy(ship.run)
    training = policy.contract["training"]
    groups = {"the base body": "base", "the 35 bodies": "all", "50 avatars that training never saw": "avatars"}
    reports = {label: shapegym.evaluate(policy, motions="test", shapes=shapes) for label, shapes in groups.items()}
    base, grid, _ = reports.values()
    between = shapegym.SPLITS["between"][::3]
    reports["8 shapes between the grid's points"] = shapegym.evaluate(policy, motions="test", shapes=between)
    slower = shapegym.evaluate(policy, motions="test", shapes="base", integrator="implicitfast")
    reports["the base body, `implicitfast` at 240 Hz"] = slower
    kinds = grid.by_kind
    card = f"""# track

A policy for `{policy.env_id}` that follows a clip on any body, and gets up and rejoins it after a fall. It observes the
body's shape and gives PD targets at 30 Hz. `{WEIGHTS_FILE}` is for fine-tuning and for resuming the run. Apache-2.0.
[docs/tracking.md](../../../docs/tracking.md) explains its use and defines the measures.

## Training

```sh
{chr(10).join(ship.commands)}
```

Seed {training["recipe"]["seed"]}; {training["samples"] / 1e6:.0f} million samples; {training["seconds"] / 60:.0f} minutes on {ship.hardware}. {ship.note}

It trained on the 35 bodies and {training["recipe"]["avatars"]} avatars, and on the library's `train` split without its `validation` clips. Its first samples
imitate the tracker of [`universal`](../../skills/universal/README.md), and its getting up imitates
[`getup/universal`](../getup/universal.md). [docs/credits.md](../../../docs/credits.md) credits the motion capture.

![The learning curve, and success on each body]({TRACKER.stem}.png)

## Results

From `scripts/ship_tracker.py`: all {grid.episodes} pieces of the `test` split, with deterministic actions and no outside force.
The last four columns are means over the pieces that were followed.

| bodies | success (95% interval) | worst body | world error, mm | pelvis error, mm | jerk over the reference's | skating, m/s |
|---|---|---|---|---|---|---|
{chr(10).join(_row(label, report) for label, report in reports.items())}

| kind of clip | {" | ".join(kinds)} |
|---|{"---|" * len(kinds)}
| pieces | {" | ".join(str(row["pieces"]) for row in kinds.values())} |
| success on the base body | {" | ".join(f"{row['success']:.2f}" for row in base.by_kind.values())} |
| success on the 35 | {" | ".join(f"{row['success']:.2f}" for row in kinds.values())} |

{rejoining(policy)}
"""  # noqa: E501
    for source, target in ((policy.path, TRACKER), (ship.run / WEIGHTS_FILE, TRACKER.with_name(WEIGHTS_FILE))):
        with atomic_path(target) as scratch:
            shutil.copyfile(source, scratch)
    _draw(grid, training["curve"], TRACKER.with_suffix(".png"))
    write_text(TRACKER.with_suffix(".md"), card)
    print(grid, card, sep="\n")


if __name__ == "__main__":
    main(tyro.cli(Ship, description=__doc__))
