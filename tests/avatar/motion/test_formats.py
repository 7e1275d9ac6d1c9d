import json
import pickle
import re
import zipfile
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from avatar import Motion, read_motion, write_motion

RESAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "spaces": lambda text: text.replace("\t", "    ").replace("\n", "  \n"),
    "upper": str.upper,
    "lower": str.lower,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n") + "\n \n",
    "no last newline": str.rstrip,
}
ASF = """:version 1.10
:units
  length 2.54
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
:bonedata
{bones}:hierarchy
  begin
    root lhip rhip back
    back head lcollar rcollar
{chains}  end
"""
BONES = {"back": (0, 50, 0), "head": (0, 25, 0)}
for _side, _x in (("l", 1), ("r", -1)):
    _limbs = {"hip": (9, 0, 0), "femur": (0, -42, 0), "tibia": (0, -41, 0), "foot": (0, -5, 13)}
    _limbs |= {"collar": (18, 0, 0), "humerus": (28, 0, 0), "radius": (25, 0, 0), "hand": (12, 0, 0)}
    BONES |= {_side + name: (x * _x, y, z) for name, (x, y, z) in _limbs.items()}


@pytest.fixture
def amc(tmp_path):
    """Three frames in centimetres. The left knee's axes are turned so that its `ry` bends it about the world's X."""
    bones = "".join(
        f"begin\nname {name}\ndirection {' '.join(map(str, np.divide(tip, np.linalg.norm(tip))))}\n"
        f"length {np.linalg.norm(tip)}\naxis 0 0 -90 XYZ\n{'dof ry' * (name == 'ltibia')}\nend\n"
        for name, tip in BONES.items()
    )
    chains = "".join(
        f"{side}{a} {side}{b}\n"
        for side in "lr"
        for limb in (("hip", "femur", "tibia", "foot"), ("collar", "humerus", "radius", "hand"))
        for a, b in pairwise(limb)
    )
    (tmp_path / "07.asf").write_text(ASF.format(bones=bones, chains=chains))
    frames = "".join(f"{n}\nroot 0 90 {n} 0 0 0\nltibia {30 + n}\n" for n in (1, 2, 3))
    (tmp_path / "07_01.amc").write_text(f"# comment\n:FULLY-SPECIFIED\n:DEGREES\n{frames}")
    return tmp_path / "07_01.amc"


@pytest.fixture
def deepmimic(tmp_path):
    """A standing humanoid that moves along X while bending its right knee."""
    rest = [1, 0, 0, 0]
    frames = [[0.05, 0.1 * n, 0.88, 0, *rest * 4, -0.1 * n, *rest * 2, 0.5, *rest, 0, *rest * 2, 0] for n in range(5)]
    (tmp_path / "clip.txt").write_text(json.dumps({"Loop": "none", "Frames": frames}, indent=1))
    return tmp_path / "clip.txt"


@pytest.fixture
def text_files(write_rig, amc, deepmimic):
    return {"bvh": write_rig("mixamo"), "amc": amc, "deepmimic": deepmimic}


def test_acclaim_axes_units_and_rate(amc):
    motion = read_motion(amc)
    assert (motion.fps, read_motion(amc, fps=60).fps, motion.origin.unit) == (120, 60, pytest.approx(0.01))
    np.testing.assert_allclose(np.degrees(motion.poses[:, 4]), [(31, 0, 0), (32, 0, 0), (33, 0, 0)], atol=1e-6)


def test_a_gap_in_amc_frame_numbers_keeps_its_time(amc):
    frames = [(11, 179, 30), (12, 179, 31), (16, -177, 35), (17, -177, 36)]  # the heading wraps round in the gap
    amc.write_text("".join(f"{n}\nroot 0 90 {n} 0 {heading} 0\nltibia {knee}\n" for n, heading, knee in frames))
    motion = read_motion(amc)
    assert motion.duration == pytest.approx(6 / 120) and "skip 3 frames" in motion.origin.notes[-1]
    np.testing.assert_allclose(motion.source_frames, range(7))
    np.testing.assert_allclose(np.degrees(motion.poses[:, 4, 0]), range(30, 37), atol=1e-6)
    np.testing.assert_allclose(np.diff(motion.translations[:, 2]), 0.01, atol=1e-6)
    assert np.degrees(np.abs(motion.poses[:, 0, 1])).min() > 176


