import json
import tomllib

import ezc3d
import numpy as np
import pytest
from fuzzing import capped
from scipy.spatial.transform import Rotation

import avatar
from avatar.fitting.inputs.keypoints import gather_keypoints

LABELS = ["LASI", "RASI", "LKNE", "RKNE", "LANK", "RANK"]
POINTS = np.random.default_rng(0).uniform(100, 900, (5, 6, 3)).round(2)
POINTS[1, 2] = POINTS[3, 5] = np.nan
PERSON = np.column_stack([np.random.default_rng(1).uniform(300, 700, (25, 2)).round(), np.full(25, 0.9)])
TOML = """[cam_01]
name = "cam_01"
size = [1920, 1080]
matrix = [[1000.0, 0.0, 960.0], [0.0, 1000.0, 540.0], [0.0, 0.0, 1.0]]
distortions = [0.1, 0.0, 0.01, 0.0]
rotation = [0.0, 1.5707963268, 0.0]
translation = [0.0, 0.0, 3.0]
fisheye = false

[metadata]
error = 0.0
"""
QUALISYS = """<calibration><cameras><camera model="Miqus Video">
<fov_video left="10" right="1919" top="0" bottom="1079"/>
<transform r11="1" r12="0" r13="0" r21="0" r22="0" r23="1" r31="0" r32="-1" r33="0" x="0" y="-2000" z="1000"/>
<intrinsic centerPointU="64000" centerPointV="32000" focalLengthU="64000" focalLengthV="64000" radialDistortion1="0"
 radialDistortion2="0" tangentalDistortion1="0" tangentalDistortion2="0"/>
</camera><camera model="Arqus A5"/></cameras></calibration>"""


def trc_text():
    lines = ["PathFileType\t4\t(X/Y/Z)\ta.trc", "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits"]
    lines += ["100.0\t100.0\t5\t6\tmm", "Frame#\tTime\t" + "\t\t\t".join(LABELS)]
    lines += ["\t\t" + "\t".join(f"{axis}{number + 1}" for number in range(6) for axis in "XYZ"), ""]
    for frame, row in enumerate(POINTS):
        lines.append("\t".join(map(str, [frame + 1, frame / 100, *row.ravel().tolist()])).replace("nan", ""))
    return "\n".join(lines) + "\n"


def write_c3d(path, labels=LABELS, points=POINTS):
    content = ezc3d.c3d()
    for name, value in {"RATE": [100], "LABELS": labels, "UNITS": ["mm"]}.items():
        content["parameters"]["POINT"][name]["value"] = value
    content["data"]["points"] = np.concatenate([points.T, np.ones((1, *points.T.shape[1:]))])
    content.write(str(path))
    return path


def write_frame(path, *people):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"people": [{"pose_keypoints_2d": each.ravel().tolist()} for each in people]}))
    return path


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\t\r\n"),
        lambda text: text.replace("\t\t\t\n", "\n"),
        lambda text: text.replace("\t", ";").replace(".", ","),
    ],
)
def test_a_gap_in_a_trc_file_stays_with_its_marker(tmp_path, saved):
    (path := tmp_path / "a.trc").write_bytes(saved(trc_text()).encode())
    read = avatar.read_keypoints(path)
    np.testing.assert_array_equal(read.points[0], POINTS)
    assert (read.labels, read.fps, read.unit) == (tuple(LABELS), 100, 0.001)


def test_c3d_files_and_their_subjects(tmp_path):
    labels = [f"{who}:{label}" for who in ("Anna", "Bo") for label in LABELS]
    path = write_c3d(tmp_path / "two.c3d", labels, np.hstack([POINTS + 1, POINTS]))
    read = avatar.read_keypoints(path, subject="Bo")
    np.testing.assert_allclose(read.points[0], POINTS, atol=1e-3)
    assert (read.labels, read.fps, read.unit) == (tuple(LABELS), 100, 0.001)
    with pytest.raises(ValueError, match="Anna, Bo"):
        avatar.read_keypoints(path)


def test_marker_files_that_are_cut_short(tmp_path):
    (tmp_path / "a.trc").write_text(trc_text()[:420])
    path = write_c3d(tmp_path / "a.c3d", points=np.tile(POINTS, (20, 1, 1)))
    path.write_bytes(path.read_bytes()[:-3000])
    for name in ("a.trc", "a.c3d"):
        with pytest.raises(ValueError, match="cut short"):
            avatar.read_keypoints(tmp_path / name)


def test_openpose_folders_follow_the_largest_person_and_are_matched_by_number(tmp_path):
    bystander = PERSON * [0.4, 0.4, 1] + [900, 0, 0]
    for frame, people in {8: [bystander, PERSON], 9: [bystander], 11: [np.add(PERSON, [5, 0, 0]), bystander]}.items():
        write_frame(tmp_path / "cam2" / f"take1_{frame}_keypoints.json", *people)
    write_frame(tmp_path / "cam10" / "take1_9_keypoints.json", PERSON)
    read = gather_keypoints(tmp_path, 2)
    np.testing.assert_array_equal(
        read.points[..., 0, 0] - PERSON[0, 0], [[0, np.nan, np.nan, 5], [np.nan, 0, np.nan, np.nan]]
    )


def test_cocos_list_of_results(tmp_path):
    entries = [{"image_id": f"{frame}.jpg", "keypoints": PERSON.ravel().tolist()} for frame in (0, 2)]
    (path := tmp_path / "results.json").write_text(json.dumps(entries))
    np.testing.assert_array_equal(avatar.read_keypoints(path).confidences[0, :, 0], [0.9, 0, 0.9])


