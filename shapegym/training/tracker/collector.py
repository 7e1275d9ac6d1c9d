"""One thread's share of the simulations, and the rollouts that it gathers from them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, STANDING_POSE
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.transition import Transition
from shapegym.policies.skills import HOLD
from shapegym.training.tracker.networks import Actor
from shapegym.training.tracker.practice import Practice
from shapegym.training.tracker.syllabus import Syllabus

_STEPS_A_BODY = 4800  # for which it keeps its simulations
_BASE_SHARE = 0.2


class Rollout(NamedTuple):
    """(horizon, N, ...) tensors. Corrections are the actor's, and `noise` is in units of `deviation` (28,)."""

    features: Tensor
    mean: Tensor
    noise: Tensor
    reward: Tensor
    ended: Tensor
    failed: Tensor
    # (M, width) the features that each cut-off episode ended with, in order, then those of all N at the end
    final_features: Tensor
    deviation: Tensor


class Collector:
    """`count` simulations on the base body and `at_once` others of `shapes`, whose references fit in memory."""

    def __init__(
        self,
        syllabus: Syllabus,
        shapes: Sequence[BodyShape],
        count: int,
        seed: Sequence[int],
        task: type[Practice] = Practice,
        at_once: int = 10,
        reward_weights: Mapping[str, float] | None = None,
    ) -> None:
        self._at_once, self._steps_a_turn = at_once, _STEPS_A_BODY // at_once
        self.random = random = np.random.default_rng(seed)
        self.task = task(syllabus, random)
        self._base = [shape for shape in shapes if shape == BodyShape()]
        self._others = [shapes[index] for index in random.permutation(len(shapes)) if shapes[index] not in self._base]
        self.episodes = Episodes(
            self.task, count, shapes=shapes[:1], conditioning=True, threads=1, reward_weights=reward_weights
        )
        self.episodes.generators = random.spawn(count)
        self._steps = 0
        self._rotate()
        self.observation = torch.from_numpy(self.episodes.reset())
        self._outcomes: list = []
        self._tally: Counter[str] = Counter()

    def drain(self) -> tuple[list, Counter[str]]:
        """The episodes that have ended, for `Syllabus.record`, and the sums for `figures`, since the last call."""
        drained = self._outcomes, self._tally
        self._outcomes, self._tally = [], Counter()
        return drained

    def _rotate(self) -> None:
        """Deal the bodies to the rows. Each turn, the rows of one body pass to the next body in line."""
        count, others, turn = self.episodes.count, self._others, self._steps // self._steps_a_turn
        on_base = round(count * _BASE_SHARE) * len(self._base) if others else count
        slots = min(self._at_once, len(others))
        places = [turn + (row - turn) % slots for row in range(count - on_base)]
        self.episodes.set_shapes(self._base * on_base + [others[place % len(others)] for place in places])

    @torch.no_grad()
    def collect(
        self, actor: Actor, deviation: Tensor, horizon: Iterable[object], watch: Callable[[], None] | None = None
    ) -> Rollout:
        """Act with noise of `deviation` (28,), for a step for each of `horizon`. `watch` is called before each step."""
        episodes, steps, finals = self.episodes, [], []
        for _ in horizon:
            if watch:
                watch()
            features = actor.features(self.observation)
            mean = actor.network(features)
            noise = torch.from_numpy(self.random.standard_normal(mean.shape, np.float32))
            step = episodes.step(actor.action(self.observation, mean + deviation * noise).numpy())
            ended, observation = step.terminated | step.truncated, step.observation
            steps.append(
                (features, mean, noise, *map(torch.from_numpy, (step.reward.astype("f4"), ended, step.terminated)))
            )
            finals.append(torch.from_numpy(observation[step.truncated]))
            self._carry_on(step, 1)
        final = actor.features(torch.cat([*finals, self.observation]))
        return Rollout._make([*map(torch.stack, zip(*steps, strict=True)), final, deviation])

    @torch.no_grad()
    def collect_held(self, act: Callable[[Tensor, int], Tensor], horizon: int) -> Tensor:
        """The observations (horizon, N, width) under the PD targets that `act` gives for them and the step's number.

        An episode that ends runs on to the end of its skill step, so that all skill steps begin together.
        """
        episodes, observations = self.episodes, []
        for number in range(horizon):
            observations.append(self.observation)
            step = episodes.step((act(self.observation, number).numpy() - STANDING_POSE) / ACTION_SCALE)
            if (number + 1) % HOLD:
                episodes.resume()
                self.observation = torch.from_numpy(step.observation)
            else:
                self._carry_on(step, HOLD)
        return torch.stack(observations)

    def _carry_on(self, step: Transition, steps: int) -> None:
        """Restart the episodes that have ended with `step`, the last of `steps` since this was called."""
        episodes, observation = self.episodes, step.observation
        self._tally.update(steps=steps * episodes.count, reward=steps * step.reward.sum())
        self._tally.update(failed=int(step.terminated.sum()))
        if len(rows := np.flatnonzero(step.terminated | step.truncated)):
            shapes = [episodes.shape(row) for row in rows.tolist()]
            self._outcomes += self.task.outcomes(episodes.sim.memory, rows, shapes, step.terminated[rows])
            observation[rows] = episodes.reset(rows)
        self.observation = torch.from_numpy(observation)
        self._steps += steps
        if self._steps % self._steps_a_turn < steps:
            self._rotate()


def figures(total: Counter[str]) -> dict[str, float]:
    """Means over the steps of a collector's tally, or of the sum of several."""
    steps = max(total["steps"], 1)
    return {"reward": total["reward"] / steps, "losses_a_minute": 60 * CONTROL_HZ * total["failed"] / steps}
