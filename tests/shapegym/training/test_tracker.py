"""The tracker's networks, its syllabus, and its commands at small sizes."""

import multiprocessing

import numpy as np
import pytest
import torch

import avatar
import shapegym
from avatar.support.checkpoints import read_record
from shapegym import BodyShape
from shapegym.body.mirror import HINGES, SCALAR, VECTOR, pair
from shapegym.cli import main
from shapegym.motions.clips import resolve_clips
from shapegym.training import mirror
from shapegym.training.symmetric import EvenOdd, SymmetricPerceptron
from shapegym.training.tracker.collector import Collector, Rollout
from shapegym.training.tracker.learner import Learner
from shapegym.training.tracker.recipe import TrackerRecipe
from shapegym.training.tracker.run import TrackerRun
from shapegym.training.tracker.syllabus import Syllabus

SMALL = "--motions walk --shapes base 1.5,1 --avatars 0 --envs 32 --actor-hidden 64 --critic-hidden 16 --threads 1"


def mirrored(values, by):
    return values[:, by.order] * torch.tensor(by.signs, dtype=torch.float32)


@pytest.mark.parametrize("output", [mirror.ACTION, mirror.unchanged(1)], ids=["action", "value"])
def test_a_mirrored_input_gives_the_mirrored_output(output):
    inputs = mirror.joined([HINGES, VECTOR, pair(VECTOR), pair(VECTOR), SCALAR])
    parts, values = EvenOdd(inputs), torch.randn(5, 44)
    network = SymmetricPerceptron(parts.widths, (32, 16), output, gain=1.0)
    torch.testing.assert_close(parts(values).norm(dim=1), values.norm(dim=1))
    result = network(parts(values))
    torch.testing.assert_close(network(parts(mirrored(values, inputs))), mirrored(result, output))
    assert result.std(dim=0).min() > 0.01


def test_returns_stop_at_a_failure_and_continue_past_a_cut():
    learner = Learner(TrackerRecipe(actor_hidden=(8,), critic_hidden=(8,), gamma=0.5, gae_lambda=1.0))
    learner._value = lambda features: features[:, 0]
    ended, failed = torch.tensor([[[1, 1, 0], [0, 0, 0]], [[1, 0, 0], [0, 0, 0]]], dtype=torch.bool)
    actions, final = torch.zeros(2, 3, 28), torch.tensor([[8.0], [2.0], [2.0], [2.0]])
    rollout = Rollout(torch.rand(2, 3, 1), actions, actions, torch.ones(2, 3), ended, failed, final, torch.ones(28))
    batch = learner.prepare(rollout)
    reward = 1.5  # scaled so that earning 1 for ever is worth 3
    last = reward + 0.5 * 2
    assert batch.value.tolist() == pytest.approx([reward, reward + 0.5 * 8, reward + 0.5 * last, last, last, last])


def test_episodes_start_mostly_before_where_a_clip_is_lost():
    syllabus, base, random = Syllabus(resolve_clips(["walk", "reach"])), BodyShape(), np.random.default_rng(0)
    syllabus.record([(base, 0, 0.0, 1.0, False), (base, 1, 0.0, 1.0, False), (base, 1, 0.5, 1.0, True)] * 40)
    clips, phases = syllabus.draw([base] * 2000, random)
    assert (clips == 1).mean() > 0.6 and phases.min() == 0 and phases.max() < 1
    assert (syllabus.draw([BodyShape(2, 1)] * 2000, random)[0] == 1).mean() < 0.5


def test_bodies_rotate_through_the_simulations(monkeypatch):
    monkeypatch.setattr("shapegym.training.tracker.collector._STEPS_A_BODY", 120)
    shapes = [BodyShape(legs, 1) for legs in (1, 0.75, 1.25, 1.5, 1.75)]
    collector = Collector(Syllabus(resolve_clips(avatar.read_motion("walk").trim(0, 1))), shapes, 10, (0,), at_once=2)
    actor, present = Learner(TrackerRecipe(actor_hidden=(8,), critic_hidden=(8,))).actor, []
    for _ in range(4):
        collector.collect(actor, torch.zeros(28), range(60))
        present.append({collector.episodes.shape(row) for row in range(10)})
    assert all(len(now) == 3 and BodyShape() in now for now in present) and set().union(*present) == set(shapes)


