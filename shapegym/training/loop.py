"""What every reinforcement-learning run does around its updates: a time limit, checkpoints and a learning curve."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from tqdm import tqdm

from avatar.support import distributed

#: The curve gains a point after this long, or after this share of a stage's samples if that comes first.
_POINT_SECONDS, _POINT_SHARE = 30, 1 / 60


class Trainer(Protocol):
    @property
    def samples(self) -> int:
        """How many it has learned from, in earlier sittings too."""

    def iterate(self) -> Mapping[str, float]:
        """Gather a rollout and learn from it. Returns the update's figures."""

    def tally(self) -> Mapping[str, float]:
        """Figures of the episodes since this was last asked."""


class RunLoop:
    """One sitting of a run, which lasts `minutes` from now. It keeps the `seconds` and the `curve` of `record`.

    Under torchrun, all processes stop after the same update, and only the first calls `save`.
    """

    def __init__(
        self, record: dict[str, Any], save: Callable[[], None], minutes: float, checkpoint_seconds: float
    ) -> None:
        self._record, self._save, self._checkpoint_seconds = record, save, checkpoint_seconds
        now = time.monotonic()
        self._origin, self._deadline = now - record["seconds"], now + 60 * minutes
        self.out_of_time = False  # asked after each update, so that however short the time, there is one

    def train(
        self, trainer: Trainer, total: int, *, stage: str | None = None, done: Callable[[], bool] = lambda: False
    ) -> None:
        """Update until there are `total` samples, the time is up, or `done` says so after an update. Then save."""
        saved = plotted = time.monotonic()
        plotted_samples, going = trainer.samples, trainer.samples < total
        quiet = distributed.rank() > 0
        with tqdm(
            desc=stage, total=total, initial=trainer.samples, unit_scale=True, mininterval=5, disable=quiet
        ) as bar:
            while going:
                figures, now = trainer.iterate(), time.monotonic()
                self._record["seconds"] = now - self._origin
                self.out_of_time = bool(distributed.total(now >= self._deadline))
                going = trainer.samples < total and not self.out_of_time and not done()
                due = now - plotted > _POINT_SECONDS or trainer.samples - plotted_samples >= _POINT_SHARE * total
                if (due or not going) and (figures := {**trainer.tally(), **figures}):
                    bar.set_postfix(self._plot(stage, trainer.samples, figures), refresh=False)
                    plotted, plotted_samples = now, trainer.samples
                bar.update(min(trainer.samples, total) - bar.n)
                if going and now - saved >= self._checkpoint_seconds:
                    self._checkpoint()
                    saved = time.monotonic()
        self._checkpoint()

    def _plot(self, stage: str | None, samples: int, figures: Mapping[str, float]) -> dict[str, float]:
        rounded = {name: float(f"{value:.4g}") for name, value in figures.items()}
        place = {"samples": samples, "seconds": round(self._record["seconds"])}
        self._record["curve"].append(({"stage": stage} if stage else {}) | place | rounded)
        return rounded

    def _checkpoint(self) -> None:
        if distributed.rank() == 0:
            self._save()
