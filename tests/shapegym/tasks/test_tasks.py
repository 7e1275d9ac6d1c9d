"""One contract for every task, and the benchmark's definitions checked from plain MuJoCo data."""

from dataclasses import replace

import array_api_strict as strict
import gymnasium as gym
import mujoco
import numpy as np
import pytest

import shapegym
from shapegym import BODY_SHAPES, LINKS, BodyShape, State
from shapegym.body.anatomy import MIRROR_JOINTS, MIRROR_SIGNS
from shapegym.body.model import Sizes
from shapegym.envs.episodes import Episodes
from shapegym.envs.registry import BUILT_IN
from shapegym.tasks.observation import conditioning_vector, observe_body
from shapegym.training.mirror import of_task

GOAL_TASKS = {name: task for name, task in BUILT_IN.items() if name != "track"}
every_task = pytest.mark.parametrize("task", GOAL_TASKS.values())
on_a_bare_floor = [task for task in GOAL_TASKS.values() if task.scene is shapegym.Task.scene]


def started(task, count=35, **options):
    episodes = Episodes(task, count, threads=1, **options)
    episodes.seed(range(count))
    episodes.reset()
    return episodes


def stirred(task):
    episodes = started(task, 7, shapes=BODY_SHAPES[::5])
    for actions in np.random.default_rng(0).normal(0, 0.1, (3, 7, 28)):
        episodes.step(actions)
    return episodes


def outputs(task, state):
    named = observe_body(state) | task.observe(state) | task.reward_terms(state)
    return named | {
        "reached": task.goal_reached(state),
        "fallen": state.fallen,
        "shape": conditioning_vector(state.body),
    }


@pytest.mark.parametrize("task", on_a_bare_floor)
def test_task_needs_only_the_array_api_and_changes_nothing(task):
    state = stirred(task).sim.state(np.arange(7))
    arrays = {name: value for name, value in vars(state).items() if isinstance(value, np.ndarray)}
    for array in arrays.values():
        array.flags.writeable = False
    foreign = State(
        **{name: strict.asarray(a) for name, a in arrays.items()},
        body=Sizes(*map(strict.asarray, state.body)),
        memory={name: strict.asarray(a) for name, a in state.memory.items()},
    )
    expected = outputs(task(), state)
    for name, value in outputs(task(), foreign).items():
        assert value.__array_namespace__() is strict
        np.testing.assert_allclose(np.from_dlpack(value), expected[name], atol=1e-12, err_msg=name)


@pytest.mark.parametrize("task", on_a_bare_floor)
def test_nothing_depends_on_world_position_or_heading(task):
    episodes = stirred(task)
    sim, rows = episodes.sim, np.arange(7)
    before = outputs(task(), sim.state(rows))
    turn = np.array([[np.cos(2), -np.sin(2), 0], [np.sin(2), np.cos(2), 0], [0, 0, 1]])
    for qpos in sim.qpos:
        mujoco.mju_mulQuat(qpos[3:7], [np.cos(1), 0, 0, np.sin(1)], qpos[3:7].copy())
    for points in (sim.qpos[:, :3], sim.goal):
        points[:] = points @ turn.T + [30, -7, 0]
    for vectors in (sim.qvel[:, :3], *(sim.memory[name] for name in ("velocity", "facing") if name in sim.memory)):
        vectors[:] = vectors @ turn.T
    sim.batch.forward()
    for name, value in outputs(task(), sim.state(rows)).items():
        np.testing.assert_allclose(value, before[name], atol=1e-9, err_msg=name)


@every_task
def test_reward_terms_lie_in_the_unit_interval_and_include_effort_and_smoothness(task):
    envs = gym.make_vec(f"Shape{task.__name__}-v0", 7, shapes=BODY_SHAPES[::5], threads=1)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).uniform(-1, 1, (30, 7, 28)):
        terms = envs.step(actions)[4]["reward_terms"]
        assert all(terms[name].min() >= 0 and terms[name].max() <= 1 + 1e-12 for name in task.reward_weights)
    assert task.reward_weights["effort"] < 0 and task.reward_weights["action_change"] < 0


@pytest.mark.parametrize("name", ["steer", "strike", "terrain"])
def test_a_mirrored_episode_is_observed_as_the_task_declares_and_earns_the_same(name):
    episodes = stirred(BUILT_IN[name])
    sim, rows, memory = episodes.sim, np.arange(7), episodes.sim.memory
    sim.qpos[:, :2] += [1.3, 0.2]
    sim.batch.forward()
    seen, terms = episodes.observation(), episodes.task.reward_terms(sim.state(rows))
    flip = [1, -1, 1, 1, -1, 1, -1]  # of a position and a quaternion
    qpos = np.hstack([sim.qpos[:, :7] * flip, sim.qpos[:, 7:][:, MIRROR_JOINTS] * MIRROR_SIGNS])
    qvel = np.hstack([sim.qvel[:, :6] * [1, -1, 1, -1, 1, -1], sim.qvel[:, 6:][:, MIRROR_JOINTS] * MIRROR_SIGNS])
    props = {prop: sim.batch.bind("qpos")[:, at.qpos] * flip for prop, at in sim.layout.props.items()}
    for key in {"velocity", "facing"} & set(memory):
        memory[key][:, 1] *= -1
    if name == "terrain":
        memory["walkway"][:] = memory["walkway"][..., [1, 0, 2, 3]] * [1, 1, 1, -1]
    sim.place(rows, qpos, qvel, props)
    order, signs = of_task(episodes.task, episodes.observation_layout)
    own = np.array([block in episodes.task.observe(sim.state()) for block in episodes.observation_layout])
    own = np.repeat(own, list(episodes.observation_layout.values())) & (np.arange(len(order)) >= 122)
    if name == "strike":
        own[np.flatnonzero(own)[10:13]] = False  # placing the box stops it
    np.testing.assert_allclose(episodes.observation()[:, own], (seen[:, order] * signs)[:, own], atol=1e-5)
    for term in ("progress", "facing"):
        np.testing.assert_allclose(episodes.task.reward_terms(sim.state(rows))[term], terms[term], atol=1e-9)


