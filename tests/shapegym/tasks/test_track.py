"""Track's definition, checked against plain MuJoCo and the public retargeting."""

import pickle
from dataclasses import replace

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import avatar
import shapegym
from shapegym import BodyShape
from shapegym.body.anatomy import ACTION_SCALE, MIRROR_JOINTS, MIRROR_SIGNS, STANDING_POSE
from shapegym.body.geometry import stature
from shapegym.body.model import build_body
from shapegym.body.retarget import retarget
from shapegym.envs.episodes import Episodes
from shapegym.motions.table import FrameTable, reference_frames
from shapegym.tasks.reference import natural_pace, retimed
from shapegym.tasks.track import Track, pieces_of
from shapegym.training import mirror


@pytest.fixture(scope="module")
def walk():
    return avatar.read_motion("walk")


def links_at(shape, qpos):
    model = build_body(shape).model
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_forward(model, data)
    return data.xpos[1:].copy(), data.subtree_com[1].copy()


@pytest.mark.parametrize("shape", [BodyShape(0.5, 1.5), BodyShape(2, 0.5)], ids=str)
def test_it_starts_on_the_reference_and_fails_at_three_tenths_of_stature(walk, shape):
    clip = walk.trim(1.0)
    reference = retimed(retarget(clip, shape), natural_pace(shape))
    env = gym.make("ShapeTrack-v0", motions=clip, shape=shape)
    env.reset(seed=0)
    data = env.unwrapped.data
    np.testing.assert_allclose(data.qpos, reference[0], atol=1e-5)
    np.testing.assert_allclose(data.qvel[:3], 30 * (reference[1, :3] - reference[0, :3]), atol=1e-3)
    for qpos in reference[1:]:
        _, _, terminated, truncated, info = env.step(np.zeros(28))
        error = np.linalg.norm(data.xpos[1:] - links_at(shape, qpos)[0], axis=1).mean()
        assert terminated == (error > 0.3 * stature(shape)) and not truncated
        if terminated:
            break
    assert terminated and not info["is_success"]


def test_a_piece_that_is_followed_ends_in_success_at_the_bodys_pace(walk):
    still = replace(walk, poses=walk.poses[[-1] * 19], translations=walk.translations[[-1] * 19], source_frames=[])
    envs = gym.make_vec("ShapeTrack-v0", 2, motions=still, shapes=[BodyShape(), BodyShape(2, 1)])
    envs.reset(seed=0)
    hold, ends = (envs.episodes.sim.qpos[:, 7:] - STANDING_POSE) / ACTION_SCALE, {}
    for step in range(1, 26):
        _, _, terminated, truncated, info = envs.step(hold)
        assert not terminated.any()
        ends |= {row: (step, info["is_success"][row]) for row in np.flatnonzero(truncated)}
    assert ends == {0: (17, True), 1: (25, True)}


@pytest.mark.parametrize(("frames", "count"), [(301, 1), (302, 2), (700, 3)])
def test_a_long_clip_is_cut_into_the_fewest_equal_pieces(walk, frames, count):
    rows = np.arange(frames) % 2
    pieces = pieces_of(replace(walk, poses=walk.poses[rows], translations=walk.translations[rows], source_frames=[]))
    episodes = Episodes(Track, count, shapes="base", dealt=pieces)
    episodes.reset()
    first, last = episodes.sim.memory["frame"], episodes.sim.memory["last_frame"]
    assert len(pieces) == count and first[0] == 0 and last[-1] == frames - 2
    assert (first[1:] == last[:-1]).all() and np.ptp(last - first) <= 1


def observed(qpos):
    """What a body observes after some steps of following the reference `qpos` without feedback."""

    class Given(Track):
        def frames(self, shape, clip, rate=1.0):
            return reference_frames(shape, qpos)

    episodes = Episodes(Given, 1, shapes="base", conditioning=True, motions="walk")
    episodes.reset()
    for frame in qpos[1:5]:
        step = episodes.step([(frame[7:] - STANDING_POSE) / ACTION_SCALE])
    return step.observation[0], step.reward_terms[0], episodes.observation_layout


def test_the_observation_mirrors_as_declared_and_ignores_place_and_heading(walk):
    qpos = retarget(walk.trim(1.5, 3.5), BodyShape())
    observation, terms, layout = observed(qpos)
    flipped = np.hstack([qpos[:, :7] * (1, -1, 1, 1, -1, 1, -1), qpos[:, 7:][:, MIRROR_JOINTS] * MIRROR_SIGNS])
    order, signs = mirror.of_task(Track, layout)
    np.testing.assert_allclose(observed(flipped)[0], observation[order] * signs, atol=0.02)
    turn, moved = Rotation.from_rotvec([0, 0, 2.5]), qpos.copy()
    moved[:, :3] = turn.apply(qpos[:, :3]) + np.array([3, -7, 0])
    moved[:, 3:7] = (turn * Rotation.from_quat(qpos[:, 3:7], scalar_first=True)).as_quat(scalar_first=True)
    # Friction is a pyramid, which is not quite the same in every direction.
    np.testing.assert_allclose(observed(moved)[1], terms, atol=0.05)
    assert np.abs(observed(moved)[0] - observation).mean() < 0.02


