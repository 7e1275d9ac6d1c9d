"""The single, vector and SB3 views: their conventions, their agreement, and bad input."""

import copy
import multiprocessing
import pickle

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import shapegym
import shapegym.sb3
from shapegym import BODY_SHAPES, BodyShape

IDS = ["ShapeGetUp-v0", "ShapeLocation-v0", "ShapeReach-v0"]
REST = np.zeros(28, np.float32)


@pytest.fixture(params=[*IDS, "custom"])
def env_id(request, squat):
    return squat if request.param == "custom" else request.param


def act(observation):
    """A rough policy that depends only on the observation, so that every view gets the same actions."""
    return 0.5 * np.sin(1000 * observation[..., 16:44])


def episodes_of_single(env_id, seed, steps):
    env = shapegym.ShapeConditioning(shapegym.ShapeRandomization(gym.make(env_id, episode_seconds=1)))
    observation, trace = env.reset(seed=seed)[0], []
    for _ in range(steps):
        observation, reward, terminated, truncated, info = env.step(act(observation))
        trace.append((observation.tobytes(), np.float32(reward), terminated, truncated, info.get("shape")))
        if terminated or truncated:
            observation = env.reset()[0]
    return trace


def episodes_of_vector(env_id, count, steps, threads=1):
    envs = gym.make_vec(env_id, count, randomize=True, conditioning=True, episode_seconds=1, threads=threads)
    observation, traces, ended = envs.reset(seed=5)[0], [[] for _ in range(count)], np.zeros(count, bool)
    while min(map(len, traces)) < steps:
        observation, reward, terminated, truncated, info = envs.step(act(observation))
        assert not (reward[ended].any() or terminated[ended].any() or truncated[ended].any())
        for i in np.flatnonzero(~ended):
            shape = info["shape"][i] if terminated[i] or truncated[i] else None
            traces[i].append((observation[i].tobytes(), np.float32(reward[i]), terminated[i], truncated[i], shape))
        ended = terminated | truncated
    return [trace[:steps] for trace in traces]


def episodes_of_sb3(env_id, count, steps):
    envs = shapegym.sb3.make_vec_env(env_id, count, seed=5, randomize=True, episode_seconds=1, threads=1)
    observation, traces = envs.reset(), [[] for _ in range(count)]
    for _ in range(steps):
        observation, reward, done, infos = envs.step(act(observation))
        for i, info in enumerate(infos):
            last, timeout = info.get("terminal_observation", observation[i]), info.get("TimeLimit.truncated", False)
            traces[i].append((last.tobytes(), reward[i], done[i] and not timeout, timeout, info.get("shape")))
    return traces


def test_the_three_views_give_the_same_episodes(env_id):
    singles = [episodes_of_single(env_id, 5 + i, 70) for i in range(3)]
    assert len({step[4] for trace in singles for step in trace}) > 3
    assert episodes_of_vector(env_id, 3, 70) == singles
    assert episodes_of_sb3(env_id, 3, 70) == singles


def test_neither_threads_nor_batch_size_change_an_episode():
    few = episodes_of_vector("ShapeGetUp-v0", 6, 35)
    assert episodes_of_vector("ShapeGetUp-v0", 6, 35, threads=3) == few
    assert episodes_of_vector("ShapeGetUp-v0", 66, 35, threads=2)[:6] == few
    assert few[0] != few[1]


def test_spaces_are_the_same_for_all_bodies_and_conditioning_starts_with_the_scales():
    envs = gym.make_vec("ShapeReach-v0", 70, shapes=BODY_SHAPES, conditioning=True)
    observation, info = envs.reset(seed=0)
    assert observation.dtype == np.float32 and list(info["shape"]) == [*BODY_SHAPES] * 2
    assert observation[:35, -8:-6].tolist() == [[shape.legs, shape.arms] for shape in BODY_SHAPES]
    plain = gym.make("ShapeReach-v0", legs=0.5, arms=0.5)
    assert plain.observation_space == gym.make("ShapeReach-v0").observation_space
    np.testing.assert_array_equal(plain.reset(seed=0)[0], observation[0, :-8])


