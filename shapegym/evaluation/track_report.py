"""The report of an evaluation on Track, where an episode is a piece of a clip."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapegym.evaluation.measures import MEASURES
from shapegym.evaluation.quality import mean_of_measured
from shapegym.evaluation.report import Report, aligned, cell
from shapegym.tasks.track import Piece


@dataclass(frozen=True, eq=False, repr=False)
class TrackReport(Report):
    """In the row of a piece that was `lost`, `seconds` says when. Errors are in metres."""

    pieces: tuple[Piece, ...]
    trained_pieces: int | None  # how many are of files that the policy trained on; None if it does not say

    @cached_property
    def by_kind(self) -> dict[str, dict[str, Any]]:
        """For each kind of clip, its number of `pieces` and each measure's mean over them on all bodies."""
        kinds, table = np.array([piece.clip.kind for piece in self.pieces]), {}
        for kind in np.unique(kinds).tolist():
            means = {name: float(mean_of_measured(self.columns[name][:, kinds == kind])) for name in self.by_body}
            table[kind] = {"pieces": int((kinds == kind).sum()), **means}
        return table

    def _episode_identity(self, episode: int) -> dict[str, Any]:
        return {"episode": episode, "piece": self.pieces[episode].name, "kind": self.pieces[episode].clip.kind}

    def _tables(self) -> list[str]:
        rows = self.by_kind.values()
        table = [["kind of clip", *self.by_kind], ["pieces", *(str(row["pieces"]) for row in rows)]]
        table += [
            [MEASURES[key].title, *(cell(row[key], MEASURES[key].digits) for row in rows)] for key in self.by_body
        ]
        return [*super()._tables(), *aligned(table), ""]

    def summary(self) -> str:
        if self.trained_pieces is None:
            return super().summary()
        return f"{super().summary()}\nIt trained on the files of {self.trained_pieces} of these {self.episodes} pieces."

    def to_dict(self) -> dict[str, Any]:
        kinds = {
            kind: {name: None if np.isnan(value) else value for name, value in row.items()}
            for kind, row in self.by_kind.items()
        }
        return super().to_dict() | {"kinds": kinds, "trained_pieces": self.trained_pieces}
