import json
import shutil
import subprocess
import sys
import time

import gymnasium as gym
import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import shapegym
from avatar.support.checkpoints import read_record
from shapegym.body.shape import BodyShape
from shapegym.cli import main
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import UNIVERSAL
from shapegym.tasks.getup import GetUp
from shapegym.training.curriculum import Curriculum
from shapegym.training.folder import CHECKPOINT_FILE, claimed
from shapegym.training.ppo import ShapePPO
from shapegym.training.recipe import Recipe, tuned_recipe

SMALL = ["--envs", "32", "--hidden", "32", "--shapes", "base", "--threads", "1"]


class Nod(shapegym.Task):
    episode_seconds = 1.0
    reward_weights = {"nod": 1.0}  # noqa: RUF012

    def start(self, body, random):
        return shapegym.Start(shapegym.standing_start(body, random))

    def reward_terms(self, state):
        return {"nod": -abs(state.angles[:, shapegym.JOINT_NAMES.index("neck_flex")] - 0.5)}

    def goal_reached(self, state):
        return state.standing


def test_it_learns_a_custom_task(tmp_path):
    shapegym.register_task("Nod-v0", Nod)
    main(["train", "Nod-v0", "--out", str(tmp_path), *SMALL, "--samples", "40000", "--gamma", "0.7"])
    policy = shapegym.load_policy(tmp_path)
    env = policy.wrap(gym.make("Nod-v0"))
    observation = env.reset(seed=1)[0]
    for _ in range(15):
        observation, reward, *_ = env.step(policy(observation))
    assert reward > -0.15  # holding still would cost 0.5
    assert policy.contract["trained_shapes"] == [[1, 1]]
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("rollout/return")
    curve = policy.contract["training"]["curve"]
    assert len(curve) > 10
    assert [(event.step, round(event.value, 2)) for event in logged] == [
        (point["samples"], pytest.approx(point["return"], abs=0.01)) for point in curve
    ]