def test_deepmimic_faces_our_forward_and_bends_the_right_knee(deepmimic):
    motion = read_motion(deepmimic)
    assert motion.fps == 20
    np.testing.assert_allclose(motion.translations[-1] - motion.translations[0], (0, 0, 0.4), atol=1e-9)
    np.testing.assert_allclose(motion.poses[-1, [0, 4, 5]], [(0, 0, 0), (0, 0, 0), (0.4, 0, 0)], atol=1e-6)


def test_deepmimic_frames_of_unequal_duration_keep_their_times(deepmimic):
    clip = json.loads(deepmimic.read_text())
    clip["Frames"][3][0] = 0.1
    deepmimic.write_text(json.dumps(clip))
    np.testing.assert_allclose(read_motion(deepmimic).translations[:, 2], [0, 0.1, 0.2, 0.3, 0.35, 0.4], atol=1e-9)


@pytest.mark.parametrize("kind", ["bvh", "amc", "deepmimic"])
def test_resaved_files_give_the_same_motion(text_files, kind):
    path = text_files[kind]
    files = [path, *path.parent.glob("*.asf")]
    clean, texts = read_motion(path), [file.read_text() for file in files]
    for name, resave in RESAVINGS.items():
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(resave(text).encode())
        motion = read_motion(path)
        assert np.array_equal(motion.joints(), clean.joints()) and np.array_equal(motion.poses, clean.poses), name


@pytest.mark.parametrize("kind", ["bvh", "amc", "deepmimic"])
def test_truncated_and_empty_files_name_the_file_place_and_cause(text_files, kind):
    path = text_files[kind]
    text = path.read_text()
    for cut in (9, len(text) // 20, len(text) - 14, text.rstrip().rindex("\n") + 1):
        path.write_text(text[:cut])
        with pytest.raises(ValueError, match=rf"^{re.escape(str(path))}: line \d+: .*(cut short|ends before)"):
            read_motion(path)
    path.write_text("")
    with pytest.raises(ValueError, match=f"{path.name}: the file is empty"):
        read_motion(path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"\S+\n$", "nan\n", r"line \d+: frame 44 holds 'nan'"),
        (r"\S+\n$", "1,5\n", r"line \d+: frame 44 holds '1,5'"),
        (r"\n$", " 0\n", r"frame 44 has \d+ values, not"),
        ("Xrotation", "Wrotation", "line 5: 'Wrotation' is not"),
        ("Frames: 45", "Frames: 0", "declares 0 frames"),
        ("Frames: 45", "Frames: 99999999999", "limit of 2,000,000"),
        ("0.033333", "0", "Frame Time must be positive"),
        ("HIERARCHY", "<html>", "line 1: expected HIERARCHY, found '<html>'"),
        ("JOINT", "JOINT a {\n" * 200 + "JOINT", "nested deeper than the limit of 100"),
        ("JOINT", "JOINT a { }\n" * 3000 + "JOINT", "more joints than the limit of 2,000"),
        ("JOINT", "x" * 4_000_001, "longer than the limit"),
    ],
    ids=range(11),
)
def test_damaged_bvh_is_refused(write_rig, pattern, replacement, message):
    path = write_rig("xsens")
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    with pytest.raises(ValueError, match=message):
        read_motion(path)


def _creature(path, bones):
    """A one-frame BVH from nested (offset, children...) tuples."""

    def joint(offset, *children):
        inside = "".join(f"JOINT b {joint(*child)}" for child in children) or "End Site { OFFSET 0 0 1 }\n"
        return f"{{\nOFFSET {' '.join(map(str, offset))}\nCHANNELS 1 Xrotation\n{inside}}}\n"

    text = f"HIERARCHY\nROOT base {joint(*bones)}"
    path.write_text(f"{text}MOTION\nFrames: 1\nFrame Time: 0.1\n{'0 ' * text.count('CHANNELS')}\n")
    return path


def _leg(x, z=0):
    return (x, 0, z), ((0, -4, 0), ((0, -4, 0), ((0, -0.5, 1),)))


