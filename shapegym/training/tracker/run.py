"""A tracker's run in a folder."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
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
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import POLICY_FILE
from shapegym.envs.registry import id_of
from shapegym.policies.skills import UNIVERSAL, Skills
from shapegym.tasks.track import Track
from shapegym.training.export import write_network
from shapegym.training.folder import CHECKPOINT_FILE, WEIGHTS_FILE
from shapegym.training.loop import RunLoop
from shapegym.training.tracker.clips import training_clips
from shapegym.training.tracker.collector import figures
from shapegym.training.tracker.gathering import Threads
from shapegym.training.tracker.learner import Batch, Learner
from shapegym.training.tracker.networks import Riser, Tracker
from shapegym.training.tracker.recipe import TrackerRecipe
from shapegym.training.tracker.rising import teach_rising
from shapegym.training.tracker.syllabus import Syllabus
from shapegym.training.tracker.workers import Workers

_FEWEST_ENVS_A_THREAD = 128


class TrackerRun:
    """Each of `threads` simulates its own share of the environments, and computes the gradients from them.

    Given a `device`, the networks learn on that, and as many processes simulate meanwhile.
    """

    def __init__(self, recipe: TrackerRecipe, threads: int | None = None, device: torch.device | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        torch.manual_seed(recipe.seed)
        torch.set_num_threads(1)
        self.recipe, self.shapes, self._device = recipe, recipe.bodies(), device
        self.threads = max(1, min(threads or usable_cores(), recipe.envs // _FEWEST_ENVS_A_THREAD))
        self.syllabus = Syllabus(training_clips(recipe.motions))
        self.learner, self.riser = Learner(recipe).to(device), Riser()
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
            self.syllabus.restore(np.array(self.record["failure"]))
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
        seed = self.recipe.seed, record["samples"]
        self._random, self._tally = np.random.default_rng(seed), Counter[str]()
        with threadpool_limits(1, "blas"), ExitStack() as stack:
            self._pool = stack.enter_context(ThreadPoolExecutor(1 if self._device else self.threads))
            shares = self.learner, self.syllabus, self.shapes, self.threads, seed
            self._source = (
                stack.enter_context(closing(Workers(*shares))) if self._device else Threads(*shares, self._pool)
            )
            loop.train(self, self.recipe.samples, done=done)

    @property
    def samples(self) -> int:
        return self.record["samples"]

    def iterate(self) -> dict[str, float]:
        """Gather a rollout and learn from it."""
        learner, imitated = self.learner, (self.samples + 1) / (self.recipe.distilled_samples + 1)
        learner.progress = min(self.samples / self.recipe.samples, 1.0)
        met = self._source.gather(taught=imitated < 1)
        batches = [each.batch for each in met]
        if self._device:
            batches = [Batch.joined(batch.to(self._device) for batch in batches)]
        taught = [each.observation for each in met if each.observation is not None]
        for each in met:
            self.syllabus.record(each.outcomes)
            self._tally.update(each.tally)
        self.record["samples"] += sum(len(batch.value) for batch in batches)
        if not taught:
            return learner.improve(batches, self._pool, self._random, self.rehearsal)
        if imitated < 0.3:
            learner.actor.normalizer.update(torch.as_tensor(np.concatenate(taught), device=self._device))
        return learner.imitate(batches, self._pool, self._random, min(imitated, 1.0))

    def tally(self) -> dict[str, float]:
        tally, self._tally = self._tally, Counter()
        return figures(tally)

    def save(self, folder: Path) -> None:
        record = self.record
        record["trained_shapes"] = shapes_of_stages(record["trained_shapes"], [each.to_json() for each in self.shapes])
        record["trained_clips"] = sorted({*record["trained_clips"], *(clip.label for clip in self.syllabus.clips)})
        record |= {"recipe": asdict(self.recipe), "failure": self.syllabus.failure.round(2).tolist()}
        # The policy first: one that gives NaN is refused, and the checkpoint before it then stays.
        episodes = Episodes(Track(self.syllabus.clips[:1]), 4, shapes=self.shapes[:1], conditioning=True, threads=1)
        episodes.seed(range(4))
        contract = policy_contract(id_of(Track), episodes) | {
            key: record[key] for key in ("trained_shapes", "trained_clips")
        }
        contract["training"] = {key: record[key] for key in ("recipe", "samples", "seconds", "curve")}
        example = {"observation": episodes.reset()}
        inputs = {"observation": example["observation"].shape[1]}
        write_network(
            Tracker(self.learner.average, self.riser), inputs, "action", folder / POLICY_FILE, contract, example
        )
        save_checkpoint(folder / CHECKPOINT_FILE, self._parts, record)
        save_checkpoint(folder / WEIGHTS_FILE, self._networks, record, torch.float16)
