import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import tyro
from scipy.spatial.transform import Rotation

import avatar
from avatar.cli import main
from avatar.cli.keypoints import KeypointsCommand
from avatar.fitting.fit import shipped
from avatar.fitting.keypoints.conventions import CONVENTIONS, identify
from avatar.fitting.keypoints.landmarks import KEYPOINTS, MARKERS
from avatar.skeleton import JOINT_INDEX, MIRROR, PARENTS, both, forward_kinematics, rotate

Z_UP = Rotation.from_euler("x", 90, degrees=True).as_matrix()
LEGS = both("knee") + both("ankle") + both("foot")


@pytest.fixture(scope="module")
def model():
    return shipped()


@pytest.fixture(scope="module")
def walk(model):
    """The joints (T, 24, 3) and their rotations, of someone other than the average body."""
    shape, motion = model.sample_shape(3, spread=0.7), avatar.read_motion("walk").resample(30).trim(0, 2)
    motion = model.skin(shape, spacing=0.03).retarget(motion)
    return forward_kinematics(motion.rest_joints, motion.poses, motion.translations)


def carry(landmarks, joints, turns):
    """(T, K, 3) where the table puts `landmarks`, without the solver's own skinning."""
    columns = []
    for each in landmarks:
        joint = JOINT_INDEX[each.joint]
        turn = each.share * turns[:, joint] + (1 - each.share) * turns[:, PARENTS[joint]]
        columns.append(joints[:, joint] + rotate(turn, each.offset))
    return np.stack(columns, axis=1)


def cameras_around(centre, count):
    turns = Rotation.from_euler("yx", [[1 + 1.5 * index, np.pi + 0.2] for index in range(count)]).as_matrix()
    return [avatar.Camera((1200, 1200, 960, 540), turn, [0, 0, 5] - turn @ centre, [-0.1, 0.05]) for turn in turns]


def fitted_joints(model, fit):
    assert fit.success, fit.reason
    return fit.to_scan(model.joints(fit.shape, fit.pose, fit.translation))


def tracked_joints(track):
    return track.fit().to_scan(track.motion.joints())


def error(found, truth):
    return np.linalg.norm(found - truth, axis=-1).mean()


def test_named_joints_in_millimetres_with_z_up(model, walk, tmp_path):
    joints = 1000 * walk[0][10] @ Z_UP.T + [4e8, -3e5, 0]
    fit = avatar.fit_keypoints(dict(zip(avatar.JOINT_NAMES, joints, strict=True)) | {"spine2": None})
    assert error(fitted_joints(model, fit), joints) < 6 and error(fit.keypoints[0], joints) < 6
    np.testing.assert_allclose(fit.transform[:3, :3], 1000 * Z_UP, atol=1e-6)
    fit.save(tmp_path / "a.json")
    np.testing.assert_array_equal(avatar.load_fit(tmp_path / "a.json").pose, fit.pose)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("COCO-17", {0: "nose", 3: "left_ear", 6: "right_shoulder", 9: "left_wrist", 16: "right_ankle"}),
        ("BODY_25", {2: "right_shoulder", 8: "mid_hip", 13: "left_knee", 15: "right_eye", 21: "left_heel"}),
        ("Halpe-26", {17: "head_top", 19: "mid_hip", 21: "right_big_toe", 22: "left_small_toe", 25: "right_heel"}),
        ("MediaPipe-33", {2: "left_eye", 8: "right_ear", 19: "left_index", 23: "left_hip", 30: "right_heel"}),
    ],
)
def test_conventions(model, walk, name, published):
    landmarks = identify(None, int(name[-2:]), name)
    assert all(landmarks[index] == KEYPOINTS[label] for index, label in published.items())
    assert error(fitted_joints(model, avatar.fit_keypoints(carry(landmarks, *walk)[20])), walk[0][20]) < 0.02


def test_a_fit_says_what_was_seen_and_how_little_keypoints_tell_of_weight(model, walk):
    points = carry(CONVENTIONS["coco"].values(), *walk)[20]
    points[9] = np.nan
    fit, truth = avatar.fit_keypoints(points), model.measure(model.sample_shape(3, spread=0.7))
    unseen = {"left_wrist", "left_hand", "right_hand", "left_foot", "right_foot"}
    assert {avatar.JOINT_NAMES[joint] for joint in np.flatnonzero(~fit.seen)} == unseen
    assert fit.height.low < truth.height < fit.height.high < fit.height.low + 0.15
    assert fit.weight.low < truth.weight < fit.weight.high and fit.weight.high > 1.4 * fit.weight.low
    own = model.measure(fit.shape)
    assert abs(fit.height.value - own.height) < 0.01 and fit.weight.value == pytest.approx(own.weight, rel=0.04)

    (camera,) = cameras_around(walk[0][20, 0], 1)
    pictured = avatar.fit_keypoints(camera.project(points), cameras=camera)
    assert pictured.height.high - pictured.height.low > 0.3  # one camera shows no size


