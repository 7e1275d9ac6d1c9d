"""Distilling the tracker into an embedding."""

import numpy as np
import pytest
import torch

import avatar
import shapegym
from avatar.support.checkpoints import read_record
from shapegym import BodyShape
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.cli import main
from shapegym.motions.clips import resolve_clips
from shapegym.policies.skills import HOLD, Skills
from shapegym.training.networks import block_slices
from shapegym.training.tracker.clips import generated_reaches
from shapegym.training.tracker.collector import Collector
from shapegym.training.tracker.recovering import Recovering
from shapegym.training.tracker.syllabus import Syllabus


@pytest.fixture
def options(tmp_path):
    (tmp_path / "clips").mkdir()
    avatar.write_motion(avatar.read_motion("crouch").mirror().trim(0, 2), tmp_path / "clips" / "mine.bvh")
    return ["--clips", str(tmp_path / "clips"), "--shapes", "base", "--envs", "16", "--workers", "1"]


def test_a_student_meets_falls_and_restarts_only_between_skill_steps(monkeypatch):
    monkeypatch.setattr("shapegym.training.tracker.recovering._FALLS", 0.5)
    collector = Collector(Syllabus(resolve_clips("reach")), [BodyShape()], 16, (0,), Recovering)
    tracker, blocks = shapegym.load_policy("track"), block_slices(collector.episodes.observation_layout)
    seen = collector.collect_held(lambda now, _: torch.tensor(STANDING_POSE + ACTION_SCALE * tracker(now.numpy())), 140)
    rising = seen[:, :, blocks["rising"]][..., 0].numpy()
    assert ((rising[30] == 1) & (rising[-1] == 0)).sum() >= 3
    assert len(collector.drain()[0]) > 4 and not np.any(collector.episodes.clock % HOLD)


def test_the_tracker_follows_generated_reaches():
    report = shapegym.evaluate("track", motions=generated_reaches()[:3], shapes=[BodyShape(), BodyShape(1.5, 1)])
    assert report.success > 0.8


def test_a_run_learns_and_resumes(options, tmp_path):
    out, small = ["--out", str(tmp_path / "run")], ["--student-hidden", "32", "--latent-size", "4"]
    main(["skills", "train", "--method", "general", *options, *small, "--student-samples", "640", *out])
    main(["skills", "train", "--resume", "--student-samples", "1600", "--workers", "2", *out])
    record = read_record(tmp_path / "run" / "checkpoint.safetensors")
    assert record["samples"] == {"student": 1600} and len(record["curve"]) == 5
    assert set(shapegym.load_policy("track").contract["trained_clips"]) < set(record["trained_clips"])
    assert shapegym.imitate(avatar.read_motion("walk").trim(0, 1), skills=tmp_path / "run").latents.shape[1] == 4


def test_finetuning_starts_from_the_shipped_embedding(options, tmp_path):
    steps = ["--student-samples", "320", "--student-steps", "1"]
    main(["skills", "train", "--start", "general", *options, *steps, "--out", str(tmp_path / "run")])
    assert Skills(tmp_path / "run").fingerprint != Skills("general").fingerprint
    assert shapegym.imitate(avatar.read_motion("walk"), skills=tmp_path / "run").lost_at is None


@pytest.mark.parametrize(
    ("more", "cause"),
    [(["--teacher", "reach"], "not from `shapegym tracker`"), (["--simulator", "jax"], "on the CPU")],
)
def test_what_it_cannot_do_is_refused(options, tmp_path, more, cause):
    with pytest.raises(SystemExit, match=cause):
        main(["skills", "train", "--method", "general", *options, *more, "--out", str(tmp_path / "run")])
