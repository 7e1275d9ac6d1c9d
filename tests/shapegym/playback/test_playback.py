from dataclasses import replace

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import shapegym
from shapegym import BodyShape
from shapegym.playback.show import Framing, _pictures, film_strip
from shapegym.playback.take import record, side_by_side
from shapegym.playback.video import write_video

SHAPES = [BodyShape(0.5, 1.5), BodyShape(2, 0.5)]


def slump(observation):
    return np.full((len(observation), 28), 0.3)


def test_a_take_is_the_episode_that_evaluation_ran():
    report = shapegym.evaluate(slump, "reach", shapes=SHAPES, episodes=3, seed=4)
    takes = record(slump, SHAPES, "reach", seed=4, episode=2)
    assert [(len(take.qpos) - 1) / 30 for take in takes] == report.columns["seconds"][:, 2].tolist()
    assert [take.outcome == "fell" for take in takes] == report.columns["fell"][:, 2].tolist()


def test_bodies_side_by_side_keep_their_relation_to_the_goal():
    def goal_in_pelvis_frame(take):
        from scipy.spatial.transform import Rotation

        return Rotation.from_quat(take.qpos[:, 3:7], scalar_first=True).inv().apply(take.goal - take.qpos[:, :3])

    takes = record(slump, SHAPES, "location")
    placed = side_by_side(takes)
    assert placed[1].qpos[0, 1] - placed[0].qpos[0, 1] > 1.5
    for before, after in zip(takes, placed, strict=True):
        assert after.goal[1] == pytest.approx(after.qpos[0, 1])
        np.testing.assert_allclose(goal_in_pelvis_frame(after), goal_in_pelvis_frame(before), atol=1e-9)


def test_a_film_strip_has_a_row_a_take_and_time_runs_across():
    strip = np.asarray(film_strip([record(slump, SHAPES, "reach")], Framing(size=(60, 80), columns=3)))
    assert strip.shape == (2 * 82 - 2, 3 * 62 - 2, 3)
    assert (strip[20:60, :60] != strip[20:60, -60:]).mean() > 0.02


def ramp(count):
    return (np.full((33, 47, 3), 8 * index, np.uint8) for index in range(count))


def test_mp4_keeps_frames_rate_and_order_at_odd_sizes(tmp_path):
    path = tmp_path / "new folder" / "-a:b.MP4"
    write_video(ramp(30), path, 30)
    details, *frames = imageio_ffmpeg.read_frames(path)
    assert (details["fps"], details["size"]) == (30, (48, 34))
    np.testing.assert_allclose([frame[0] for frame in frames], 8 * np.arange(30), atol=4)


def test_gif_lasts_as_long_as_the_motion(tmp_path):
    write_video(ramp(30), tmp_path / "a.gif", 30)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames * gif.info["duration"] == 1000 and gif.info["loop"] == 0


def test_a_failed_video_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        yield from ramp(3)
        raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_video(interrupted(), tmp_path / "a.mp4", 30)
    with pytest.raises(OSError, match="Cannot write"):
        write_video(ramp(30), tmp_path / "a.mp4", -1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.mp4", "old")]


def test_commands_are_drawn_as_arrows_and_each_body_under_them_gets_a_panel():
    takes = record(lambda seen: np.zeros((len(seen), 28)), [BodyShape(), BodyShape(2, 1)], "steer", episode_seconds=1)
    assert [len(take.arrows) for take in takes] == [len(take.qpos) for take in takes]
    shown = [replace(take, arrows=[np.array([[0, 0, 0], [0, 1, 0]]) * index]) for index, take in enumerate(takes)]
    (picture,) = _pictures([(shown, 0)], shown, Framing(size=(320, 120)))
    red, green, blue = picture.T.astype(int)
    violet = (blue > red + 30) & (red > green + 3)
    assert picture.shape == (120, 320, 3) and not violet[:160].any() and violet[160:].sum() > 10