def test_a_mapping_of_ones_own_and_a_known_shape(model, walk):
    joints, turns = walk[0][5], walk[1][5]
    points = np.vstack([joints[:22], joints[15] + turns[15] @ [0, 0, 0.3], [9, 9, 9]])
    shape = model.sample_shape(3, spread=0.7)
    fit = avatar.fit_keypoints(points, [*avatar.JOINT_NAMES[:22], ("head", (0, 0, 0.3)), None], shape=shape)
    assert error(fit.keypoints[0, :23], points[:23]) < 0.006 and np.isnan(fit.keypoints[0, 23]).all()
    np.testing.assert_array_equal(fit.shape, shape)


def test_one_frame_from_cameras_with_a_swap_a_wild_point_and_a_doubted_one(model, walk):
    joints, cameras = walk[0][12], cameras_around(walk[0][12, 0], 3)
    pixels = np.array([np.column_stack([camera.project(joints), np.ones(24)]) for camera in cameras])
    pixels[1, LEGS] = pixels[1, np.take(MIRROR, LEGS)]
    pixels[0, 20, :2] += 200
    pixels[2, 18] = 50, 50, 0
    assert error(fitted_joints(model, avatar.fit_keypoints(pixels, "avatar", cameras=cameras)), joints) < 0.015


def test_swaps_and_gaps_in_a_sequence_and_feet_that_stay(walk):
    joints, rng = walk[0], np.random.default_rng(0)
    points = rng.normal(joints, 0.01)
    points[20:26] = points[20:26][:, MIRROR]
    points[40:43], points[rng.random(points.shape[:2]) < 0.1] = np.nan, np.nan
    track, free = (avatar.track_keypoints(points, "avatar", plant_feet=planted) for planted in (True, False))
    assert error(tracked_joints(track), joints) < 0.013
    assert np.flatnonzero(track.lost).tolist() == [40, 41, 42]
    assert not track.seen[40:43].any() and track.fit().seen.mean() > 0.7
    assert not (track.seen & np.isnan(points[..., 0]))[:20, both("knee")].any()
    assert np.flatnonzero(track.swapped[0, :, 4]).tolist() == [*range(20, 26)]
    true, held, loose = (
        30 * np.linalg.norm(np.diff(each[:, both("foot")], axis=0), axis=2)
        for each in (joints, tracked_joints(track), tracked_joints(free))
    )
    assert held[true < 0.05].mean() < min(0.06, loose[true < 0.05].mean() / 2)
    assert abs(track.motion.joints()[..., 1].min() - joints[..., 1].min()) < 0.03


def test_one_tilted_camera_gives_an_upright_motion(walk):
    (camera,) = cameras_around(walk[0][30, 0], 1)
    pixels = camera.project(carry(CONVENTIONS["halpe"].values(), *walk))
    track = avatar.track_keypoints(pixels, cameras=avatar.Camera(camera.matrix, distortion=camera.distortion))
    assert track.transform[:3, 1] @ camera.extrinsics[:, 1] > np.cos(np.radians(5))
    found = tracked_joints(track) @ camera.extrinsics[:, :3]
    assert error(found - found[:, :1], walk[0] - walk[0][:, :1]) < 0.07
    assert error(track.keypoints[0], pixels) < 4


def test_the_offsets_of_misplaced_markers_are_solved_for(walk):
    names = [name for name in MARKERS if name[1:] not in ("BAC", "FRA", "SHN", "FWT", "BWT", "KNM", "MED")]
    rng, placed = np.random.default_rng(0), [MARKERS[name] for name in names]
    moved = [type(each)(each.joint, rng.normal(each.offset, each.spread), share=each.share) for each in placed]
    track = avatar.track_keypoints(dict(zip(names, carry(moved, *walk).swapaxes(0, 1), strict=True)))
    truth = shipped().measure(shipped().sample_shape(3, spread=0.7))
    assert track.seen.all() and track.height.low < truth.height < track.height.high
    assert track.residuals.mean() < 0.005 and error(tracked_joints(track), walk[0]) < 0.03


def test_a_real_take_of_markers(data_folder):
    track = avatar.track_keypoints(data_folder / "sensors" / "05_13.c3d")
    assert (len(track.motion), track.motion.fps, np.isfinite(track.keypoints[0, 0, :, 0]).sum()) == (1095, 120, 41)
    assert track.residuals.max() < 0.012 and not track.swapped.any()
    np.testing.assert_allclose(track.transform[:3, 1], [0, 0, 1000])