def test_a_shape_given_at_reset_stays_until_changed():
    env, shape = gym.make("ShapeReach-v0"), BodyShape(0.6, 1.1)
    env.reset(seed=0, options={"shape": shape})
    assert env.reset()[1]["shape"] == shape
    assert env.unwrapped.model.body("left_shin").pos[2] == pytest.approx(-0.4 * 0.6)


def test_model_and_data_are_current_after_each_step_and_change_of_body():
    env = shapegym.ShapeRandomization(gym.make("ShapeReach-v0"))
    for seed in range(3):
        env.reset(seed=seed)
        observation = env.step(REST + 0.1)[0]
        model, data = env.unwrapped.model, env.unwrapped.data
        fresh = mujoco.MjData(model)
        fresh.qpos = data.qpos
        mujoco.mj_kinematics(model, fresh)
        np.testing.assert_allclose(data.xpos, fresh.xpos)
        assert observation[0] == pytest.approx(data.body("pelvis").xpos[2])
        assert observation[-1] == pytest.approx(env.unwrapped.goal[2] - data.body("right_hand").xpos[2])


def test_reward_is_the_weighted_sum_of_its_terms(env_id):
    env = gym.make(env_id, reward_weights={"action_change": -7})
    env.reset(seed=0)
    _, reward, _, _, info = env.step(REST + 0.2)
    weights = {**env.unwrapped.episodes.task.reward_weights, "action_change": -7}
    assert reward == pytest.approx(sum(weights[name] * term for name, term in info["reward_terms"].items()))


def test_a_fall_terminates_and_a_time_out_truncates():
    for env_id, terminates in (("ShapeLocation-v0", True), ("ShapeGetUp-v0", False)):
        env, steps, over = gym.make(env_id, episode_seconds=3), 0, False
        env.reset(seed=0)
        while not over:
            _, _, terminated, truncated, info = env.step(REST + 0.5)
            steps, over = steps + 1, terminated or truncated
        assert (terminated, truncated, steps < 90) == (terminates, not terminates, terminates)
        assert info["is_success"] is False and info["diverged"] is False and info["shape"] == BodyShape()
        with pytest.raises(gym.error.ResetNeeded):
            env.step(REST)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("view", ["single", "vector", "sb3"])
def test_a_copy_continues_exactly_and_independently(view, clone):
    options = {"episode_seconds": 1}
    env = {
        "single": lambda: gym.wrappers.Autoreset(shapegym.ShapeRandomization(gym.make("ShapeReach-v0", **options))),
        "vector": lambda: gym.make_vec("ShapeReach-v0", 2, randomize=True, **options),
        "sb3": lambda: shapegym.sb3.make_vec_env("ShapeReach-v0", 2, randomize=True, **options),
    }[view]()
    action = REST + 0.1 if view == "single" else np.full((2, 28), 0.1)
    env.reset()
    env.step(action)
    twin = clone(env)
    expected = [env.step(action)[0] for _ in range(40)]
    np.testing.assert_array_equal([twin.step(action)[0] for _ in range(40)], expected)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.where(np.arange(28) == 3, np.nan, 0), "finite, but entry 3"),
        (REST + np.inf, "finite"),
        (np.zeros(27), r"shape \(27,\), but must have shape \(28,\)"),
        (np.zeros((1, 28)), "shape"),
        (0.0, "shape"),
        (None, "shape"),
    ],
)
def test_a_bad_action_is_refused_and_changes_nothing(action, message):
    env, control = gym.make("ShapeReach-v0"), gym.make("ShapeReach-v0")
    for each in (env, control):
        each.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(action)
    np.testing.assert_array_equal(env.step(REST)[0], control.step(REST)[0])