@pytest.mark.parametrize(
    "bones",
    [
        ((0, 0, 0), ((0, 1, 0), ((0, 1, 0), ((0, 1, 0),)))),
        ((0, 0, 0), _leg(1), _leg(-1), ((0, 3, 0), ((0, 3, 0),))),
        ((0, 0, 0), *[_leg(x, z) for x in (1, -1) for z in (-1, 0, 1)]),
        ((0, 0, 0), _leg(1), _leg(-1), ((0, 0, 5), ((0, 0, 5), _leg(1), _leg(-1), ((0, 3, 3),)))),
    ],
    ids=["snake", "no arms", "insect", "horse"],
)
def test_other_creatures_are_refused(tmp_path, bones):
    with pytest.raises(ValueError, match=r"creature\.bvh: skeleton: not a humanoid"):
        read_motion(_creature(tmp_path / "creature.bvh", bones))


def test_an_amc_needs_its_own_subjects_asf(amc):
    other = amc.with_name("07.asf").rename(amc.with_name("08.asf"))
    with pytest.raises(ValueError, match=r"07_01.amc: an AMC file needs its ASF skeleton, and there is no 07.asf"):
        read_motion(amc)
    assert len(read_motion(amc, asf=other)) == 3
    other.write_text(other.read_text()[:400])
    with pytest.raises(ValueError, match=r"08.asf: line \d+: the file ends without"):
        read_motion(amc, asf=other)


def test_deep_json_and_other_files_are_refused(tmp_path):
    for name, text, message in (
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"Frames": [[1, 2, 3]]}', "frame 0: it has 3 values"),
        ("a.dae", "Kaydara", "must end in one of .bvh"),
        ("a.npz", "PK\3\4", "not a complete npz"),
    ):
        (tmp_path / name).write_text(text)
        with pytest.raises(ValueError, match=message):
            read_motion(tmp_path / name)


#: Where the body models have their pelvis when `trans` is zero, by their number of joints.
REST_PELVIS = {52: np.array([0, -0.23, 0.03]), 55: np.array([0, -0.35, 0.01])}


def _amass(walk, joints):
    z_up = Rotation.from_euler("x", 90, degrees=True)
    poses = np.full((len(walk), joints, 3), 0.5)
    poses[:, :22] = walk.poses[:, :22]
    poses[:, 0] = (z_up * Rotation.from_rotvec(walk.poses[:, 0])).as_rotvec()
    return {
        "poses": poses.reshape(len(walk), -1),
        "trans": z_up.apply(walk.translations) - REST_PELVIS[joints],
        "betas": np.arange(16.0),
    }


@pytest.mark.parametrize(("joints", "key"), [(52, "mocap_framerate"), (55, "mocap_frame_rate")])
def test_amass_layouts(tmp_path, walk, joints, key):
    np.savez(tmp_path / "a.npz", **_amass(walk, joints), **{key: 30}, gender="male", markers=np.array([{}]))
    motion = read_motion(tmp_path / "a.npz")
    assert (motion.fps, motion.origin.up, motion.betas[15]) == (30, "+Z", 15)
    np.testing.assert_allclose(motion.poses, walk.poses, atol=1e-9)
    np.testing.assert_allclose(motion.joints(), walk.joints(), atol=0.005)


@pytest.mark.parametrize("pitch", [-90, 90], ids=["back", "front"])
def test_a_y_up_smplx_body_that_lies_stays_lying(tmp_path, pitch):
    poses = np.zeros((5, 165))
    poses[:, 0] = np.radians(pitch)
    np.savez(
        tmp_path / "a.npz", poses=poses, trans=np.tile((0, 0.12, 0) - REST_PELVIS[55], (5, 1)), mocap_frame_rate=30
    )
    motion = read_motion(tmp_path / "a.npz")
    assert motion.origin.up == "+Y" and motion.joints()[..., 1].max() < 0.3


