"""The run that distils a tracker into an embedding of the method `general`."""

import copy
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from avatar.support import distributed
from avatar.support.checkpoints import load_checkpoint, save_checkpoint
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.envs.contract import shapes_of_stages
from shapegym.envs.policy import load_policy
from shapegym.envs.registry import id_of
from shapegym.motions.clips import resolve_clips
from shapegym.tasks.track import Track
from shapegym.training.folder import CHECKPOINT_FILE, WEIGHTS_FILE, latest_state
from shapegym.training.loop import RunLoop
from shapegym.training.skills.distillation import StudentLearner
from shapegym.training.skills.export import export_embedding
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.sitting import Sitting
from shapegym.training.skills.updates import HORIZON
from shapegym.training.tracker.clips import generated_reaches, training_clips
from shapegym.training.tracker.collector import Collector, figures
from shapegym.training.tracker.recovering import Recovering
from shapegym.training.tracker.syllabus import Syllabus

_TAUGHT_ROLLOUTS = 6  # in which the teacher acts for a new student
_CHUNK = 512  # rows whose activations stay in the cache


def distil(recipe: SkillRecipe, folder: Path, start: Path | None, sitting: Sitting) -> None:
    """As `train_skills`. The workers are threads."""
    if (sitting.device, sitting.simulator, distributed.size()) != ("cpu", "mujoco", 1):
        raise ValueError("general trains in one process on the CPU: leave out --device, --simulator and torchrun")
    run = _Distillation(recipe)
    if sitting.resume:
        run.record = load_checkpoint(latest_state(folder), run.parts)
    elif start is not None:
        before = load_checkpoint(start / WEIGHTS_FILE, {"student": run.student})
        run.record |= {key: before[key] for key in ("trained_shapes", "trained_clips")}
    loop = RunLoop(run.record, partial(run.save, folder), sitting.minutes, sitting.checkpoint_seconds)
    workers = min(sitting.workers, recipe.envs)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool:
        run.begin(pool, workers)
        loop.train(run, recipe.student_samples, stage="student")


class _Distillation:
    """The workers gather each rollout while the student learns from the one before."""

    def __init__(self, recipe: SkillRecipe) -> None:
        torch.manual_seed(recipe.seed)
        torch.set_num_threads(1)
        assert recipe.teacher
        self.recipe, self.teacher = recipe, load_policy(recipe.teacher)
        if self.teacher.env_id != id_of(Track) or self.teacher.skills or not self.teacher.env_options["conditioning"]:
            raise ValueError(f"{recipe.teacher} is not from `shapegym tracker`")
        if recipe.clips is None:
            self.syllabus = Syllabus(training_clips(["train"]))
        else:
            self.syllabus = Syllabus([*resolve_clips(Path(recipe.clips)), *resolve_clips(), *generated_reaches()])
        self.student = StudentLearner(recipe, self._teach, torch.device("cpu"))
        self.parts: dict[str, Any] = {"student": self.student, "student_optimizer": self.student.optimizer}
        self.record: dict[str, Any] = {"samples": {"student": 0}, "seconds": 0.0, "curve": []}
        self.record |= {"trained_shapes": [], "trained_clips": []}

    @property
    def samples(self) -> int:
        return self.record["samples"]["student"]

    def _teach(self, observation: Tensor) -> Tensor:
        actions = np.concatenate([self.teacher(rows.numpy()) for rows in observation.split(_CHUNK)])
        return torch.from_numpy(STANDING_POSE + ACTION_SCALE * actions).float()

    def begin(self, pool: ThreadPoolExecutor, workers: int) -> None:
        recipe, record, seed = self.recipe, self.record, (self.recipe.seed, self.samples)
        shapes, inherited = recipe.bodies(np.random.default_rng(seed)), self.teacher.contract
        own = [shape.to_json() for shape in shapes]
        record["trained_shapes"] = shapes_of_stages(record["trained_shapes"], [*inherited["trained_shapes"], *own])
        labels = (clip.label for clip in self.syllabus.clips)
        record["trained_clips"] = sorted({*record["trained_clips"], *inherited.get("trained_clips", ()), *labels})
        record["recipe"] = asdict(recipe)
        self._taught = 0 if self.student.agent.encoder.normalizer.count else _TAUGHT_ROLLOUTS
        make = partial(Collector, self.syllabus, shapes, recipe.envs // workers, task=Recovering)
        self._pool, self._collectors = pool, list(pool.map(make, [(*seed, index) for index in range(workers)]))
        self._rollouts = self._gather()

    def _gather(self) -> list[Future[Tensor]]:
        taught, self._taught = self._taught > 0, self._taught - 1

        def start(collector: Collector) -> Future[Tensor]:
            agent = copy.deepcopy(self.student.agent)
            act = (lambda seen, _: self._teach(seen)) if taught else (lambda seen, step: agent.act(seen, step)[0])
            return self._pool.submit(collector.collect_held, act, HORIZON)

        return list(map(start, self._collectors))

    def iterate(self) -> dict[str, float]:
        observations = torch.cat([rollout.result() for rollout in self._rollouts], dim=1)
        progress, self._tally = self.samples / self.recipe.student_samples, Counter[str]()
        for outcomes, tally in map(Collector.drain, self._collectors):
            self.syllabus.record(outcomes)
            self._tally.update(tally)
        self.record["samples"]["student"] += observations.shape[0] * observations.shape[1]
        self._rollouts = self._gather()
        return self.student.learn(observations, progress)

    def tally(self) -> dict[str, float]:
        """Of the last rollout."""
        return figures(self._tally)

    def save(self, folder: Path) -> None:
        save_checkpoint(folder / CHECKPOINT_FILE, self.parts, self.record)
        save_checkpoint(folder / WEIGHTS_FILE, {"student": self.student}, self.record, torch.float16)
        export_embedding(self.student.agent, folder, self.record)
