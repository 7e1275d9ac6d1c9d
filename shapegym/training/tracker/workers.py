"""Processes that go on simulating while a GPU learns. Beyond a few threads, Python's lock would hold them up."""

import itertools
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from shapegym.body.anatomy import JOINTS
from shapegym.body.shape import BodyShape
from shapegym.motions.clips import Clip
from shapegym.training.processes import Processes
from shapegym.training.tracker.collector import Collector
from shapegym.training.tracker.gathering import Experience, gather
from shapegym.training.tracker.learner import Batch, Learner
from shapegym.training.tracker.syllabus import Syllabus, clips_for

_BODIES_AT_ONCE = 5  # in each process
_MOST_HORIZONS = 2  # in one process's rollout


class _Shared(NamedTuple):
    """In memory that all the processes see."""

    learner: Learner
    failure: Tensor  # the syllabus's
    steps: Tensor  # (processes,) that each has taken
    batches: Batch  # (2, processes, rows, ...): one half is written while the other is read


class Workers:
    """The recipe's simulations, shared out among `count` processes that act with a CPU copy of `learner`.

    All rollouts end together, once they have a horizon's steps on average, so that no process waits for a slower one.
    The next ones begin at once, and take up the new weights as soon as there are any.
    """

    def __init__(
        self, learner: Learner, syllabus: Syllabus, shapes: Sequence[BodyShape], count: int, seed: Sequence[int]
    ) -> None:
        self._learner, self._syllabus, recipe = learner, syllabus, learner.recipe
        rows = 2, count, _MOST_HORIZONS * recipe.horizon * (recipe.envs // count)
        widths = {"features": [sum(learner.actor.parts.widths)], "label": [len(JOINTS)], "between": [len(JOINTS)]}
        self._shared = _Shared(
            Learner(recipe).requires_grad_(False).share_memory(),
            torch.tensor(syllabus.failure).share_memory_(),
            torch.zeros(count, dtype=torch.int64).share_memory_(),
            Batch(*(torch.zeros(*rows, *widths.get(name, [])).share_memory_() for name in Batch._fields)),
        )
        self._processes = Processes(_work, [(self._shared, syllabus.clips, shapes, seed, n) for n in range(count)])
        self._processes.receive()  # the cache is full
        self._asked = self._gathered = 0

    def gather(self, taught: bool) -> list[Experience]:
        """The batches are views, which last until the next call."""
        self._shared.learner.load_state_dict(self._learner.state_dict())
        self._shared.failure.copy_(torch.from_numpy(self._syllabus.failure))
        self._gathered += 1
        while self._asked <= self._gathered:
            self._processes.send((taught, self._learner.progress))
            self._asked += 1
        return [
            Experience(Batch(*(each[self._gathered % 2, index, :rows] for each in self._shared.batches)), *rest)
            for index, (rows, *rest) in enumerate(self._processes.receive())
        ]

    def close(self) -> None:
        self._processes.close()


def _until(steps: Tensor, index: int, total: int, most: int) -> Iterator[None]:
    """Count up to `most` of this process's steps in `steps`, until all have taken `total` between them."""
    counts = steps.numpy()
    for _ in range(most):
        yield
        counts[index] += 1
        if counts.sum() >= total:
            return


def _work(
    pipe: Connection,
    shared: _Shared,
    clips: Sequence[Clip],
    shapes: Sequence[BodyShape],
    seed: Sequence[int],
    index: int,
) -> None:
    threadpool_limits(1, "blas")
    learner, recipe, count = shared.learner, shared.learner.recipe, len(shared.steps)
    # Fill the cache clip by clip, or every process would read and analyse every clip.
    own = {shape: set(clips_for(shape, clips)) for shape in shapes}
    for clip, shape in itertools.product(sorted(clips, key=lambda clip: clip.seconds)[index::count], shapes):
        if clip in own[shape]:
            clip.retargeted(shape)
    pipe.send(None)
    syllabus, collector = Syllabus(clips), None
    for number in itertools.count(1):
        taught, learner.progress = pipe.recv()
        syllabus.restore(shared.failure.numpy())
        collector = collector or Collector(
            syllabus,
            shapes,
            recipe.envs // count,
            (*seed, index),
            at_once=_BODIES_AT_ONCE,
            reward_weights=recipe.reward_weights,
        )
        steps = _until(shared.steps, index, number * count * recipe.horizon, _MOST_HORIZONS * recipe.horizon)
        batch, *rest = gather(collector, learner, steps, taught)
        for buffer, values in zip(shared.batches, batch, strict=True):
            buffer[number % 2, index, : len(values)] = values
        pipe.send((len(values), *rest))
