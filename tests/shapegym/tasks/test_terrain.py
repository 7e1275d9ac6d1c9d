"""Terrain's ground, checked with MuJoCo's rays and collisions, and its report."""

import json
from dataclasses import replace

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import shapegym
from shapegym import BodyShape, Dynamics
from shapegym.envs.episodes import Episodes
from shapegym.sim.scene import scene_spec
from shapegym.tasks.terrain import GROUNDS, Terrain

SHAPES = [BodyShape(0.5, 1), BodyShape(), BodyShape(2, 1)]
ROW = np.array([0])


def started(count, task=Terrain, **options):
    episodes = Episodes(task, count, **{"shapes": SHAPES, "threads": 1} | options)
    episodes.seed(range(count))
    episodes.reset()
    return episodes


@pytest.fixture(scope="module")
def many():
    return started(150)


def test_the_formula_for_the_ground_agrees_with_rays(many):
    state = many.sim.state()
    points = np.random.default_rng(0).uniform((-3, -2), (11, 2), (150, 60, 2)) * state.body.legs[:, None, None] ** 0.7
    gaps = abs(state.ground_height(points) - replace(state, ground=None).ground_height(points))
    # The ends of a tilted box slope, so the last centimetres of the walkway's sides can overhang the floor.
    assert np.mean(gaps > 1e-3) < 0.002 and state.ground_height(points).std() > 0.2


def test_each_kind_of_ground_reaches_its_limit_and_no_further(many):
    state, kinds = replace(many.sim.state(), ground=None), np.array(GROUNDS)[many.sim.memory["ground"]]
    legs = state.body.legs[:, None]
    k = np.minimum(legs, np.sqrt(legs))
    np.testing.assert_allclose(state.goal[:, :2], k * [8, 0])
    np.testing.assert_allclose(state.height_of(state.goal), 0, atol=1e-4)
    np.testing.assert_allclose(state.relative_height, 1.003, atol=1e-3)
    assert many.length == 450 and all(35 <= (kinds == kind).sum() <= 65 for kind in GROUNDS)
    x = k * np.arange(0.05, 8, 0.1)
    heights = state.ground_height(np.stack([x, 0 * x + 0.01], axis=-1))
    steepest = np.degrees(np.arctan(abs(np.diff(heights) / np.diff(x))))[kinds == "slopes"]
    assert 14.5 < steepest.max() <= 15.05 and np.median(steepest) > 3
    rises = abs(np.diff(heights) / legs)[kinds == "stairs"]
    assert 0.14 < rises.max() <= 0.1501 and np.median((rises > 1e-3).sum(axis=1)) == 14
    bumps = ((heights - heights[:, :1]) / legs)[kinds == "bumps"]
    assert bumps.min() > -1e-3 and 0.058 < bumps.max() <= 0.0601


def test_an_arranged_scene_collides_as_one_compiled_that_way_does(many):
    state, random, contacts = many.sim.state(), np.random.default_rng(0), 0
    boxes = many.task.arrange(state)
    for row in range(9):
        spec = scene_spec(many.shape(row), "discrete", many.task.scene)
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value
        for geom, box in zip(spec.worldbody.geoms[1:], boxes[row], strict=True):
            geom.pos, geom.quat, geom.size = box[:3], box[3:7], box[7:]
        models = many.sim.bodies[row].model, spec.compile()
        ours, theirs = map(mujoco.MjData, models)
        for share in np.linspace(0, 1, 12):
            spot = share * state.goal[row, :2]
            height = many.sim.scenery(row).scene.ground_height(spot[None])[0]
            qpos = [*spot, height + 0.3 * state.body.pelvis_height[row], *random.normal(size=4), *state.angles[row]]
            for model, data in zip(models, (ours, theirs), strict=True):
                data.qpos = qpos
                mujoco.mj_kinematics(model, data)
                mujoco.mj_collision(model, data)
            np.testing.assert_allclose(np.sort(ours.contact.dist), np.sort(theirs.contact.dist), atol=1e-9)
            contacts += ours.ncon
    assert contacts > 200


def test_it_senses_the_ground_along_its_heading():
    episodes = started(1, shapes=BodyShape())
    sim = episodes.sim
    while GROUNDS[sim.memory["ground"][0]] != "bumps":
        episodes.reset()
    sim.carry(ROW, np.array([[4.03, 0.02]]), np.array([np.pi / 2]))
    points = [(4.03 - left, 0.02 + ahead) for ahead in np.linspace(-0.3, 1.5, 13) for left in (0.25, 0, -0.25)]
    expected = sim.scenery(0).scene.ground_height(np.array(points)) - (sim.qpos[0, 2] - sim.all_sizes.pelvis_height)
    np.testing.assert_allclose(episodes.task.observe(sim.state())["ground_heights"][0], expected, atol=1e-4)


@pytest.mark.parametrize(("offset", "success"), [((-0.45, 0), True), ((0, 0.56), False), ((0, 2.5), False)])
def test_success_is_standing_at_the_goal_on_the_ground_there(offset, success):
    env = gym.make("ShapeTerrain-v0", episode_seconds=1.2).unwrapped
    env.reset(seed=0)
    qpos = env.model.key_qpos.copy()
    qpos[0, :3] += env.goal + np.array([*offset, 0])
    env.episodes.sim.place(ROW, qpos)
    info = {}
    while "is_success" not in info:
        *_, info = env.step(np.zeros(28))
    assert info["is_success"] == success


def test_each_episodes_ground_keeps_its_dynamics():
    episodes = started(2, dynamics=Dynamics(friction=0.5), shapes=BodyShape())
    episodes.reset()
    first, second = (body.model for body in episodes.sim.bodies)
    assert (first.geom_friction[:, 0] == 0.5).all() and not np.array_equal(first.geom_pos, second.geom_pos)


def test_boxes_that_cannot_be_are_refused():
    for message, wrong in {"shape": lambda boxes: boxes[:, 1:], "half sizes": lambda boxes: -boxes}.items():
        task = type("Wrong", (Terrain,), {"arrange": lambda self, state: wrong(Terrain.arrange(self, state))})  # noqa: B023
        with pytest.raises(ValueError, match=rf"Wrong\.arrange .*{message}"):
            started(1, task)


class EasyOnStairs(Terrain):
    def succeeded(self, state):
        return (state.memory["ground"] == GROUNDS.index("stairs")) & (state.body.legs > 0.5)


shapegym.register_task("EasyOnStairs-v0", EasyOnStairs)


def test_the_report_is_by_kind_of_ground():
    options = {"shapes": SHAPES[:2], "episodes": 12, "episode_seconds": 1}
    report = shapegym.evaluate(lambda seen: np.zeros((len(seen), 28)), "EasyOnStairs-v0", **options)
    stairs = [row for row in report if row["ground"] == "stairs"]
    kinds = json.loads(json.dumps(report.to_dict(), allow_nan=False))["kinds"]
    assert list(kinds) == list(GROUNDS) and kinds["stairs"]["episodes"] == len(stairs)
    assert 0 < kinds["stairs"]["success"] == np.mean([row["legs"] == 1 for row in stairs]) < 1
    assert kinds["stairs"]["worst_body"] == kinds["bumps"]["success"] == 0
    assert f"stairs {len(stairs)} {kinds['stairs']['success']:.3f}" in " ".join(str(report).split())