def test_a_run_learns_resumes_and_is_a_policy(tmp_path, capsys):
    out = ["--out", str(tmp_path)]
    main(
        [
            "tracker",
            "train",
            *SMALL.split(),
            *out,
            *["--samples", "30000", "--distilled-samples", "30000"],
            "--rising-samples",
            "1",
        ]
    )
    with pytest.raises(SystemExit, match="already holds a run"):
        main(["tracker", "train", *SMALL.split(), *out])
    main(["tracker", "train", "--resume", "--samples", "32000", "--threads", "1", *out])
    assert read_record(tmp_path / "checkpoint.safetensors")["samples"] == 42 * 32 * 24
    report, limp = (
        shapegym.evaluate(policy, "track", motions="walk", shapes="base")
        for policy in (tmp_path, lambda observation: np.zeros((len(observation), 28)))
    )
    assert report[0]["seconds"] > limp[0]["seconds"]
    assert (report.trained_pieces, report.trained_shapes) == (1, (BodyShape(),))


def test_finetuning_starts_from_the_shipped_tracker_and_keeps_its_skills(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("shapegym.training.tracker.finetune._REHEARSED_STEPS", 8)
    clip = tmp_path / "mine.bvh"
    avatar.write_motion(avatar.read_motion("crouch").mirror().trim(0, 2), clip)
    out, keep = ["--out", str(tmp_path / "run")], ["--keep", "walk"]
    main(["tracker", "finetune", str(clip), "--shapes", "1.1,0.9", "--minutes", "0", "--threads", "1", *keep, *out])
    assert "mine.bvh on legs 1.1, arms 0.9" in capsys.readouterr().out
    report = shapegym.evaluate(tmp_path / "run", motions=["walk", "punch", clip], shapes=BodyShape(1.1, 0.9))
    assert report.success == 1 and report.trained_pieces == 1 and len(report.trained_shapes) == 1
    before, after = (shapegym.load_policy(name).contract for name in ("track", tmp_path / "run"))
    assert set(before["trained_clips"]) < set(after["trained_clips"])


def test_a_run_is_saved_beside_a_folder_named_like_a_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk").mkdir()
    recipe = TrackerRecipe(("reach",), ("base",), 0, actor_hidden=(8,), critic_hidden=(8,))
    TrackerRun(recipe, threads=1).save(tmp_path / "run")
    assert read_record(tmp_path / "run/checkpoint.safetensors")["samples"] == 0


def test_worker_processes_feed_a_learner_on_a_device(tmp_path):
    sizes = {"envs": 256, "horizon": 8, "actor_hidden": (64,), "critic_hidden": (16,), "rising_samples": 0}
    recipe = TrackerRecipe(("walk",), ("base", "1.5,1"), 0, samples=16_000, distilled_samples=10_000, **sizes)
    run = TrackerRun(recipe, threads=2, device=torch.device("cpu"))
    before = run.learner.average.network.even[-1].weight.clone()
    run.train(tmp_path, minutes=np.inf, checkpoint_seconds=np.inf)
    record = read_record(tmp_path / "checkpoint.safetensors")
    assert 16_000 <= record["samples"] < 16_000 + 2 * 256 * 8
    losses, rates = ([point[name] for point in record["curve"]] for name in ("losses_a_minute", "rate"))
    assert record["curve"][-1]["kl"] > 0 and min(rates) > 0 and losses[-1] < max(losses)
    assert np.ptp(record["failure"]) > 0 and not torch.equal(before, run.learner.average.network.even[-1].weight)
    assert not multiprocessing.active_children()
