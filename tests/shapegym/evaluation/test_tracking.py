"""The shipped tracker through each interface, and the measures of how it follows."""

import json

import numpy as np
import pytest

import avatar
import shapegym
from shapegym import BodyShape
from shapegym.body.geometry import stature
from shapegym.cli import main
from shapegym.envs.episodes import Episodes
from shapegym.motions.table import reference_frames
from shapegym.tasks.track import Track


@pytest.fixture(scope="module")
def impossible(tmp_path_factory):
    """A file in which a standing body is carried off at 8 m/s after one second."""
    walk, path = avatar.read_motion("walk"), tmp_path_factory.mktemp("clips") / "glide.npz"
    carried = walk.translations[0] + np.maximum(np.arange(60) - 30, 0)[:, None] * [0, 0, 8 / 30]
    avatar.write_motion(avatar.Motion(walk.poses[[0] * 60], carried, 30, walk.rest_joints), path)
    return path


def test_it_follows_the_samples_on_bodies_it_never_saw():
    # A floor for a small sample; the model card holds the benchmark.
    shapes = [BodyShape(0.875, 1.125), BodyShape(1.375, 0.625), *shapegym.sample_avatars(1, 99)]
    report = shapegym.evaluate("track", shapes=shapes)
    assert report.success >= 0.8 and report.mean("world_error") < 0.12 and report.trained_shapes == (), report


def test_the_reports_measures_are_those_of_the_performance():
    kick, shape = avatar.read_motion("kick"), BodyShape()
    result, (row,) = shapegym.imitate(kick, skills=None), shapegym.evaluate("track", motions=kick, shapes=shape)
    own, wanted = (reference_frames(shape, qpos.astype(float))["links"] for qpos in (result.qpos, result.reference))
    offsets = own - wanted
    np.testing.assert_allclose(result.link_error, np.linalg.norm(offsets, axis=2).mean(axis=1), atol=1e-5)
    assert result.latents is None and result.lost_at is None and row["success"]
    assert row["world_error"] == pytest.approx(result.link_error[1:].mean())
    assert row["pelvis_error"] == pytest.approx(np.linalg.norm(offsets - offsets[:, :1], axis=2)[1:].mean(), rel=1e-3)
    jerks = [np.linalg.norm(np.diff(links, 3, axis=0), axis=2).mean() for links in (own, wanted)]
    assert row["jerk_over_reference"] == pytest.approx(jerks[0] / jerks[1], rel=1e-2)


@pytest.mark.parametrize("skills", [None, "universal"])
def test_a_list_of_clips_gives_what_each_gives_alone(skills):
    motions = [avatar.read_motion("walk").trim(0, 0.6), avatar.read_motion("kick").trim(0, 1)]
    for together, motion in zip(shapegym.imitate(motions, skills=skills), motions, strict=True):
        alone = shapegym.imitate(motion, skills=skills)
        np.testing.assert_allclose(together.qpos, alone.qpos, atol=1e-3)
        assert np.shape(together.latents) == np.shape(alone.latents)
    with pytest.raises(ValueError, match="must be a Motion"):
        shapegym.imitate([motions[0], "kick"], skills=skills)


@pytest.mark.parametrize("skills", [None, "universal"])
def test_a_lost_clip_says_when_and_still_plays_to_its_end(impossible, skills):
    result = shapegym.imitate(avatar.read_motion(impossible), skills=skills)
    assert len(result.qpos) == len(result.reference) == 59
    assert 0.5 < result.lost_at == np.argmax(result.link_error > 0.3 * stature(BodyShape())) / 30


def test_evaluate_reports_by_kind_and_drops_no_piece(impossible, tmp_path, capsys):
    outputs = ["--output", *(str(tmp_path / f"report.{suffix}") for suffix in ("json", "csv", "png"))]
    main(["evaluate", "track", "--motions", "walk", str(impossible), "--shapes", "base", *outputs])
    report = json.loads((tmp_path / "report.json").read_text())
    assert {kind: row["success"] for kind, row in report["kinds"].items()} == {"walk": 1, "other": 0}
    followed, lost = report["episodes"]
    assert (lost["piece"], lost["lost"], lost["world_error"]) == ("glide.npz", True, None) and lost["seconds"] < 1.9
    assert report["success"] == 0.5 and report["mean"]["world_error"] == followed["world_error"]
    assert "kind of clip" in capsys.readouterr().out


def test_play_simulates_a_file_and_says_what_happened(impossible, tmp_path, capsys):
    main(["play", "jump", "--physics", "--legs", "1.25", "-o", str(tmp_path / "jump.bvh")])
    heights = avatar.read_motion(tmp_path / "jump.bvh").translations[:, 1]
    assert "followed" in capsys.readouterr().out and heights.max() > heights[0] + 0.08
    main(["play", str(impossible), "--physics", "-o", str(tmp_path / "lost.npz")])
    assert "glide.npz on legs 1, arms 1: lost at" in capsys.readouterr().out


def test_it_gets_up_and_rejoins_the_clip_after_a_fall():
    walk, policy = avatar.read_motion("walk"), shapegym.load_policy("track")
    standing = avatar.Motion(walk.poses[[0] * 300], walk.translations[[0] * 300], 30, walk.rest_joints)
    episodes = Episodes(Track, 4, shapes="base", conditioning=True, motions=standing, ends_when_lost=False)
    observation, lowest = episodes.reset(), np.inf
    episodes.sim.qpos[:, 2:7] = [(0.3, 1, *axis, 0) for axis in ((0, 1), (0, -1), (1, 0), (-1, 0))]
    while len(episodes.running_rows()):
        step = episodes.step(policy(observation))
        observation, lowest = step.observation, np.minimum(lowest, episodes.sim.qpos[:, 2])
    assert (lowest < 0.25).all() and not step.success.any()
    assert np.count_nonzero(episodes.sim.memory["link_error"] < 0.2) >= 3