def test_npz_is_never_unpickled_and_bad_arrays_are_named(tmp_path, walk, monkeypatch):
    monkeypatch.setattr(pickle, "load", lambda *args, **kwargs: pytest.fail("unpickled"))
    good = _amass(walk, 52) | {"mocap_framerate": 30}
    for change, message in (
        ({"poses": np.array([{}])}, "'poses': Object arrays cannot be loaded"),
        ({"poses": np.zeros((45, 100))}, "100 values a frame"),
        ({"trans": np.zeros((3, 3))}, r"'trans'.*\(45, 3\)"),
        ({"trans": np.full((45, 3), np.nan)}, "'trans': row 0 is not finite"),
        ({"mocap_framerate": []}, "states no frame rate"),
        ({"motion_format_version": 2}, "this release reads 1"),
    ):
        np.savez(tmp_path / "a.npz", **good | change)
        with pytest.raises(ValueError, match=f"a.npz: .*{message}"):
            read_motion(tmp_path / "a.npz")


def test_size_limits_apply_before_loading(tmp_path, monkeypatch):
    with (tmp_path / "big.bvh").open("wb") as file:
        file.truncate(3 * 1024**3)
    with pytest.raises(ValueError, match="over the limit"):
        read_motion(tmp_path / "big.bvh")
    monkeypatch.setattr("avatar.motion.formats.amass.MAX_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("poses.npy", bytes(2000))
    with pytest.raises(ValueError, match="unpacks to 2,000 bytes"):
        read_motion(tmp_path / "a.npz")


@pytest.mark.parametrize("suffix", [".bvh", ".npz"])
def test_written_files_read_back_the_same(tmp_path, walk, suffix):
    poses = Rotation.random(3000 * 24, rng=0).as_rotvec().reshape(-1, 24, 3)
    poses[0, :] = np.pi / 2, 0, 0  # Gimbal lock for BVH's order of axes.
    wild = Motion(poses, np.random.default_rng(0).normal(size=(3000, 3)), 29.97, walk.rest_joints * 0.7)
    for motion in (replace(walk, betas=np.ones(10)), wild):
        write_motion(motion, tmp_path / f"out{suffix}")
        back = read_motion(tmp_path / f"out{suffix}")
        assert back.fps == pytest.approx(motion.fps)
        for name in ("poses", "translations", "rest_joints"):
            np.testing.assert_allclose(getattr(back, name), getattr(motion, name), atol=1e-6)
        assert suffix == ".bvh" or np.array_equal(back.betas, motion.betas)


def test_our_own_bvh_reads_the_same_in_capitals(tmp_path, walk):
    write_motion(walk, path := tmp_path / "out.bvh")
    path.write_text(path.read_text().upper())
    np.testing.assert_allclose(read_motion(path).joints(), walk.joints(), atol=1e-6)


def test_scale_channels_and_a_second_skeleton_are_passed_over(write_rig):
    path = write_rig("xsens")
    clean, (header, rows) = read_motion(path), path.read_text().split("0.033333\n")
    prop = "ROOT ball\n{\nOFFSET 0 0 0\nCHANNELS 3 Xscale Yscale Zscale\n}\nMOTION"
    path.write_text(header.replace("MOTION", prop) + "0.033333\n" + rows.replace("\n", " 1 1 1\n"))
    motion = read_motion(path)
    np.testing.assert_array_equal(motion.poses, clean.poses)
    assert "2 skeletons" in motion.origin.notes[0]


def test_written_bvh_means_the_same_to_another_reader(tmp_path, walk, file_positions):
    write_motion(walk, tmp_path / "out.bvh")
    wrist = file_positions(tmp_path / "out.bvh", range(len(walk)))["left_wrist"]
    np.testing.assert_allclose(wrist / 100, walk.joints()[:, 20], atol=1e-6)


@pytest.mark.parametrize("kind", ["bvh", "amc", "asf", "deepmimic", "own.bvh", "own.npz"])
def test_mutated_files_are_read_or_refused(fuzz, text_files, walk, tmp_path, kind):
    path = text_files.get(kind.replace("asf", "amc"), tmp_path / kind)
    if kind.startswith("own"):
        write_motion(walk.trim(0, 0.1), path)
    mutation = {"deepmimic": "json", "own.npz": "bytes"}.get(kind, "text")
    fuzz(tmp_path / "07.asf" if kind == "asf" else path, mutation, lambda: read_motion(path).joints())
