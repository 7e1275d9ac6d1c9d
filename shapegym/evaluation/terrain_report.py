"""The report of an evaluation on Terrain, where each episode has one kind of ground."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapegym.evaluation.quality import mean_of_measured
from shapegym.evaluation.report import Report, kind_table, plain_table
from shapegym.tasks.terrain import GROUNDS


@dataclass(frozen=True, eq=False, repr=False)
class TerrainReport(Report):
    """Its column "ground" holds indices into `GROUNDS`, and its rows their names."""

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [row | {"ground": GROUNDS[row["ground"]]} for row in super().rows]

    @cached_property
    def by_kind(self) -> dict[str, dict[str, Any]]:
        """For each kind of ground, its number of `episodes`, each measure's mean, and the `worst_body`'s success."""
        table = {}
        for index in np.unique(self.columns["ground"]).tolist():
            own = self.columns["ground"] == index
            by_body = self.means_by_body(own)
            means = {name: float(mean_of_measured(values)) for name, values in by_body.items()}
            means["success"] = float(self.columns["success"][own].mean())
            worst = float(np.nanmin(by_body["success"]))
            table[GROUNDS[index]] = {"episodes": int(own.sum()), **means, "worst_body": worst}
        return table

    def _tables(self) -> list[str]:
        return [*super()._tables(), *kind_table("kind of ground", self.by_kind), ""]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"kinds": plain_table(self.by_kind)}
