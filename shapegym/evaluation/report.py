"""The results of an evaluation: a row an episode, and their summaries."""

import csv
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np

from avatar.support.files import atomic_path, check_output
from shapegym.body.shape import LIMITS, BodyShape
from shapegym.evaluation.captured import captured_jerk
from shapegym.evaluation.measures import MEASURES, Measure
from shapegym.evaluation.quality import mean_of_measured
from shapegym.sim.dynamics import Dynamics

FORMAT_VERSION = 1
SUFFIXES = (".json", ".csv", ".png", ".pdf", ".svg")
_Z = 1.959964  # 95%


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate."""
    centre = successes + _Z**2 / 2
    radius = _Z * sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return max(0.0, (centre - radius) / (trials + _Z**2)), min(1.0, (centre + radius) / (trials + _Z**2))


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` measured, for each body and episode. Print it for a table. It is also a sequence of `rows`."""

    env_id: str
    seed: int
    integrator: str
    shapes: tuple[BodyShape, ...]
    columns: dict[str, np.ndarray]  #: (shapes, episodes) each; NaN where an episode had nothing to measure
    #: Those of `shapes` that the policy or its skill decoder trained on; None if the policy does not say.
    trained_shapes: tuple[BodyShape, ...] | None
    decoder_shapes: tuple[BodyShape, ...] = field(default=(), kw_only=True)  #: Known to the decoder alone.
    dynamics: Dynamics = field(default_factory=Dynamics, kw_only=True)

    @property
    def episodes(self) -> int:
        """Episodes a body."""
        return self.columns["success"].shape[1]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """A dictionary an episode, with None for what could not be measured. `pandas.DataFrame` takes the list."""
        values = {name: _plain(column) for name, column in self.columns.items()}
        return [
            self._identity(shape)
            | self._episode_identity(episode)
            | {name: column[body][episode] for name, column in values.items()}
            for body, shape in enumerate(self.shapes)
            for episode in range(self.episodes)
        ]

    def _episode_identity(self, episode: int) -> dict[str, Any]:
        return {"episode": episode}

    @cached_property
    def _has_avatars(self) -> bool:
        return any(shape.name for shape in self.shapes)

    @cached_property
    def _shape_fields(self) -> list[str]:
        return [name for name in LIMITS if any(name in shape.keywords for shape in self.shapes)]

    def _identity(self, shape: BodyShape) -> dict[str, Any]:
        scales = {name: getattr(shape, name) for name in self._shape_fields}
        return scales | ({"avatar": shape.name or None} if self._has_avatars else {})

    def __len__(self) -> int:
        return self.columns["success"].size

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.rows[index]

    @cached_property
    def by_body(self) -> dict[str, np.ndarray]:
        """Each of `MEASURES` that the task has, as the mean over each body's episodes: (shapes,)."""
        return self.means_by_body(True)

    def means_by_body(self, among: np.ndarray | bool) -> dict[str, np.ndarray]:
        """As `by_body`, over the episodes for which `among` (shapes, episodes) is true."""
        means = {name: mean_of_measured(np.where(among, each, np.nan), axis=1) for name, each in self.columns.items()}
        for gait, ratio in (("walking", "jerk_ratio"), ("running", "running_jerk_ratio")):
            if f"{gait}_jerk" in means:
                means[ratio] = means[f"{gait}_jerk"] / [captured_jerk(shape, gait) for shape in self.shapes]
        return {name: means[name] for name in MEASURES if name in means}

    @property
    def success(self) -> float:
        """The share of all episodes that succeeded."""
        return float(self.columns["success"].mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `success`."""
        return wilson_interval(int(self.columns["success"].sum()), len(self))

    def mean(self, measure: str = "success") -> float:
        """A measure's mean over bodies."""
        return float(mean_of_measured(self.values(measure)))

    def worst(self, measure: str = "success") -> tuple[BodyShape, float]:
        """The body that is worst by a measure, and its value."""
        values = self.values(measure)
        badness = -values if MEASURES[measure].higher_is_better else values
        body = int(np.nan_to_num(badness, nan=-np.inf).argmax())
        return self.shapes[body], float(values[body])

    def values(self, measure: str) -> np.ndarray:
        """(shapes,) a measure's mean on each body."""
        if measure not in self.by_body:
            raise ValueError(f"{self.env_id} has no measure {measure!r}; choose from {', '.join(self.by_body)}")
        return self.by_body[measure]

    def natural(self, measure: str) -> np.ndarray:
        """(shapes,) whether each body is within the measure's limit for natural motion; False if unmeasured."""
        values, (_, _, higher_is_better, limit) = self.values(measure), MEASURES[measure]
        if limit is None:
            raise ValueError(f"{measure} has no limit")
        return values >= limit if higher_is_better else values <= limit

    def summary(self) -> str:
        """The headline figures, in a few lines."""
        (low, high), (shape, value) = self.interval, self.worst()
        counts = [f"{self.columns[name].sum()} {name}" for name in ("fell", "lost", "diverged") if name in self.columns]
        lines = [
            f"{self.env_id}: {len(self.shapes)} x {self.episodes} episodes, seed {self.seed}, {self.integrator}",
            f"success {self.success:.3f} (95% interval {low:.3f} to {high:.3f}); worst body {value:.3f} ({shape});"
            f" {', '.join(counts)}",
        ]
        if self.dynamics.changes():
            lines[0] += f", {self.dynamics}"
        return "\n".join([*lines, self._provenance()])

    def _provenance(self) -> str:
        bodies, decoded = f"of these {len(self.shapes)} bodies", len(self.decoder_shapes)
        if self.trained_shapes is None:
            known = f" Its skill decoder trained on {decoded} {bodies}." if decoded else ""
            return f"The policy does not say which bodies it trained on.{known}"
        trained = f"trained on {len(self.trained_shapes)} {bodies}"
        if decoded:
            return f"The policy or its skill decoder {trained}; the decoder alone saw {decoded} of them."
        return f"The policy {trained}."

    def __repr__(self) -> str:
        return self.summary()

    def __str__(self) -> str:
        """A line a body, then the summary. Jerk is in m/s^3 and skating in m/s."""
        return "\n".join([*self._tables(), self.summary()])

    def _tables(self) -> list[str]:
        trained = set(self.trained_shapes or self.decoder_shapes)
        labels = [f"{shape}{' *' * (shape in trained)}" for shape in self.shapes]
        table = [["body (* trained on)" if trained else "body", *labels, "mean", "worst", "natural", "bodies within"]]
        for name, values in self.by_body.items():
            title, digits, higher_is_better, limit = MEASURES[name]
            numbers = (*values, self.mean(name), self.worst(name)[1])
            cells = [cell(number, digits) for number in numbers]
            bound = f"{'>=' if higher_is_better else '<='} {limit:g}" if limit else ""
            measured = np.count_nonzero(~np.isnan(values))
            within = "" if not limit else f"{self.natural(name).sum()}/{measured}" if measured else "not measured"
            table.append([title, *cells, bound, within])
        lines = aligned(table)
        return [*lines[:-4], "", *lines[-4:], ""]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON types."""
        values = {name: _plain(column) for name, column in self.by_body.items()}
        worst = {name: self.worst(name) for name in values}
        trained = self.trained_shapes
        return {
            "format_version": FORMAT_VERSION,
            "env_id": self.env_id,
            "seed": self.seed,
            "integrator": self.integrator,
            "dynamics": {name: np.array(value).tolist() for name, value in self.dynamics.changes().items()},
            "episodes_per_body": self.episodes,
            "success": self.success,
            "interval": list(self.interval),
            "mean": {name: _plain(self.mean(name)) for name in values},
            "worst": {name: self._identity(s) | {"value": _plain(v)} for name, (s, v) in worst.items()},
            "bodies": [
                self._identity(shape)
                | {"trained_on": shape in self.decoder_shapes or (None if trained is None else shape in trained)}
                | {name: column[body] for name, column in values.items()}
                for body, shape in enumerate(self.shapes)
            ],
            "episodes": self.rows,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything (.json), the rows (.csv), or heat maps (.png, .pdf or .svg)."""
        check_output(Path(path), SUFFIXES)
        suffix = Path(path).suffix.lower()
        with atomic_path(path) as scratch:
            if suffix == ".json":
                scratch.write_text(json.dumps(self.to_dict(), allow_nan=False) + "\n", encoding="utf-8")
            elif suffix == ".csv":
                with scratch.open("w", newline="", encoding="utf-8") as file:
                    writer = csv.DictWriter(file, list(self.rows[0]))
                    writer.writeheader()
                    writer.writerows(self.rows)
            else:
                from shapegym.evaluation.heat_map import heat_maps

                columns = {measure: self.values(measure) for measure in self.by_body}
                heat_maps(self.summary(), self.shapes, columns).savefig(scratch, dpi=120)


def cell(number: float, digits: int) -> str:
    return "-" if np.isnan(number) else f"{number:.{digits}f}"


def aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table whose first column holds labels."""
    widths = [max(map(len, column)) for column in columns]
    return [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for label, *cells in zip(*columns, strict=True)
    ]


def kind_table(title: str, kinds: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The lines of a table with a row for each kind, whose entries are measures, counts and success rates."""
    columns = [[title, *kinds]]
    for name, first in next(iter(kinds.values())).items():
        measure = MEASURES.get(name) or Measure(name.replace("_", " "), 0 if isinstance(first, int) else 3)
        columns.append([measure.title, *(cell(row[name], measure.digits) for row in kinds.values())])
    return aligned(columns)


def plain_table(kinds: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The same table as JSON types."""
    return {kind: {name: _plain(value) for name, value in row.items()} for kind, row in kinds.items()}


def _plain(values: np.ndarray | float) -> Any:
    return np.where(np.isnan(values), np.array(None), values).tolist()
