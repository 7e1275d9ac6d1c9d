import numpy as np
import pytest
import trimesh

import avatar
from avatar.cli import main
from avatar.fitting.fit import shipped
from avatar.fitting.inputs.sequence import list_sequence
from avatar.skeleton import forward_kinematics

FRAMES = 24


@pytest.fixture(scope="module")
def sequence(bent_pose):
    """A body that raises a knee and spins past a half turn on a floor: its shape, clouds and joints."""
    shape = shipped().sample_shape(5, spread=0.8)
    skin, times = shipped().skin(shape, spacing=0.015), np.linspace(0, 1, FRAMES)
    poses = bent_pose * (0.2 + 0.8 * times[:, None, None])
    poses[:, 0] = np.outer(2 + 2 * times, [0, 1, 0])
    places = np.outer(times, [0.6, 0, 0.2]) - [0, skin.vertices[:, 1].min(), 0]
    rng, clouds = np.random.default_rng(0), []
    for pose, place in zip(poses, places, strict=True):
        body = trimesh.sample.sample_surface(skin.posed(pose, place), 600, seed=len(clouds))[0]
        clouds.append(rng.normal(np.vstack([body, rng.uniform([-2, 0, -2], [2, 0, 2], (600, 3))]), 0.003))
    return shape, clouds, forward_kinematics(skin.joints, poses, places)[0]


def errors(joints, truth):
    return np.linalg.norm(joints - truth, axis=2).mean(axis=1)


def test_frames_without_the_person_are_reported_and_filled_in(sequence):
    _, clouds, truth = sequence
    clouds = [cloud[600:] if frame in (0, 9, 10) else cloud for frame, cloud in enumerate(clouds)]
    clouds[15] = np.full((5, 3), np.nan)
    track = avatar.track([100 * (cloud + np.array([0, 7, 0]))[:, [2, 0, 1]] for cloud in clouds])
    assert np.flatnonzero(track.lost).tolist() == [0, 9, 10, 15] and track.dropped == 5
    found = track.fit().to_scan(track.motion.joints())[..., [1, 2, 0]] / 100 - [0, 7, 0]
    assert errors(found, truth)[1:].max() < 0.02
    np.testing.assert_allclose(track.motion.joints()[..., 1].mean(), truth[..., 1].mean(), atol=0.02)
    assert np.linalg.norm(np.diff(found[1:], 2, axis=0), axis=2).mean() < 0.006  # metres a frame squared


def test_the_person_is_found_again_after_a_cut(sequence):
    shape, clouds, truth = sequence
    order, shifts = [0, 1, 2, 3, 20, 21, 22, 23], np.outer([0] * 4 + [1] * 4, [-1.8, 0, 0])[:, None]
    track = avatar.track(np.array(clouds)[order] + shifts, shape=shape)
    assert errors(track.motion.joints(), truth[order] + shifts).max() < 0.02
    np.testing.assert_array_equal(track.shape, shape)


def test_the_command_writes_every_kind_of_output(sequence, tmp_path, monkeypatch, play_gltf):
    shape, clouds, truth = sequence
    monkeypatch.chdir(tmp_path)
    (tmp_path / "take").mkdir()
    for frame in range(7, 12):
        trimesh.PointCloud(clouds[frame]).export(f"take/frame{frame}.ply")
    avatar.Fit(shape, np.zeros((24, 3)), np.zeros(3)).save("me.json")
    main(["track", "take", "--fit", "me.json", "--fps", "25", "-o", "a.bvh", "a.npz", "a.glb", "a.json"])
    for name in ("a.bvh", "a.npz"):
        motion = avatar.read_motion(name)
        assert motion.fps == pytest.approx(25) and errors(motion.joints(), truth[7:12]).max() < 0.03
    assert np.linalg.norm(play_gltf("a.glb", 4 / 25).places["left_knee"] - truth[11, 4]) < 0.02
    np.testing.assert_array_equal(avatar.load_fit("a.json").shape, shape)

    main(["track", "take", "--fit", "me.json", "--character", "a.glb"])
    assert play_gltf("take.glb", 0).file["animations"]
    for arguments in ("--character a.glb -o a.glb", "--fit me.json -o me.json"):
        with pytest.raises(SystemExit, match="also an input"):
            main(["track", "take", *arguments.split()])


def test_a_folder_of_timestamps_with_a_gap_keeps_its_time(sequence, tmp_path, capsys):
    shape, clouds, truth = sequence
    np.save(tmp_path / "shape.npy", shape)
    (tmp_path / "take").mkdir()
    for frame in (0, 1, 2, 3, 7, 8, 9):
        np.save(tmp_path / f"take/t_{round(frame / 25, 3)}.npy", clouds[frame])
    main(["track", str(tmp_path / "take"), "--shape", str(tmp_path / "shape.npy"), "-o", str(tmp_path / "a.npz")])
    motion = avatar.read_motion(tmp_path / "a.npz")
    assert (len(motion), motion.fps) == (10, 25) and errors(motion.joints(), truth[:10]).max() < 0.02
    assert "skip 3 frames" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("names", "frames", "fps"),
    [
        ("t_0.0 t_0.033 t_0.067 t_0.1 t_0.2", [0, 1, 2, 3, 6], 30),
        ("cam2_9.9s cam2_10s cam2_10.1s", [0, 1, 2], 10),
        ("1305031102.175304 1305031102.211214 1305031102.243211 1305031102.309", [0, 1, 2, 4], 30),
        ("f8 f9 F10 f14", [0, 1, 2, 6], None),
        ("0000 0005 0015", [0, 1, 3], None),
        ("ms_0 ms_33 ms_67 ms_100 ms_200", [0, 1, 2, 3, 6], None),
        ("take1.8 take1.9 take1.10 take1.12", [0, 1, 2, 4], None),
        ("v1.2_scan.9 v1.2_scan.10", [0, 1], None),
        ("10.15.8 10.15.9 10.15.11", [0, 1, 3], None),
        ("12-00-58 12-00-59 12-01-00", [0, 1, 2], None),
        ("a b c", [0, 1, 2], None),
        ("only7", [0], None),
    ],
)
def test_names_give_the_order_the_gaps_and_the_rate(tmp_path, names, frames, fps):
    for name in names.split():
        (tmp_path / f"{name}.ply").touch()
    found = list_sequence(tmp_path)
    assert ([path.stem for path in found.files], found.frames.tolist(), found.fps) == (names.split(), frames, fps)


def test_csv_files_are_frames_unless_there_are_other_scans(tmp_path):
    for name in ("10.csv", "9.csv", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_sequence(tmp_path).files] == ["9.csv", "10.csv"]
    (tmp_path / "1.ply").touch()
    assert [path.name for path in list_sequence(tmp_path).files] == ["1.ply"]


def test_sequences_that_cannot_be_tracked(tmp_path):
    with pytest.raises(ValueError, match="no scans"):
        avatar.track(tmp_path)
    with pytest.raises(ValueError, match="no person"):
        avatar.track(np.zeros((3, 10, 3)))
    for name in ("1.5.ply", "1.25.ply", "._1.ply", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_sequence(tmp_path).files] == ["1.25.ply", "1.5.ply"]
    (tmp_path / "body.glb").touch()
    with pytest.raises(ValueError, match="mixes"):
        avatar.track(tmp_path)
