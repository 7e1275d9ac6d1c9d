"""A task's time, random draws and own rules."""

from types import MappingProxyType

import numpy as np
import pytest
from scipy import stats

import shapegym
from shapegym.envs.episodes import Episodes
from shapegym.tasks.draws import Noise, Random

COUNT = 4000


class Wandering(shapegym.Task):
    episode_seconds = 1.0
    ends_on_fall = False
    reward_weights = MappingProxyType({"time": 1.0})
    memory = MappingProxyType({"drawn": np.zeros(2)})

    def start(self, body, random):
        return shapegym.Start(shapegym.standing_start(body, random))

    def advance(self, state, noise):
        return {"drawn": noise.normal(size=2)}

    def observe(self, state):
        return {"drawn": state.memory["drawn"]}

    def reward_terms(self, state):
        return {"time": state.time}

    def goal_reached(self, state):
        return state.time < 0


def run(task, seeds, episodes=1):
    batch = Episodes(task, len(seeds), shapes="base", threads=1)
    batch.seed(seeds)
    for _ in range(episodes):
        batch.reset()
        steps = [batch.step(np.zeros((len(seeds), 28))) for _ in range(30)]
    return steps


@pytest.mark.parametrize("kind", [Random, Noise])
def test_draws_have_their_distributions(kind):
    if kind is Random:
        draws = Random(np.random.default_rng(0).spawn(COUNT))
    else:
        draws = Noise(np.arange(COUNT, dtype=np.uint64), np.ones(COUNT, dtype=int))
    uniform, normal, dice = draws.uniform(2, 5), draws.normal(np.array([1, -1]), 2.0, 2), draws.integers(1, 7)
    assert stats.kstest(uniform, stats.uniform(2, 3).cdf).pvalue > 0.01
    assert stats.kstest((normal - [1, -1]).ravel(), stats.norm(0, 2).cdf).pvalue > 0.01
    assert set(dice) == {1, 2, 3, 4, 5, 6} and stats.chisquare(np.bincount(dice)[1:]).pvalue > 0.01
    assert abs(np.corrcoef([uniform, *normal.T, dice]) - np.eye(4)).max() < 0.06
    with pytest.raises(ValueError, match="high must be above"):
        draws.integers(3, 3)


def test_noise_is_new_for_each_step_and_episode_and_the_same_in_any_batch():
    def drawn(*arguments):
        return np.array([step.observation[:, -2:] for step in run(Wandering, *arguments)])

    together = drawn([4, 5])
    np.testing.assert_array_equal(drawn([5]), together[:, 1:])
    assert len(np.unique([together, drawn([4, 5], 2)])) == 2 * together.size


def test_time_counts_from_each_reset():
    np.testing.assert_allclose([step.reward[0] for step in run(Wandering, [0], 2)], np.arange(1, 31) / 30)


def test_a_task_decides_its_own_success_at_the_end():
    class Lucky(Wandering):
        def succeeded(self, state):
            return state.memory["drawn"][:, 0] > 0

        def failed(self, state):
            return (state.steps == 30) & (state.memory["drawn"][:, 1] > 0)

    *earlier, last = run(Lucky, range(16))
    first, second = last.observation[:, -2:].T
    assert not any(step.success.any() for step in earlier) and 0 < last.success.sum() < 16
    np.testing.assert_array_equal(last.success, (first > 0) & (second <= 0))