def test_what_is_no_person_is_refused(walk):
    rng, coco = np.random.default_rng(0), carry(CONVENTIONS["coco"].values(), *walk)
    human36m = walk[0][0, [0, 2, 5, 8, 1, 4, 7, 6, 12, 15, 15, 16, 18, 20, 17, 19, 21]]  # 17 too, but not COCO's
    for points in (rng.uniform(0, 1.5, (17, 3)), np.ones((17, 3)), np.full((17, 3), np.nan), human36m):
        fit = avatar.fit_keypoints(points)
        assert not fit.success and fit.reason and np.isnan(fit.pose).all()
    assert not avatar.fit_keypoints(rng.uniform(200, 900, (17, 2)), cameras=avatar.Camera.guess(1920, 1080)).success
    cameras = cameras_around(walk[0][0, 0] + np.array([0.5, 0, 0.3]), 3)
    with pytest.raises(ValueError, match="order and calibration"):
        avatar.track_keypoints([camera.project(coco[:10]) for camera in cameras], cameras=cameras[1:] + cameras[:1])
    with pytest.raises(ValueError, match="mirror image"):
        avatar.track_keypoints(coco[:10] * [1, 1, -1])


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (np.ones((18, 3)), {}, "no convention has 18"),
        (np.ones((17, 3)), {"convention": "halpe"}, "has 26 keypoints"),
        (np.ones((17, 3)), {"convention": "kinect"}, "no convention 'kinect'"),
        ({"left_nee": (0, 0, 0)}, {}, "'left_nee' is no known keypoint"),
        (np.ones((17, 2)), {}, "give their cameras"),
        (np.linspace([100, 100, 0.2], [400, 900, 0.9], 17), {}, "give their cameras"),
        (np.full((17, 2), 0.5), {"cameras": avatar.Camera.guess(640, 480)}, "fractions of the picture"),
        (np.full((3, 17, 2), 99), {"cameras": cameras_around(np.zeros(3), 2)}, "3 sets of keypoints for 2 cameras"),
        ([np.full((17, 2), 99), np.zeros((17, 2))], {"cameras": cameras_around(np.zeros(3), 2)}, "only camera 1"),
        (np.ones((2, 17, 3)), {}, "track_keypoints"),
        ([[1, 2, 3], [1]], {}, "rows of one length"),
    ],
)
def test_mistakes_are_named(points, options, message):
    with pytest.raises(ValueError, match=message):
        avatar.fit_keypoints(points, **options)


def test_the_command(walk, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cameras, points = cameras_around(walk[0][0, 0], 2), carry(CONVENTIONS["body_25"].values(), *walk)[:12]
    tables = []
    for number, camera in enumerate(cameras):
        (folder := tmp_path / "take" / f"cam{number}_json").mkdir(parents=True)
        for frame, pixels in enumerate(np.pad(camera.project(points), [(0, 0), (0, 0), (0, 1)], constant_values=0.8)):
            people = {"people": [{"pose_keypoints_2d": pixels.ravel().tolist()}]}
            (folder / f"cam_{frame:012}_keypoints.json").write_text(json.dumps(people))
        values = camera.matrix, camera.extrinsics[:, :3], 1000 * camera.extrinsics[:, 3], camera.distortion
        names = "matrix", "rotation", "translation", "distortions"
        tables.append({name: value.tolist() for name, value in zip(names, values, strict=True)})
    (tmp_path / "cameras.json").write_text(json.dumps(tables))
    main(["keypoints", "take", "--cameras", "cameras.json", "-o", "take.npz", "take.json"])
    printed = capsys.readouterr().out
    assert "12 frames at 30 fps, mm, Y up" in printed and " kg (" in printed and "guessed: left hand" in printed
    found = avatar.load_fit("take.json").to_scan(np.load("take.npz")["trans"]) / 1000
    assert error(found, walk[0][:12, 0]) < 0.025

    np.save("one.npy", points[0])
    main(["keypoints", "one.npy"])
    assert avatar.load_fit("one.fit.json").residual < 0.01
    for arguments in (
        "take --cameras cameras.json -o cameras.json",
        "take --cameras cameras.json -o take/cam0_json/cam_000000000000_keypoints.json",
    ):
        with pytest.raises(SystemExit, match="also an input"):
            main(["keypoints", *arguments.split()])


def test_the_manuals_commands_parse():
    text = (Path(__file__).parents[3] / "docs" / "keypoints.md").read_text(encoding="utf-8")
    lines = [shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("avatar keypoints")]
    assert lines and all(tyro.cli(KeypointsCommand, args=words[2:]).inputs for words in lines)