def test_each_reward_term_is_1_on_the_reference_and_falls_with_its_own_error(walk):
    episodes = Episodes(Track, 1, shapes="base", motions=walk.trim(2.0))
    episodes.reset()
    state, task = episodes.sim.state(np.arange(1)), episodes.task
    on = task.reward_terms(state)
    assert all(
        on[name] == pytest.approx(1, abs=1e-4) for name in ("pose", "angles", "place", "vicinity", "orientation")
    )
    shift = np.array([0.3, 0, 0])
    off = task.reward_terms(replace(state, link_position=state.link_position + shift, com=state.com + shift))
    assert {name for name in on if off[name] < on[name] - 0.3} == {"place", "vicinity"}


def test_reference_frames_agree_with_mujoco(walk):
    shape = BodyShape(1.5, 0.75)
    qpos = retarget(walk, shape)
    frame = reference_frames(shape, qpos)[40]
    for ours, theirs in zip((frame["links"], frame["com"]), links_at(shape, qpos[40]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_full_table_forgets_old_runs_but_not_those_in_use(walk):
    frames, table = reference_frames(BodyShape(), retarget(walk, BodyShape())), FrameTable(most=100)
    kept = table.number("kept", lambda: frames[5:25])
    for key in range(50):
        table.trim([kept])
        latest = table.number(key, lambda key=key: frames[key : key + 20])
        assert table.used <= 120
        assert table(np.array([kept, latest]), np.array([3, 99])).tobytes() == frames[[8, key + 19]].tobytes()


def test_files_folders_motions_and_samples_in_every_view(walk, tmp_path):
    avatar.write_motion(walk, tmp_path / "clips" / "one.bvh")
    avatar.write_motion(walk.mirror(), tmp_path / "two.npz")
    motions = [tmp_path / "clips", str(tmp_path / "two.npz"), walk, walk, "reach"]
    assert [each.name for each in pieces_of(motions)] == ["one.bvh", "two.npz", "motion", "motion (2)", "reach"]
    env = gym.make("ShapeTrack-v0", motions=motions)
    envs = gym.make_vec("ShapeTrack-v0", 3, motions=motions)
    venv = shapegym.sb3.make_vec_env("ShapeTrack-v0", 3, seed=5, motions=motions, shapes="base", conditioning=False)
    batches = envs.reset(seed=5)[0], venv.reset()
    for batch in batches:
        np.testing.assert_allclose(batch[0], env.reset(seed=5)[0], atol=1e-5)
    copy = pickle.loads(pickle.dumps(env))
    np.testing.assert_allclose(copy.step(np.zeros(28))[0], env.step(np.zeros(28))[0], atol=1e-5)


@pytest.mark.parametrize(
    ("motions", "error", "message"),
    [
        ([], ValueError, "empty"),
        ("missing.bvh", FileNotFoundError, "missing.bvh"),
        ([3], ValueError, "not 3"),
        ("test", FileNotFoundError, "avatar motions download"),
        ("walk", ValueError, r"\./walk"),
    ],
)
def test_bad_motions_are_refused_by_name(motions, error, message, tmp_path, monkeypatch):
    monkeypatch.setenv("AVATAR_MOTIONS", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk").mkdir()
    with pytest.raises(error, match=message):
        gym.make("ShapeTrack-v0", motions=motions)


def test_a_clip_is_retargeted_once_and_again_when_it_changes(walk, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPEGYM_CACHE", str(tmp_path / "cache"))
    path, shape = tmp_path / "clip.npz", BodyShape(1.25, 1)
    for motion in (walk, walk.mirror()):
        avatar.write_motion(motion, path)
        expected = retarget(avatar.read_motion(path), shape)
        np.testing.assert_allclose(pieces_of(path)[0].clip.retargeted(shape), expected, atol=1e-5)
    with monkeypatch.context() as patch:
        patch.setattr("shapegym.motions.clips.read_motion", None)
        np.testing.assert_allclose(pieces_of(path)[0].clip.retargeted(shape), expected, atol=1e-5)
    for file in (tmp_path / "cache").rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:100])
    np.testing.assert_allclose(pieces_of(path)[0].clip.retargeted(shape), expected, atol=1e-5)