def test_a_killed_run_resumes_from_its_checkpoint_with_its_settings(tmp_path):
    checkpoint, command = tmp_path / CHECKPOINT_FILE, ["train", "location", "--out", str(tmp_path)]
    arguments = [sys.executable, "-m", "shapegym.cli", *command, *SMALL, "--checkpoint-seconds", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while not checkpoint.exists() or read_record(checkpoint)["samples"] < 1500:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    before = read_record(checkpoint)["samples"]
    shapegym.load_policy(tmp_path)
    main([*command, "--resume", "--samples", str(before + 512)])
    record = read_record(checkpoint)
    assert (record["samples"], record["recipe"]["hidden"]) == (before + 512, [32])


def test_a_run_is_neither_overwritten_nor_resumed_as_another_task(tmp_path):
    main(["train", "reach", "--out", str(tmp_path), *SMALL, "--samples", "512"])
    stored = (tmp_path / CHECKPOINT_FILE).read_bytes()
    for arguments, message in [
        (["reach"], "already holds a run"),
        (["getup", "--resume"], "trains ShapeReach-v0"),
        (["reach", "--resume", "--hidden", "64"], "other layers"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(["train", *arguments, "--out", str(tmp_path)])
    assert (tmp_path / CHECKPOINT_FILE).read_bytes() == stored


def test_the_same_seed_trains_the_same_policy(tmp_path):
    for name in "ab":
        main(["train", "getup", "--out", str(tmp_path / name), *SMALL, "--samples", "1536"])
    first, second = (shapegym.load_policy(tmp_path / name).contract["reference"]["action"] for name in "ab")
    assert first == second


def test_a_run_that_diverges_keeps_its_checkpoint_and_its_policy(tmp_path, monkeypatch):
    train_reach(tmp_path, 16, "--shapes", "base")
    good = {name: (tmp_path / name).read_bytes() for name in (CHECKPOINT_FILE, "policy.onnx")}
    monkeypatch.setattr(ShapePPO, "set_exploration", lambda model: model.policy.log_std.data.fill_(float("nan")))
    with pytest.raises(SystemExit, match="training diverged"):
        train_reach(tmp_path, 32, "--resume")
    assert good == {name: (tmp_path / name).read_bytes() for name in good}


def test_the_curriculum_favours_the_failing_body_and_ends_without_aid():
    good, bad = BodyShape(), BodyShape(0.5, 0.5)
    episodes = Episodes(GetUp, 60, shapes=[good, bad])
    episodes.seed(range(60))
    curriculum = Curriculum(episodes, [good, bad], lift=0.5)
    for _ in range(200):
        curriculum.record(good, True, True)
        curriculum.record(bad, False, False)
    curriculum.apply(0.1)
    assert episodes.lift == {good: 0.0, bad: 0.5}
    episodes.reset()
    assert 40 < sum(episodes.shape(row) == bad for row in range(60)) < 58
    curriculum.apply(0.9)
    episodes.reset()
    assert not any(episodes.lift.values()) and episodes.sim.state().relative_height.max() < 0.8


def test_a_run_starts_from_anothers_networks(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    main(["train", "location", "--out", str(first), *SMALL, "--samples", "4096"])
    main(["train", "location", "--out", str(second), *SMALL, "--samples", "512", "--seed", "1", "--start", str(first)])
    weights = [load_file(run / CHECKPOINT_FILE)["policy/value_net.1.0.weight"].flatten() for run in (first, second)]
    assert torch.corrcoef(torch.stack(weights))[0, 1] > 0.99
    with pytest.raises(SystemExit, match="other layers"):
        main(["train", "reach", "--out", str(tmp_path / "third"), *SMALL, "--start", str(first)])


def test_large_latents_cost_their_mean_square_at_a_rising_price():
    recipe = Recipe(samples=192, envs=8, horizon=2, hidden=(16,), skills="universal", latent_limit=0.1, entropy=0.5)
    model = ShapePPO(shapegym.sb3.make_vec_env("location", 8, skills="universal"), recipe, "cpu")
    bias = model.policy.action_net[1][-1].bias
    bias.data.fill_(0.6)
    bonus = model.policy.evaluate_actions(torch.zeros(1, *model.observation_space.shape), torch.zeros(1, 24))[2]
    assert bonus.item() == pytest.approx(-0.36, abs=0.01) and torch.autograd.grad(bonus, bias)[0].max() < 0
    model.learn(recipe.samples)
    assert model.ent_coef > 0.7


TINY = ["--envs", "8", "--hidden", "8", "--horizon", "2", "--threads", "1"]


def train_reach(folder, samples, *arguments):
    main(["train", "reach", "--out", str(folder), *TINY, "--samples", str(samples), *map(str, arguments)])


def as_first_released(checkpoint):
    record = {key: value for key, value in read_record(checkpoint).items() if key not in ("skills", "trained_shapes")}
    save_file(
        {key: value.clone() for key, value in load_file(checkpoint).items()},
        checkpoint,
        {"shapegym": json.dumps(record)},
    )


@pytest.mark.parametrize(
    "command", ["train reach --shapes base --envs 2", "skills train", "tracker train", "tracker finetune walk"]
)
def test_a_folder_in_which_a_run_has_begun_is_refused(command, tmp_path):
    with claimed(tmp_path, False), pytest.raises(SystemExit, match="Another run is training"):
        main([*command.split(), "--out", str(tmp_path)])
    with claimed(tmp_path, False):
        assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.parametrize("released", [False, True])
def test_every_stages_bodies_count_as_trained_on(released, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_reach(first, 16, "--shapes", "corners")
    if released:
        as_first_released(first / CHECKPOINT_FILE)
    train_reach(second, 16, "--shapes", "base", "--start", first)
    train_reach(first, 32, "--shapes", "base", "--resume")
    train_reach(second, 32, "--shapes", "1.5,1", "0.75,1", "--resume")
    for folder, count in ((first, 5), (second, 7)):
        report = shapegym.evaluate(folder, shapes="corners", episodes=1, episode_seconds=1)
        assert "trained on 4 of these 4 bodies" in str(report)
        assert len(shapegym.load_policy(folder).contract["trained_shapes"]) == count


@pytest.mark.parametrize("released", [False, True])
def test_a_run_keeps_to_its_skills_wherever_the_two_are_moved(released, tmp_path):
    old, new = tmp_path / "old", tmp_path / "elsewhere/new"
    shutil.copytree(UNIVERSAL, old / "skills")
    train_reach(old / "runs/reach", 16, "--skills", old / "skills", "--shapes", "base")
    shutil.move(old, new)
    run = new / "runs/reach"
    if released:
        as_first_released(run / CHECKPOINT_FILE)
    assert shapegym.load_policy(run).skills.folder == new / "skills"
    stored = (run / "policy.onnx").read_bytes()
    for other in ("baseline", "None"):
        with pytest.raises(SystemExit, match="cannot resume with others"):
            train_reach(run, 32, "--resume", "--skills", other)
    assert (run / "policy.onnx").read_bytes() == stored
    train_reach(run, 32, "--resume")
    main(["export", str(run), str(tmp_path / "sent.onnx")])
    shutil.rmtree(new / "skills")
    with pytest.raises(FileNotFoundError, match="which are gone"):
        shapegym.evaluate(run)
    assert len(shapegym.evaluate(tmp_path / "sent.onnx", shapes="base", episodes=1, episode_seconds=1)) == 1


@pytest.mark.parametrize("skills", ["universal", "randomized"])
def test_a_task_of_ones_own_is_not_told_how_to_move(skills):
    recipe = tuned_recipe("Mine-v0", skills)
    assert recipe.skills == skills and not (recipe.smoothness or recipe.grip or recipe.calm or recipe.latent_limit)


def test_dynamics_reach_the_episodes_and_last_through_a_resume(tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(
        "shapegym.training.run.Curriculum", lambda own, *rest: used.append(own) or Curriculum(own, *rest)
    )
    train_reach(tmp_path, 16, "--shapes", "base", "--friction", "0.5", "1", "--sensor-noise", "0.01", "--noise", "0.1")
    train_reach(tmp_path, 32, "--resume", "--push", "1")
    first = {"friction": (0.5, 1), "noise": 0.01}
    assert [each.dynamics for each in used] == [shapegym.Dynamics(**first), shapegym.Dynamics(**first, push=1)]
    assert shapegym.load_policy(tmp_path).contract["training"]["recipe"]["noise"] == 0.1


@pytest.mark.parametrize(
    ("task", "measures"), [("steer", {"flight"}), ("strike", {"blow_speed", "final_jerk"}), ("terrain", {"final_jerk"})]
)
def test_a_default_recipe_over_skills_trains_resumes_and_is_scored(task, measures, tmp_path):
    command = ["train", task, "--out", str(tmp_path), *TINY, "--shapes", "base"]
    main([*command, "--skills", "universal", "--samples", "32"])
    main([*command, "--resume", "--samples", "48"])
    policy = shapegym.load_policy(tmp_path)
    env = policy.wrap(gym.make(policy.env_id))
    assert env.action_space.shape == policy(env.reset(seed=0)[0]).shape == (24 + 28 * (task == "terrain"),)
    report = shapegym.evaluate(policy, shapes="base", episodes=1, episode_seconds=1)
    assert set(report.by_body) & {"flight", "blow_speed", "final_jerk"} == measures and "skating" in report.by_body
    with pytest.raises(SystemExit, match="cannot resume with another"):
        main([*command, "--resume", "--residual", "0.1"])