@pytest.mark.parametrize("make", [gym.make_vec, shapegym.sb3.make_vec_env])
def test_a_batch_refuses_bad_steps_and_stays_usable(make):
    envs, actions = make("ShapeReach-v0", 3), np.zeros((3, 28))
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(actions)
    envs.reset()
    with pytest.raises(ValueError, match="environment 2"):
        envs.step(actions + np.array([[0], [0], [np.nan]]))
    with pytest.raises(ValueError, match=r"\(3, 28\)"):
        envs.step(REST)
    envs.step(actions)
    assert envs.episodes.clock.tolist() == [1, 1, 1]


def test_a_step_before_reset_and_an_impossible_body_leave_the_env_usable():
    env = gym.make("ShapeReach-v0", legs=1.5)
    for each in (env, env.unwrapped):
        with pytest.raises(gym.error.ResetNeeded):
            each.step(REST)
    env.reset()
    with pytest.raises(ValueError, match="cannot stand"):
        env.reset(options={"shape": BodyShape(0.3, 3)})
    env.step(REST)
    assert env.reset()[1]["shape"] == BodyShape(1.5, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"legs": -1}, "legs must be"),
        ({"reward_weights": {"efort": 1}}, "no reward term 'efort'.*effort"),
        ({"reward_weights": {"effort": np.nan}}, "finite"),
        ({"episode_seconds": 0}, "episode_seconds"),
        ({"integrator": "rk4"}, "implicitfast"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_options_are_named(options, message):
    for make in (gym.make, gym.make_vec, shapegym.sb3.make_vec_env):
        with pytest.raises(ValueError, match=message):
            make("ShapeReach-v0", **options)


def test_actions_beyond_the_box_are_clipped():
    results = []
    for size in (1, 50):
        env = gym.make("ShapeReach-v0")
        env.reset(seed=0)
        results.append(env.step(REST + size)[0])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("speed", [np.nan, 1e12, 1e5])
def test_divergence_ends_only_its_own_episode_and_writes_no_log(speed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    envs, control = (gym.make_vec("ShapeGetUp-v0", 3, threads=1) for _ in range(2))
    for each in (envs, control):
        each.reset(seed=0)
    envs.episodes.sim.qvel[1, 6:] = speed
    for step in range(3):
        observation, reward, terminated, _, info = envs.step(np.zeros((3, 28)))
        np.testing.assert_array_equal(observation[::2], control.step(np.zeros((3, 28)))[0][::2])
        assert envs.observation_space.contains(observation) and np.isfinite(reward).all()
        assert terminated.tolist() == [False, step == 0, False]
        if step == 0:
            assert info["diverged"].tolist() == [False, True, False] and not info["is_success"].any()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("field", ["qpos", "qvel", "ctrl", "xfrc_applied"])
def test_a_write_to_data_or_the_goal_is_an_error_and_changes_nothing(field):
    env, control = gym.make("ShapeReach-v0").unwrapped, gym.make("ShapeReach-v0")
    for each in (env, control):
        each.reset(seed=0)
    getattr(env.data, field)[1] += 1
    with pytest.raises(ValueError, match="data was written to"):
        env.step(REST)
    with pytest.raises(ValueError, match="read-only"):
        env.goal[0] = 1
    mujoco.mj_forward(env.model, env.data)
    np.testing.assert_array_equal(env.step(REST)[0], control.step(REST)[0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_threaded_batch_answers_in_a_forked_child():
    envs = gym.make_vec("ShapeReach-v0", 4, threads=2)
    envs.reset(seed=0)
    context, actions = multiprocessing.get_context("fork"), np.zeros((4, 28))
    ours, theirs = context.Pipe()

    def child():
        with pytest.raises(RuntimeError, match="forked"):
            envs.step(actions)
        theirs.send(copy.deepcopy(envs).step(actions)[0])

    process = context.Process(target=child, daemon=True)
    process.start()
    assert ours.poll(30)
    np.testing.assert_array_equal(ours.recv(), envs.step(actions)[0])
    process.join()