def test_lengths():
    assert {name: Episodes(task, 1).length for name, task in GOAL_TASKS.items()} == dict(
        getup=240, location=300, reach=180, steer=360, strike=300, terrain=450
    )


def test_getup_starts_at_rest_on_the_back_front_and_side():
    episodes = started(BUILT_IN["getup"], 70)
    state = episodes.sim.state()
    assert state.fallen.mean() > 0.9  # the rest lie propped on hands and feet
    assert state.uprightness.max() < 0.8 and not state.qvel.any()
    chest_up = state.link_rotation[:, LINKS.index("torso"), 2, 0]
    assert (chest_up > 0.7).sum() >= 15 and (chest_up < -0.7).sum() >= 15 and (abs(chest_up) < 0.6).any()
    before = state.link_position.copy()
    for _ in range(10):
        episodes.sim.step(slice(None), episodes.sim.target.copy())
    assert np.median(abs(episodes.sim.state().link_position - before).max(axis=(1, 2))) < 0.03


def test_location_goals():
    episodes = started(BUILT_IN["location"], 350)
    goal, state = episodes.sim.goal, episodes.sim.state()
    distance = np.hypot(goal[:, 0], goal[:, 1]) / np.sqrt(state.body.legs)
    assert 2 <= distance.min() < 2.1 and 4.9 < distance.max() <= 5
    assert np.histogram(np.arctan2(goal[:, 1], goal[:, 0]), 8, (-np.pi, np.pi))[0].min() > 20
    assert state.angles.std(axis=0).min() > 0


def test_reach_goals():
    episodes = started(BUILT_IN["reach"], 350)
    goal, state = episodes.sim.goal, episodes.sim.state()
    shoulder, elbow, hand = (
        state.link_position[:, LINKS.index(f"right_{part}")] for part in ("upper_arm", "forearm", "hand")
    )
    arm = np.linalg.norm(shoulder - elbow, axis=1) + np.linalg.norm(elbow - hand, axis=1)
    share = (goal[:, 2] - 0.4 * shoulder[:, 2]) / (0.6 * shoulder[:, 2] + 0.7 * arm)
    assert -0.02 < share.min() < 0.03 and 0.97 < share.max() < 1.02
    assert 0.95 < abs(goal[:, :2]).max() <= 1


def test_fallen_and_standing_match_mujocos_own_contacts():
    env = gym.make("ShapeGetUp-v0", legs=0.5, arms=1.5).unwrapped
    sim, seen, random = env.episodes.sim, set(), np.random.default_rng(0)
    for noise in (0.1, 0.3, 0.6):
        env.reset(seed=0)
        sim.place(np.array([0]), env.model.key_qpos)
        for _ in range(60):
            env.step(random.normal(0, noise, 28))
            pairs = env.model.geom_bodyid[env.data.contact.geom]
            down = {env.model.body(link).name.split("_")[-1] for floor, link in pairs if floor == 0}
            tall = env.data.body("pelvis").xpos[2] > 0.9 * env.model.key_qpos[0, 2]
            standing = down == {"foot"} and tall and env.data.body("torso").xmat[8] >= np.cos(np.radians(30))
            assert (sim.state().fallen[0], sim.state().standing[0]) == (bool(down - {"foot", "hand"}), standing)
            seen.add((bool(down - {"foot", "hand"}), "hand" in down, bool(standing)))
    assert {(False, False, True), (False, True, False), (True, True, False)} <= seen


@pytest.mark.parametrize(("name", "link", "radius"), [("location", "pelvis", 0.5), ("reach", "right_hand", 0.15)])
def test_goal_radius(name, link, radius):
    episodes = started(BUILT_IN[name], 2, shapes=BodyShape())
    for _ in range(5):
        episodes.step(np.zeros((2, 28)))
    state = episodes.sim.state()
    goal = state.link_position[:, LINKS.index(link)] + [[0, 0.99 * radius, 0], [1.01 * radius, 0, 0]]
    assert episodes.task.goal_reached(replace(state, goal=goal)).tolist() == [True, False]


@pytest.mark.parametrize(("missed_step", "success"), [(None, True), (15, True), (16, False), (45, False)])
def test_success_needs_every_step_of_the_final_second(missed_step, success):
    class Scripted(shapegym.Task):
        episode_seconds, reward_weights, steps = 1.5, {"alive": 1.0}, 0

        def start(self, body, random):
            return shapegym.Start(shapegym.standing_start(body, random))

        def reward_terms(self, state):
            return {"alive": state.uprightness}

        def goal_reached(self, state):
            self.steps += 1
            return np.array([self.steps != missed_step])

    episodes = started(Scripted, 1, shapes=BodyShape())
    steps = [episodes.step(np.zeros((1, 28))) for _ in range(45)]
    assert [step.truncated[0] for step in steps] == [False] * 44 + [True]
    assert [step.success[0] for step in steps] == [False] * 44 + [success]
