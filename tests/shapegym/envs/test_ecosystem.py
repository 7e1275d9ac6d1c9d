"""Gymnasium's and stable-baselines3's own tools, used as their manuals describe."""

import copy
import pickle
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from imageio_ffmpeg import count_frames_and_secs
from stable_baselines3 import PPO, SAC
from stable_baselines3.common import env_checker, env_util
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize, VecVideoRecorder

import avatar
import shapegym.sb3
from shapegym import BodyShape

IDS = ["ShapeGetUp-v0", "ShapeLocation-v0", "ShapeReach-v0"]


@pytest.mark.parametrize("env_id", IDS)
def test_both_checkers_pass_without_warnings(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # Gymnasium's render check opens a window, so tests/shapegym/sim runs it on a virtual screen.
        check_env(gym.make(env_id).unwrapped, skip_render_check=True)
        env_checker.check_env(gym.make(env_id, render_mode="rgb_array", width=32, height=32), skip_render_check=False)
        env_checker.check_env(shapegym.ShapeConditioning(shapegym.ShapeRandomization(gym.make(env_id))))


def test_a_wrapped_env_is_remade_from_its_spec():
    env = shapegym.ShapeConditioning(shapegym.ShapeRandomization(gym.make("ShapeReach-v0"), shapes="corners"))
    np.testing.assert_array_equal(gym.make(env.spec).reset(seed=3)[0], env.reset(seed=3)[0])


def test_gymnasium_vector_wrappers():
    envs = gym.make_vec("ShapeGetUp-v0", 3, episode_seconds=1)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.wrappers.vector.NormalizeObservation(envs))
    envs = gym.wrappers.vector.DictInfoToList(envs)
    envs.reset(seed=0)
    steps = [envs.step(np.zeros((3, 28))) for _ in range(61)]
    for first, last in ((0, 29), (31, 60)):
        assert steps[last][4][2]["episode"]["l"] == 30 and steps[last][4][2]["shape"] == shapegym.BodyShape()
        assert steps[last][4][2]["episode"]["r"] == pytest.approx(sum(step[1][2] for step in steps[first : last + 1]))


@pytest.mark.parametrize("view", ["single", "batch"])
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(PPO, {"n_steps": 32, "batch_size": 32}), (SAC, {"learning_starts": 50, "buffer_size": 200, "batch_size": 8})],
)
def test_stock_algorithms_train(view, algorithm, options):
    env = gym.make("ShapeReach-v0") if view == "single" else VecNormalize(shapegym.sb3.make_vec_env("reach", 2))
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", **options)
    before = model.policy.parameters_to_vector()
    after = model.learn(64).policy.parameters_to_vector()
    assert np.isfinite(after).all() and not np.array_equal(before, after)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isfinite(evaluate_policy(model, model.get_env(), n_eval_episodes=2)[0])


@pytest.mark.parametrize(("env_id", "bootstrapped"), [("ShapeGetUp-v0", True), ("ShapeLocation-v0", False)])
def test_ppo_bootstraps_time_outs_but_not_falls(env_id, bootstrapped):
    env = shapegym.sb3.make_vec_env(env_id, 2, episode_seconds=1 if bootstrapped else 10)
    model = PPO("MlpPolicy", env, n_steps=64, batch_size=128, n_epochs=1, gamma=0.5, seed=0, device="cpu")
    torch.nn.init.zeros_(model.policy.value_net.weight)
    torch.nn.init.constant_(model.policy.value_net.bias, 100.0)
    steps = []
    model.learn(128, lambda local, _: steps.append((local["rewards"].copy(), local["dones"].copy())) or True)
    rewards, dones = map(np.array, zip(*steps, strict=True))
    assert dones.any()
    np.testing.assert_allclose(model.rollout_buffer.rewards - rewards, 50.0 * dones * bootstrapped, atol=1e-4)


def test_subprocess_workers_need_no_import_and_their_policy_exports(tmp_path):
    def make():
        return shapegym.ShapeConditioning(gym.make("shapegym:ShapeReach-v0", legs=1.5))

    env = VecNormalize(env_util.make_vec_env(make, 2, vec_env_cls=SubprocVecEnv))
    try:
        model = PPO("MlpPolicy", env, n_steps=32, n_epochs=1, device="cpu").learn(64)
        env.env_method("set_shapes", [shapegym.BodyShape(2, 1)])
        shapegym.sb3.export_policy(model, tmp_path / "policy.onnx")
    finally:
        env.close()
    contract = shapegym.load_policy(tmp_path).contract
    assert contract["conditioning"] and contract["trained_shapes"] == [[1.5, 1], [2, 1]]


def test_the_id_with_its_module_needs_no_import_and_stepping_needs_no_opengl(python):
    code = """import sys, gymnasium as gym
env = gym.make("shapegym:ShapeReach-v0", render_mode="rgb_array")
env.reset(); env.step(env.action_space.sample()); env.close()
print(sorted({"OpenGL", "torch", "matplotlib", "onnxruntime", "shapegym.render.display"} & set(sys.modules)))"""
    assert python("-c", code, MUJOCO_GL="disable") == "[]\n"


