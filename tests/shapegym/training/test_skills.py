import shutil

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch

import avatar
import shapegym
from avatar.support.checkpoints import read_record
from shapegym.body.model import build_body
from shapegym.body.shape import SPLITS, BodyShape
from shapegym.cli import main
from shapegym.policies.skills import Skills
from shapegym.training.folder import CHECKPOINT_FILE
from shapegym.training.skills.distillation import StudentLearner
from shapegym.training.skills.layouts import tracker_layout
from shapegym.training.skills.postures import reaching
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.repertoire import read_clips
from shapegym.training.skills.rolling import faces_floor, rolled_into, simulated_roll
from shapegym.training.skills.tracker import TrackerLearner
from shapegym.training.skills.updates import HORIZON, Rollout

SMALL = "--shapes 1,1 --envs 64 --tracker-hidden 32 --student-hidden 32 --latent-size 4 --workers 1".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    samples = ["--tracker-samples", "2560", "--student-samples", "2560"]
    main(["skills", "train", "--out", str(folder), "--clips", str(clips), *SMALL, *samples])
    return folder


def test_a_run_resumes_where_it_stopped(run, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    with pytest.raises(SystemExit, match="already holds a run"):
        main(["skills", "train", "--out", str(tmp_path)])
    main(["skills", "train", "--out", str(tmp_path), "--resume", "--student-samples", "3840", "--shapes", "1.25,1"])
    assert Skills(tmp_path).contract["trained_shapes"] == [[1.25, 1], [1, 1]]
    before, after = (read_record(folder / CHECKPOINT_FILE) for folder in (run, tmp_path))
    assert after["samples"] == {"tracker": 2560, "student": 3840}
    assert after["curve"][:-1] == before["curve"]


def test_a_policy_refuses_skills_that_changed_under_it(run, tmp_path):
    skills, task = tmp_path / "skills", tmp_path / "task"
    shutil.copytree(run, skills)
    main(["train", "reach", "--skills", str(skills), "--out", str(task), "--envs", "8", "--samples", "128"])
    assert shapegym.load_policy(task).wrap(gym.make("ShapeReach-v0")).action_space.shape == (4,)
    main(
        [
            "skills",
            "train",
            "--out",
            str(tmp_path / "tuned"),
            "--start",
            str(run),
            "--tracker-samples",
            "0",
            "--student-samples",
            "1",
        ]
    )
    shutil.copy(tmp_path / "tuned/decoder.onnx", skills)
    with pytest.raises(ValueError, match="have changed"):
        shapegym.load_policy(task).wrap(gym.make("ShapeReach-v0"))


def toy_rollout(agent, reward):
    observation = 0.3 * torch.randn(HORIZON + 1, 40, sum(tracker_layout().values()))
    with torch.no_grad():
        target, log_probability = map(torch.stack, zip(*map(agent.act, observation[:-1], range(HORIZON)), strict=True))
    ends = torch.ones(HORIZON, 40)
    return Rollout(observation, target, log_probability, reward(observation[:-1], target), ends, 0 * ends)


def test_the_tracker_moves_toward_what_is_rewarded():
    torch.manual_seed(0)
    learner = TrackerLearner(SkillRecipe(tracker_hidden=(16,)), torch.device("cpu"))
    for _ in range(15):
        rollout = toy_rollout(learner.agent, lambda observation, target: 30 * target[..., 0])
        learner.update(rollout, 0.0)
    assert rollout.target[..., 0].mean() > 0.15


def test_the_student_passes_what_the_decoder_cannot_see_through_the_latent():
    torch.manual_seed(0)
    recipe = SkillRecipe(student_hidden=(32,), latent_size=4, nats=4)
    # This teacher bends the waist by a number that only the encoder observes, and that holds for five steps.
    teacher = torch.nn.Linear(sum(tracker_layout().values()), 28, bias=False)
    teacher.weight.data.zero_()
    teacher.weight.data[:, 19:47] = torch.eye(28)
    teacher.weight.data[0, 130] = 1.0
    learner = StudentLearner(recipe, teacher.forward, torch.device("cpu"))
    for _ in range(12):
        rollout = toy_rollout(learner.agent, lambda observation, target: target[..., 0])
        rollout.observation[..., 130] = rollout.observation[0, :, 130].clone()
        learner.update(rollout, 0.0)
    with torch.no_grad():
        seen = rollout.observation[0]
        bend = learner.agent.act(seen, 0)[0][:, 0] - seen[:, 19]
    assert np.corrcoef(bend, seen[:, 130])[0, 1] > 0.8


def test_notes_and_hidden_files_among_clips_are_passed_over(clips, tmp_path):
    shutil.copytree(clips, tmp_path, dirs_exist_ok=True)
    for name in ("README.txt", "._wave.npz", "settings.json"):
        (tmp_path / name).write_text("{}")
    assert [len(clip) for clip in read_clips(tmp_path)] == [90]


def test_an_encoder_of_another_decoder_is_refused(run, tmp_path):
    shutil.copy(run / "decoder.onnx", tmp_path)
    shutil.copy(Skills("universal").folder / "encoder.onnx", tmp_path)
    with pytest.raises(ValueError, match="not trained with the decoder"):
        shapegym.imitate(avatar.read_motion("walk").trim(0, 1), skills=tmp_path)


def test_a_folder_without_clips_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no motion file"):
        read_clips(tmp_path)


@pytest.mark.parametrize("shape", SPLITS["corners"], ids=str)
def test_generated_reaches_keep_the_feet_planted_and_the_weight_over_them(shape):
    model = build_body(shape).model
    data, feet, weight, hands = mujoco.MjData(model), [], [], []
    for qpos in reaching(build_body(shape), 20, np.random.default_rng(0)):
        data.qpos = qpos
        mujoco.mj_forward(model, data)
        feet.append(data.body("left_foot").xpos.copy())
        weight.append(data.subtree_com[1, 0])
        hands.append(data.body("right_hand").xpos[2])
    assert np.ptp(feet, axis=0).max() < 0.03 * shape.legs
    assert np.percentile(weight, 5) / shape.legs > -0.075 and np.percentile(weight, 95) / shape.legs < 0.155
    assert np.ptp(hands) > 0.4


@pytest.mark.parametrize("shape", [BodyShape(0.5, 0.5), BodyShape(0.5, 1.5), BodyShape()], ids=str)
def test_the_generated_roll_ends_on_the_front_where_the_get_up_begins(shape):
    roll = simulated_roll(build_body(shape))
    assert not faces_floor(roll[0]) and faces_floor(roll[-1])
    prone = np.array([[3.0, -2.0, 0.12, np.sqrt(0.5), 0, np.sqrt(0.5), 0, *np.zeros(28)]] * 2)
    joined = rolled_into(roll, prone)
    np.testing.assert_allclose(joined[len(roll) - 1], prone[0], atol=1e-9)
    assert np.abs(np.diff(joined[:, :7], axis=0)).max() < 0.2
