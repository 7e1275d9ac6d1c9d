import copy

import gymnasium as gym
import numpy as np
import pytest

import shapegym
from shapegym.envs.episodes import Episodes
from shapegym.sim.replay import replayed
from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location
from shapegym.tasks.reach import Reach


def mixture(a, b, points):
    xp = a.__array_namespace__()
    near = (a <= b) & ~(a > 0.5) | (b >= 1.0) | (a < -1.0)
    length = xp.sqrt(xp.vecdot(points, points))
    numbers = [xp.minimum(a, b), xp.maximum(a, b), xp.where(near, 1.0, -a), xp.abs(a) ** 4, (a - b) ** 2 / 3]
    numbers += [xp.astype(near, a.dtype) * b + length, xp.exp(a), near + near]
    scaled = xp.take(points * (a + 1.0)[:, None], np.array([2, 0]), axis=1)
    return xp.asarray(numbers, dtype=float).T, None, near, xp.concat([scaled, near[:, None]], axis=1, dtype=np.float32)


@pytest.mark.parametrize("count", [1, 3])
def test_a_replay_gives_new_arrays_with_the_bits_that_numpy_gives(count):
    inputs = {"a": np.zeros(count), "b": np.zeros(count), "points": np.zeros((count, 3))}
    replay, random, pairs = replayed(mixture, **inputs), np.random.default_rng(0), []
    for turn in range(200):
        for array in inputs.values():
            array[:] = random.normal(size=array.shape)
        if turn < 2:
            inputs["ab"[turn]][0] = np.nan
        pairs += zip(replay(), mixture(**inputs), strict=True)
    for ours, numpys in pairs:
        np.testing.assert_array_equal(ours, numpys, strict=True)


@pytest.mark.parametrize("impure", [lambda a: a if a > 0 else -a, lambda a: np.array(a), lambda a: a.__iadd__(1)])
def test_what_cannot_be_replayed_is_refused(impure):
    with pytest.raises(TypeError, match="traced function cannot"):
        replayed(impure, a=np.ones(1))


@pytest.mark.parametrize("task", [GetUp, Location, Reach])
def test_a_replayed_task_has_the_episodes_of_a_subclass_that_is_not(task):
    policy = shapegym.load_policy(f"{task.__name__.lower()}/direct")
    records = []
    for kind in (task, type("Subclass", (task,), {})):
        episodes = Episodes(kind, 1, randomize=True, **policy.env_options)
        episodes.seed([0])
        observation, record, successes = episodes.reset(), [], 0
        for _ in range(episodes.length + 30):
            step = episodes.act(policy(observation))
            record.append([array.tobytes() for array in vars(step).values()])
            observation = step.observation if len(episodes.running_rows()) else episodes.reset()
            successes += step.success[0]
        assert successes == 1 and bool(episodes.sim._replays) == (kind is task)
        records.append(record)
    assert records[0] == records[1]


def test_a_copy_replays_its_own_simulation():
    env = gym.make("ShapeReach-v0")
    env.reset(seed=0)
    env.step(np.zeros(28))
    other = copy.deepcopy(env)
    first, *_ = env.step(np.ones(28))
    env.step(np.ones(28))
    np.testing.assert_array_equal(other.step(np.ones(28))[0], first)
