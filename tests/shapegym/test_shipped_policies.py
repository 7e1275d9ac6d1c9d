"""The weights that ship do their tasks: in the environments, under other physics, and in plain MuJoCo."""

import runpy

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from imageio_ffmpeg import count_frames_and_secs

import shapegym
from shapegym.cli import main
from shapegym.envs.policy import shipped_policies

every_task = pytest.mark.parametrize("task", ["getup", "location", "reach"])


@pytest.mark.parametrize("name", shipped_policies())
def test_it_reproduces_its_reference(name):
    policy = shapegym.load_policy(name)
    reference = policy.contract["reference"]
    np.testing.assert_allclose(policy(reference["observation"]), reference["action"], atol=1e-3)


@every_task
@pytest.mark.parametrize("integrator", ["discrete", "implicitfast"])
def test_it_succeeds_across_the_grid(task, integrator):
    # Floors for a small sample; the model cards hold the full benchmark.
    floor = 0.93 if integrator == "discrete" else {"getup": 0.93, "location": 0.8, "reach": 0.85}[task]
    report = shapegym.evaluate(f"{task}/direct", episodes=2, seed=2027, integrator=integrator)
    assert report.success >= floor and not report.columns["diverged"].any(), report
    assert report.trained_shapes == shapegym.BODY_SHAPES


@every_task
def test_the_best_policy_succeeds_and_moves_naturally(task):
    report = shapegym.evaluate(task, shapes=[*shapegym.SPLITS["corners"], *shapegym.sample_avatars(2, 99)], episodes=4)
    assert report.success >= 0.85 and shapegym.load_policy(task).skills.name == "universal", report
    assert np.median(report.columns["final_jerk"]) < 40
    if task == "location":
        assert report.mean("jerk_ratio") < 1.5 and report.mean("skating") < 0.1 and report.mean("posture") > 0.9


def test_the_steering_policy_follows_commands_and_runs():
    report = shapegym.evaluate("steer", shapes=[shapegym.BodyShape(), *shapegym.sample_avatars(1, 99)], episodes=6)
    assert report.success >= 0.8 and report.mean("flight") > 0.1 and report.mean("elbow_bend") > 60, report


@pytest.mark.parametrize("method", ["baseline", "randomized", "shape-aware"])
def test_the_papers_policies_do_their_tasks_on_the_base_body(method):
    reports = [
        shapegym.evaluate(f"{task}/{method}", shapes="base", episodes=6) for task in ("getup", "location", "reach")
    ]
    assert np.mean([report.success for report in reports]) > 0.7


@every_task
def test_the_best_policy_runs_in_the_single_env(task):
    policy = shapegym.load_policy(task)
    env, successes = policy.wrap(gym.make(policy.env_id, legs=1.3, arms=0.9)), 0
    for seed in range(3):
        observation, info = env.reset(seed=seed)
        while "is_success" not in info:
            observation, _, _, _, info = env.step(policy(observation))
        successes += info["is_success"]
    assert successes >= 2


@every_task
@pytest.mark.parametrize("method", ["", "/direct"], ids=["best", "direct"])
def test_exported_files_do_the_task_in_plain_mujoco(task, method, root, tmp_path):
    example = runpy.run_path(root / "scripts/examples/drive_exported.py")
    main(["export", task + method, str(tmp_path / "policy.onnx")])
    main(["export", "1.25,0.75", str(tmp_path / "body.xml")])
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "body.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    goal = np.array([0.6, -0.5, 1.4] if task == "reach" else [-2.0, 2.5, 0.0])
    if task == "getup":
        data.qpos[2:7] = 0.2, np.sqrt(0.5), 0, -np.sqrt(0.5), 0
        mujoco.mj_step(model, data, 60)
        assert data.body("head").xpos[2] < 0.3
    held = []
    for _ in example["drive"](str(tmp_path / "policy.onnx"), model, data, goal, 8):
        standing = data.qpos[2] > 0.9 * model.key_qpos[0, 2] and data.body("torso").xmat[8] > 0.866
        near = np.linalg.norm(goal[:2] - data.qpos[:2]) < 0.5
        touching = np.linalg.norm(goal - data.body("right_hand").xpos) < 0.15
        held.append({"getup": standing, "location": standing and near, "reach": touching}[task])
    assert not held[0] and all(held[-30:])


@every_task
def test_the_documented_observation_is_the_environments(task, root, tmp_path):
    observe = runpy.run_path(root / "scripts/examples/drive_exported.py")["observe"]
    main(["export", "1.25,0.75", str(tmp_path / "body.xml")])
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "body.xml"))
    policy = shapegym.load_policy(f"{task}/direct")
    env = policy.wrap(gym.make(policy.env_id, legs=1.25, arms=0.75))
    observation = env.reset(seed=0)[0]
    goal = np.zeros(3) if task == "getup" else env.unwrapped.goal
    for _ in range(40):
        observation = env.step(policy(observation))[0]
        documented = observe(model, env.unwrapped.data, goal, policy.contract["observation_layout"])
        np.testing.assert_allclose(documented, observation, atol=1e-5)


def test_the_demo_writes_a_video_when_there_is_no_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shapegym.cli.demo.has_screen", lambda: False)
    monkeypatch.setattr("shapegym.playback.show.frame_range", lambda takes, start, stop: range(3))
    main(["demo"])
    assert count_frames_and_secs("shapegym-demo.mp4")[0] == 2 * 3  # the dance, then the kick
