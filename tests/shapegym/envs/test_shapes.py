from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

import shapegym.sb3
from shapegym import BODY_SHAPES, BodyShape, ShapeConditioning, ShapeRandomization

SHORT, TALL = BodyShape(0.5, 1), BodyShape(2, 1)


def drawn(count, **options):
    env = ShapeRandomization(gym.make("ShapeReach-v0"), **options)
    env.reset(seed=0)
    return [env.reset()[1]["shape"] for _ in range(count)]


def test_uniform_by_default():
    counts = Counter(drawn(1050))
    assert set(counts) == set(BODY_SHAPES) and 12 < min(counts.values()) <= max(counts.values()) < 52


@pytest.mark.parametrize(
    "options", [{"shapes": [SHORT, BodyShape(), TALL], "weights": [3, 0, 1]}, {"weights": {SHORT: 0.6, TALL: 0.2}}]
)
def test_weights(options):
    counts = Counter(drawn(600, **options))
    assert set(counts) == {SHORT, TALL} and counts[SHORT] / 600 == pytest.approx(0.75, abs=0.06)


def test_continuous_ranges():
    shapes = drawn(40, ranges={"legs": (0.6, 0.9)})
    assert len(set(shapes)) == 40 and all(0.6 <= shape.legs <= 0.9 and shape.arms == 1 for shape in shapes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": []}, "empty"),
        ({"shapes": "corner"}, "corners"),
        ({"shapes": [(1, 1)]}, "BodyShape"),
        ({"weights": [1, 2]}, "35 shapes but 2 weights"),
        ({"shapes": [SHORT], "weights": [-1]}, "negative"),
        ({"ranges": {"legs": (2, 1)}}, "low, high"),
        ({"ranges": {"neck": (1, 2)}}, "ranges must look like"),
        ({"ranges": {"legs": (0.2, 1), "arms": (1, 4)}}, "cannot stand"),
        ({"shapes": [SHORT], "ranges": {"legs": (1, 2)}}, "not both"),
    ],
)
def test_bad_distributions(options, message):
    with pytest.raises(ValueError, match=message):
        ShapeRandomization(gym.make("ShapeReach-v0"), **options)


@pytest.mark.parametrize("inside_out", [False, True])
def test_conditioning_follows_the_body_in_either_order(inside_out):
    first, second = (ShapeConditioning, ShapeRandomization)[:: -1 if inside_out else 1]
    env = second(first(gym.make("ShapeLocation-v0")))
    for seed in range(4):
        observation, info = env.reset(seed=seed)
        assert observation[-8:-6].tolist() == [info["shape"].legs, info["shape"].arms]
        assert observation[-1] == pytest.approx(env.unwrapped.model.body_mass.sum())


def test_wrappers_refuse_misuse():
    with pytest.raises(ValueError, match="already"):
        ShapeConditioning(ShapeConditioning(gym.make("ShapeReach-v0")))
    with pytest.raises(ValueError, match="keywords"):
        ShapeRandomization(gym.make_vec("ShapeReach-v0", 2))


def test_set_shapes_takes_effect_at_the_next_reset_in_every_view():
    options = {"episode_seconds": 1, "conditioning": True, "legs": 0.5}
    single = gym.wrappers.Autoreset(gym.make("ShapeReach-v0", **options))
    vector, sb3 = gym.make_vec("ShapeReach-v0", 1, **options), shapegym.sb3.make_vec_env("ShapeReach-v0", 1, **options)
    for env, owner, size in ((single, single.unwrapped, 28), (vector, vector, (1, 28)), (sb3, sb3, (1, 28))):
        env.reset()
        owner.set_shapes([TALL])
        legs = [env.step(np.zeros(size))[0].ravel()[-8] for _ in range(32)]
        assert (legs[0], legs[-1]) == (0.5, 2)


@pytest.mark.parametrize(("options", "lasts"), [({"shapes": [SHORT, TALL], "randomize": True}, False), ({}, True)])
def test_a_batchs_reset_shape_lasts_one_episode_only_under_randomization(options, lasts):
    envs, odd = gym.make_vec("ShapeReach-v0", 12, **options), BodyShape(1.1, 0.9)
    assert set(envs.reset(seed=0, options={"shape": odd})[1]["shape"]) == {odd}
    assert set(envs.reset()[1]["shape"]) == ({odd} if lasts else {SHORT, TALL})


def test_a_limb_without_a_range_keeps_its_scale():
    env = ShapeRandomization(gym.make("ShapeReach-v0", arms=1.5), ranges={"legs": (0.8, 0.9)})
    shape = env.reset(seed=0)[1]["shape"]
    assert shape.arms == 1.5 and 0.8 <= shape.legs <= 0.9
    env.set_shapes(ranges={"legs": (1.1, 1.2)})
    assert env.reset()[1]["shape"].arms == 1.5
