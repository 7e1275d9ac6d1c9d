"""Teaching a trained tracker clips that it loses, while holding it to what it did on others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from avatar.support.checkpoints import read_record
from shapegym.body.shape import BODY_SHAPES, BodyShape
from shapegym.evaluation.imitation import follow
from shapegym.motions.clips import Motions, resolve_clips
from shapegym.training.tracker.collector import Collector
from shapegym.training.tracker.learner import Batch
from shapegym.training.tracker.networks import Tracker
from shapegym.training.tracker.recipe import TrackerRecipe
from shapegym.training.tracker.run import TrackerRun
from shapegym.training.tracker.syllabus import Syllabus

_SETTINGS: dict[str, Any] = {
    "avatars": 0,
    "distilled_samples": 0,
    "envs": 512,
    "minibatches": 4,
    "noise": (0.5,),
    "averaging": 0.15,
}
_REHEARSED_ENVS, _REHEARSED_STEPS = 256, 160  # for each thread
_UPDATES_A_CHECK, _CHECKS_PASSED = 10, 3
_MOST_SAMPLES_A_MINUTE = 1_200_000  # what four threads can do


def finetune(
    weights: Path,
    motions: Sequence[str],
    shapes: Sequence[str],
    folder: Path,
    *,
    keep: Motions | None = None,
    minutes: float = 5.0,
    threads: int | None = None,
    seed: int = 0,
) -> None:
    """Train until every body follows every clip in several checks running, or for `minutes`.

    On the clips `keep`, by default the samples, the tracker is held to its earlier actions.
    """
    earlier = TrackerRecipe.of_record(read_record(weights), weights)
    samples = 1 + round(_MOST_SAMPLES_A_MINUTE * min(minutes, 1e6))
    recipe = replace(earlier, motions=tuple(motions), shapes=tuple(shapes), samples=samples, seed=seed, **_SETTINGS)
    run = TrackerRun(recipe, threads)
    run.start_from(weights)
    run.rehearsal = _rehearsal(run, Syllabus(resolve_clips(keep)))
    tracker, cases = Tracker(run.learner.average, run.riser), list(product(run.shapes, run.syllabus.clips))
    updates = passed = 0

    @torch.no_grad()
    def act(observation: np.ndarray) -> np.ndarray:
        return tracker(torch.from_numpy(observation)).numpy()

    def mastered() -> bool:
        nonlocal updates, passed
        updates += 1
        if updates % _UPDATES_A_CHECK == 0:
            passed = (passed + 1) * all(result.lost_at is None for result in follow(cases, act))
        return passed >= _CHECKS_PASSED

    run.train(folder, minutes, float("inf"), mastered)


def _rehearsal(run: TrackerRun, syllabus: Syllabus) -> Batch:
    """States that the tracker meets on the clips to keep, with its present corrections and values as labels."""
    learner = run.learner

    def gather(index: int) -> Batch:
        shapes = list(dict.fromkeys([BodyShape(), *run.shapes, *BODY_SHAPES[index % 2 :: 4]]))
        collector = Collector(syllabus, shapes, _REHEARSED_ENVS, (run.recipe.seed, index))
        rollout = collector.collect(learner.actor, learner.deviation().detach(), range(_REHEARSED_STEPS))
        batch = learner.prepare(rollout)
        return batch._replace(label=rollout.mean.flatten(0, 1), imitation=torch.ones_like(batch.value))

    with ThreadPoolExecutor(run.threads) as pool:
        return Batch.joined(pool.map(gather, range(run.threads)))