def test_calibration_files_by_hand_worked_projections(tmp_path):
    (tmp_path / "a.toml").write_text(TOML)
    (tmp_path / "a.qca.txt").write_text(QUALISYS)
    # At (1, 0.5, 2) in the camera, r^2 is 0.3125; p1 adds 2 p1 x y to x, and p1 (r^2 + 2 y^2) to y.
    np.testing.assert_allclose(avatar.read_cameras(tmp_path / "a.toml")[0].project([1, 0.5, 1]), [1478.125, 802.1875])
    (camera,) = avatar.read_cameras(tmp_path / "a.qca.txt")
    np.testing.assert_allclose(camera.project([0.2, 0, 1.4]), [1090, 300])


def test_rays_undo_the_lens():
    camera = avatar.Camera((900, 910, 600, 400), Rotation.identity().as_matrix(), None, [-0.25, 0.08, 0.002, -0.001])
    rays = np.random.default_rng(0).uniform(-0.6, 0.6, (50, 2))
    np.testing.assert_allclose(camera.rays(camera.project(np.column_stack([rays, np.ones(50)]))), rays, atol=1e-5)


def results(frames, keypoints):
    return [{"image_id": frame, "keypoints": [500, 400, 1] * keypoints} for frame in frames]


def wide_trc(markers, last):
    return "DataRate\n100\nFrame#\tTime" + "\tM" * markers + f"\n1\t0\n{last}\t1\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.trc", wide_trc(6, 100_001), "100,001 frames, and the limit is 100,000"),
        ("a.trc", wide_trc(2001, 2), "2,001 keypoints in a frame, and the limit is 2,000"),
        ("a.trc", wide_trc(2000, 100_000), "200,000,000 keypoints in all, and the limit is 20,000,000"),
        ("a.json", results([0, 99_999], 2000), "200,000,000 keypoints in all"),
        ("a.json", results([0, 10**12], 17), "frames, and the limit"),
        ("a.json", [{str(frame): [1, 2, 3]} for frame in range(20_000)], "20,000 keypoints in a frame"),
        ("a.json", {"a": [[1, 2, 3]] * 20_000} | dict.fromkeys(range(1999)), "40,000,000 keypoints in all"),
        ("a.json", [*results([0], 17), {"image_id": 1}], 'result 1 needs "image_id" and "keypoints"'),
        ("a.json", {"people": [{"pose_keypoints_2d": [1, 2]}]}, "list of 3 numbers each"),
        ("a.json", {"people": 1}, "list of objects"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_keypoints_past_a_limit_or_out_of_shape_are_refused_in_little_memory(tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    with capped(), pytest.raises(ValueError, match=message):
        avatar.read_keypoints(path)


def test_an_array_is_judged_before_it_is_read(tmp_path):
    np.lib.format.open_memmap(path := tmp_path / "a.npy", "w+", np.int8, (100_000, 1000, 3))
    with capped(), pytest.raises(ValueError, match="100,000,000 keypoints in all"):
        avatar.read_keypoints(path)
    with path.open("wb") as file:  # an archive, which could unpack to any size
        np.savez_compressed(file, nose=[1, 2, 3])
    with pytest.raises(ValueError, match=r"a\.npy is not a file of keypoints"):
        avatar.read_keypoints(path)


JSON_FILES = {
    "results.json": results([0, 1, 3], 4),
    "named.json": dict(zip(LABELS, POINTS[2:].swapaxes(0, 1).tolist(), strict=True)),
    "frames.json": [dict(zip(LABELS, frame, strict=True)) for frame in POINTS[2:].tolist()],
}


@pytest.mark.parametrize("name", ["markers.trc", "markers.c3d", "frame.json", "array.npy", *JSON_FILES])
def test_mutated_keypoints(fuzz, tmp_path, name, request, monkeypatch):
    if name.endswith("c3d"):  # each case starts a process
        monkeypatch.setattr(request.config.option, "fuzz", request.config.getoption("fuzz") // 4)
    (tmp_path / "markers.trc").write_text(trc_text())
    write_c3d(tmp_path / "markers.c3d")
    write_frame(tmp_path / "frame.json", PERSON[:6], PERSON[6:12])
    np.save(tmp_path / "array.npy", POINTS)
    path = tmp_path / name
    if name in JSON_FILES:
        path.write_text(json.dumps(JSON_FILES[name]))
    fuzz(path, {".trc": "text", ".json": "json"}.get(path.suffix, "bytes"), lambda: avatar.read_keypoints(path))


def test_a_mutated_frame_in_a_folder(fuzz, tmp_path):
    for frame in range(3):  # an error may name the frame or its folder
        path = write_frame(tmp_path / "take2" / f"take{frame}.json", PERSON[:6], PERSON[6:12])
    fuzz(path, "json", lambda: avatar.read_keypoints(path.parent))


@pytest.mark.parametrize("name", ["cameras.toml", "cameras.json", "cameras.txt"])
def test_mutated_calibrations(fuzz, tmp_path, name):
    path = tmp_path / name
    path.write_text({".toml": TOML, ".json": json.dumps(tomllib.loads(TOML)), ".txt": QUALISYS}[path.suffix])
    fuzz(path, "json" if path.suffix == ".json" else "text", lambda: avatar.read_cameras(path))
