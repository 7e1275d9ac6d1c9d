"""Turning rollouts into what the learner takes, in threads that wait for each update."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapegym.body.shape import BodyShape
from shapegym.training.tracker.collector import Collector
from shapegym.training.tracker.learner import Batch, Learner
from shapegym.training.tracker.syllabus import Syllabus
from shapegym.training.tracker.teacher import Teacher

_teacher = cache(Teacher)


class Experience(NamedTuple):
    """What one collector has met since it was last asked."""

    batch: Batch
    outcomes: list  # for `Syllabus.record`
    tally: Counter[str]
    observation: np.ndarray | None  # the latest, if taught


def gather(collector: Collector, learner: Learner, steps: Iterable[object], taught: bool) -> Experience:
    """Explore for each of `steps`. If `taught`, the batch is labelled with what the teacher would have done."""
    labels: list[Tensor] = []

    def label() -> None:
        labels.append(_teacher().correction(collector, learner.actor))

    rollout = collector.collect(learner.actor, learner.deviation().detach(), steps, label if taught else None)
    batch = learner.prepare(rollout)
    if taught:
        batch = batch._replace(label=torch.cat(labels), imitation=torch.ones_like(batch.value))
    return Experience(batch, *collector.drain(), collector.observation.numpy() if taught else None)


class Threads:
    """The recipe's simulations, shared out among `count` threads of `pool`."""

    def __init__(
        self,
        learner: Learner,
        syllabus: Syllabus,
        shapes: Sequence[BodyShape],
        count: int,
        seed: Sequence[int],
        pool: Executor,
    ) -> None:
        self._learner, self._pool, envs = learner, pool, learner.recipe.envs // count
        collector = partial(Collector, syllabus, shapes, envs, reward_weights=learner.recipe.reward_weights)
        self._collectors = list(pool.map(collector, [(*seed, index) for index in range(count)]))

    def gather(self, taught: bool) -> list[Experience]:
        steps = range(self._learner.recipe.horizon)
        return list(self._pool.map(lambda each: gather(each, self._learner, steps, taught), self._collectors))