def test_record_video(tmp_path):
    env = gym.make("ShapeReach-v0", render_mode="rgb_array", width=64, height=48)
    env = gym.wrappers.RecordVideo(env, tmp_path / "videos")
    env.reset(seed=0)
    for _ in range(5):
        env.step(np.zeros(28))
    env.close()
    (video,) = (tmp_path / "videos").glob("*.mp4")
    assert count_frames_and_secs(video)[0] in (5, 6)


def test_sb3_video_recorder(tmp_path):
    env = shapegym.sb3.make_vec_env("reach", 2, render_mode="rgb_array")
    env = VecVideoRecorder(env, str(tmp_path), lambda step: step == 0, video_length=2)
    env.reset()
    for _ in range(2):
        env.step(np.zeros((2, 28)))
    env.close()
    assert count_frames_and_secs(next(tmp_path.glob("*.mp4")))[0] >= 2


@pytest.fixture(params=["ShapeReach-v0", "ShapeTrack-v0"])
def made(request, tmp_path, monkeypatch):
    """An id and its keywords."""
    if request.param != "ShapeTrack-v0":
        return request.param, {}
    monkeypatch.chdir(tmp_path)
    avatar.write_motion(avatar.read_motion("walk").trim(0, 1.0), "clip.npz")
    return request.param, {"motions": [Path("clip.npz"), str(tmp_path / "clip.npz")]}


def test_a_spec_survives_json(made):
    env_id, options = made
    env = gym.make(env_id, shape=BodyShape(), **options)
    env = shapegym.SkillActions(shapegym.ShapeRandomization(env, weights={BodyShape(): 1, BodyShape(1.25, 1): 9}))
    envs = gym.make_vec(env_id, 2, shapes=[BodyShape(1.25, 1)], weights=np.ones(1), **options)
    for original, make in ((env, gym.make), (envs, gym.make_vec)):
        remade = make(EnvSpec.from_json(original.spec.to_json()))
        np.testing.assert_array_equal(remade.reset(seed=3)[0], original.reset(seed=3)[0])


def test_the_spec_of_a_users_task_imports_it_in_another_process(squat, python, root):
    code = "import gymnasium as gym, sys; print(gym.make(gym.envs.registration.EnvSpec.from_json(sys.argv[1])))"
    paths = f"{root}:{root / 'scripts/examples'}"
    assert squat in python("-c", code, gym.make(squat).spec.to_json(), PYTHONPATH=paths)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_collects_a_dataset_and_recovers_its_environment(made, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make(made[0], max_episode_steps=3, **made[1]))
    first = env.reset(seed=0)[0]
    for _ in range(3):
        env.step(np.zeros(28, np.float32))
    dataset = env.create_dataset("standing-v0")
    assert dataset.total_steps == 3
    np.testing.assert_array_equal(dataset.recover_environment().reset(seed=0)[0], first)


@pytest.mark.parametrize("mode", [None, "vector_entry_point", "sync"])
def test_numpy_to_torch_converts_whole_episodes(made, mode):
    pytest.importorskip("array_api_compat")
    options = made[1] | {"max_episode_steps": 2}
    if mode:
        env = gym.wrappers.vector.NumpyToTorch(gym.make_vec(made[0], 2, mode, **options))
    else:
        env = gym.wrappers.NumpyToTorch(gym.make(made[0], **options))
    observation, info = env.reset(seed=0, options={"shape": BodyShape()})
    assert isinstance(observation, torch.Tensor) and np.all(info["shape"] == BodyShape())
    steps = [env.step(torch.zeros(env.action_space.shape)) for _ in range(2)]
    assert [bool(np.all(np.asarray(step[3]))) for step in steps] == [False, True]


@pytest.mark.parametrize("skills", [None, "universal"])
def test_max_episode_steps_cuts_a_batch_as_it_does_one_environment(made, skills):
    options = made[1] | {"max_episode_steps": 2, "skills": skills}
    ends = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec(made[0], 2, mode, **options)
        envs.reset(seed=0)
        steps = [envs.step(np.zeros(envs.action_space.shape)) for _ in range(5)]
        ends.append([step[3].tolist() for step in steps])
        assert not np.any(steps[1][4].get("is_success", False))
    assert ends[0] == ends[1] == [[cut, cut] for cut in (False, True, False, False, True)]


def test_episode_statistics_over_tensors(made):
    envs = gym.make_vec(made[0], 2, tensors=True, max_episode_steps=2, **made[1])
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    steps = [envs.step(torch.zeros(2, 28)) for _ in range(5)]
    statistics, reward = steps[4][4]["episode"], steps[4][1]
    assert statistics["l"].tolist() == [2, 2] and envs.episode_count == 4
    np.testing.assert_allclose(statistics["r"], (steps[3][1] + reward).numpy(), rtol=1e-6)
    for result in (
        np.float64(0.5) * reward,
        reward.float() + 1,
        copy.deepcopy(reward),
        pickle.loads(pickle.dumps(reward)),
    ):
        assert type(result) is torch.Tensor


def test_sb3_resets_again_after_refusing_options():
    env = shapegym.sb3.make_vec_env("reach", 2, shapes="base")
    env.set_options({"shape": BodyShape()})
    with pytest.raises(ValueError, match="no reset options"):
        env.reset()
    assert len(env.reset()) == 2
