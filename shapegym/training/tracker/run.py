"""A tracker's run in a folder."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from avatar.support.checkpoints import load_checkpoint, save_checkpoint
from avatar.support.cores import usable_cores
from shapegym.envs.contract import policy_contract, shapes_of_stages
from shapegym.envs.policy import POLICY_FILE
from shapegym.envs.registry import id_of
from shapegym.policies.skills import UNIVERSAL, Skills
from shapegym.tasks.track import Track
from shapegym.training.export import write_network
from shapegym.training.folder import CHECKPOINT_FILE, WEIGHTS_FILE
from shapegym.training.loop import RunLoop
from shapegym.training.tracker.clips import training_clips
from shapegym.training.tracker.collector import Collector, tallied
from shapegym.training.tracker.learner import Batch, Learner
from shapegym.training.tracker.networks import Riser, Tracker
from shapegym.training.tracker.recipe import TrackerRecipe
from shapegym.training.tracker.rising import teach_rising
from shapegym.training.tracker.syllabus import Syllabus
from shapegym.training.tracker.teacher import Teacher

_FEWEST_ENVS_A_THREAD = 128


class TrackerRun:
    """Each of `threads` simulates its own share of the environments, and computes the gradients from them."""

    def __init__(self, recipe: TrackerRecipe, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        torch.manual_seed(recipe.seed)
        torch.set_num_threads(1)
        self.recipe, self.shapes = recipe, recipe.bodies()
        self.threads = max(1, min(threads or usable_cores(), recipe.envs // _FEWEST_ENVS_A_THREAD))
        self.syllabus = Syllabus(training_clips(recipe.motions))
        self.learner, self.riser, self._teacher = Learner(recipe), Riser(), Teacher()
        self.rehearsal: Batch | None = None  # states on which the actor is held to its labels
        inherited = Skills(UNIVERSAL).contract["trained_shapes"]
        self.record: dict[str, Any] = {"samples": 0, "rising_samples": 0, "seconds": 0.0, "curve": []}
        self.record |= {"trained_shapes": inherited, "trained_clips": []}
        self._networks = {"learner": self.learner, "riser": self.riser}
        self._parts = self._networks | {f"optimizer{n}": each for n, each in enumerate(self.learner.optimizers)}

    def start_from(self, weights: Path) -> None:
        """Take another run's networks, and what they were trained on."""
        record = load_checkpoint(weights, self._networks)
        self.record |= {key: record[key] for key in ("rising_samples", "trained_shapes", "trained_clips")}
        self.learner.restart_from_average()

    def resume(self, path: Path) -> None:
        self.record = load_checkpoint(path, self._parts)
        if self.record["recipe"]["motions"] == list(self.recipe.motions):
            self.syllabus.restore(self.record["failure"])
        if not self.learner.optimizers[0].state:
            self.learner.warm_up()

    def train(
        self, folder: Path, minutes: float, checkpoint_seconds: float, done: Callable[[], bool] = lambda: False
    ) -> None:
        """Learn until the samples or the time are used up, or until `done`, which is asked after each update."""
        record = self.record
        loop = RunLoop(record, partial(self.save, folder), minutes, checkpoint_seconds)
        if record["rising_samples"] < self.recipe.rising_samples:
            teach_rising(self.riser, self.shapes, self.recipe.rising_samples, self.recipe.seed)
            record["rising_samples"] = self.recipe.rising_samples
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.threads) as pool:
            self.begin(pool)
            loop.train(self, self.recipe.samples, done=done)

    @property
    def samples(self) -> int:
        return self.record["samples"]

    def begin(self, pool: ThreadPoolExecutor) -> None:
        seed, count = (self.recipe.seed, self.record["samples"]), self.recipe.envs // self.threads
        self._random, self._pool = np.random.default_rng(seed), pool
        self.collectors = list(
            pool.map(lambda index: Collector(self.syllabus, self.shapes, count, (*seed, index)), range(self.threads))
        )

    def iterate(self) -> dict[str, float]:
        """Gather a rollout and learn from it."""
        learner, progress = self.learner, (self.record["samples"] + 1) / (self.recipe.distilled_samples + 1)
        learner.progress = min(self.record["samples"] / self.recipe.samples, 1.0)
        if progress < 1:
            if progress < 0.3 or not learner.actor.normalizer.count:
                learner.actor.normalizer.update(torch.cat([each.observation for each in self.collectors]))
            batches = list(self._pool.map(self._taught, self.collectors))
            figures = learner.imitate(batches, self._pool, self._random, progress)
        else:
            batches = list(self._pool.map(self._explored, self.collectors))
            figures = learner.improve(batches, self._pool, self._random, self.rehearsal)
        for collector in self.collectors:
            self.syllabus.record(collector.outcomes)
            collector.outcomes.clear()
        self.record["samples"] += sum(len(batch.value) for batch in batches)
        return figures

    def _explored(self, collector: Collector, watch: Callable[[], None] | None = None) -> Batch:
        actor, deviation = self.learner.actor, self.learner.deviation().detach()
        return self.learner.prepare(collector.collect(actor, deviation, self.recipe.horizon, watch))

    def _taught(self, collector: Collector) -> Batch:
        labels = []
        batch = self._explored(
            collector, lambda: labels.append(self._teacher.correction(collector, self.learner.actor))
        )
        return batch._replace(label=torch.cat(labels), imitation=torch.ones_like(batch.value))

    def tally(self) -> dict[str, float]:
        return tallied(self.collectors)

    def save(self, folder: Path) -> None:
        record = self.record
        record["trained_shapes"] = shapes_of_stages(record["trained_shapes"], [each.to_json() for each in self.shapes])
        record["trained_clips"] = sorted({*record["trained_clips"], *(clip.label for clip in self.syllabus.clips)})
        record |= {"recipe": asdict(self.recipe), "failure": self.syllabus.failure.round(2).tolist()}
        # The policy first: one that gives NaN is refused, and the checkpoint before it then stays.
        episodes = self.collectors[0].episodes
        contract = policy_contract(id_of(Track), episodes) | {
            key: record[key] for key in ("trained_shapes", "trained_clips")
        }
        contract["training"] = {key: record[key] for key in ("recipe", "samples", "seconds", "curve")}
        example = {"observation": self.collectors[0].observation[:4].numpy()}
        inputs = {"observation": example["observation"].shape[1]}
        write_network(
            Tracker(self.learner.average, self.riser), inputs, "action", folder / POLICY_FILE, contract, example
        )
        save_checkpoint(folder / CHECKPOINT_FILE, self._parts, record)
        save_checkpoint(folder / WEIGHTS_FILE, self._networks, record, torch.float16)
