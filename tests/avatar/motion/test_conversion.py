import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from avatar import read_motion
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES, unit

LIMBS = [JOINT_INDEX[name] for name in JOINT_NAMES if re.search("hip|knee|ankle|shoulder|elbow|wrist", name)]
BONES = [
    (f"{side}_{a}", f"{side}_{b}")
    for side in ("left", "right")
    for a, b in (("hip", "knee"), ("knee", "ankle"), ("shoulder", "elbow"), ("elbow", "wrist"))
]
STYLES = [
    {},
    {"rest": "A", "unit": 0.0254, "order": "XYZ"},
    {"rest": "Y", "unit": 1.0, "order": "YXZ"},
    {"rest": "X", "z_up": True, "anonymous": True},
    {"z_up": True, "unit": 0.001, "anonymous": True, "order": "ZYX"},
    {"rest": "A", "z_up": True, "unit": 0.1},
    {"left_handed": True},
]


def degrees_between(a, b):
    return np.degrees(np.arccos(np.clip(np.vecdot(unit(a), unit(b)), -1, 1)))


@pytest.mark.parametrize("style", STYLES, ids=lambda style: "-".join(map(str, style.values())))
@pytest.mark.parametrize("rig", ["mixamo", "daz", "xsens", "unreal", "biped", "minimal", "costumed"])
def test_other_programs_skeletons_give_the_same_walk(write_rig, walk, rig, style):
    motion = read_motion(write_rig(rig, **style))
    (positions, rotations), (expected, expected_rotations) = motion.kinematics(), walk.kinematics()
    assert motion.fps == 30
    np.testing.assert_allclose(positions[:, LIMBS], expected[:, LIMBS], atol=0.015)
    turned = [*LIMBS, *(JOINT_INDEX[name] for name in ("pelvis", "spine3", "head"))]
    errors = Rotation.from_matrix((rotations.mT @ expected_rotations)[:, turned].reshape(-1, 3, 3)).magnitude()
    worst = np.degrees(errors).reshape(len(walk), -1).max(axis=0)
    assert worst.max() < 10, JOINT_NAMES[turned[worst.argmax()]]


@pytest.mark.parametrize("rig", ["mixamo", "daz", "unreal"])
@pytest.mark.parametrize("rest", ["T", "Y"])
def test_a_single_t_pose_frame_without_names_is_the_zero_pose(write_rig, walk, rig, rest):
    still = replace(walk.trim(0, 0), poses=np.zeros((1, 24, 3)))
    assert np.abs(read_motion(write_rig(rig, still, rest=rest, anonymous=True)).poses).max() < 0.25


def test_the_transform_maps_the_files_joints_onto_ours(write_rig, walk, file_positions):
    path = write_rig("xsens", replace(walk, translations=walk.translations + np.array([1, 0.4, 2])), z_up=True)
    motion = read_motion(path)
    assert (motion.origin.up, motion.origin.unit) == ("+Z", 0.01)
    assert motion.origin.floor == pytest.approx(0.4, abs=0.01)
    wrist = file_positions(path, range(len(walk)))["LeftWrist"] @ motion.transform[:3, :3].T + motion.transform[:3, 3]
    np.testing.assert_allclose(wrist, motion.joints()[:, JOINT_INDEX["left_wrist"]], atol=1e-4)


def test_an_unknown_unit_gives_average_size_unless_stated(write_rig):
    path = write_rig("xsens", unit=0.004)
    assert "average" in read_motion(path).origin.notes[0]
    assert read_motion(path).origin.unit == pytest.approx(0.004)
    assert read_motion(path, unit=0.002).rest_joints[0, 1] == pytest.approx(0.485, abs=0.03)


@pytest.mark.parametrize("held", [1, 12])
def test_leading_calibration_frames_are_dropped(write_rig, walk, held):
    rows = np.concatenate([np.zeros(held, int), np.arange(len(walk))])
    poses = walk.poses[rows] * (np.arange(len(rows)) >= held)[:, None, None]
    motion = read_motion(write_rig("xsens", type(walk)(poses, walk.translations[rows], 30)))
    np.testing.assert_array_equal(motion.source_frames, held + np.arange(len(walk)))


def test_a_calibration_pose_that_blends_in_is_dropped(write_rig, walk):
    fast = walk.resample(120)
    share = np.interp(np.arange(len(fast)), range(6), (0, 0.35, 0.6, 0.8, 0.95, 1))
    poses = np.tile(walk.poses[0], (len(fast), 1, 1)) * share[:, None, None]
    poses[:, 18, 1] += np.linspace(0, 0.5, len(fast))
    motion = read_motion(write_rig("xsens", type(walk)(poses, fast.translations, 120)))
    assert motion.origin.dropped_frames == 5


def test_a_sloping_floor_is_levelled(write_rig, walk):
    slope, poses = Rotation.from_euler("x", -1.5, degrees=True), np.tile(walk.poses[:30], (4, 1, 1))
    steps = np.concatenate([walk.translations[:30] + np.array([0, 0, n * walk.translations[30, 2]]) for n in range(4)])
    poses[:, 0] = slope.as_rotvec()
    motion = read_motion(write_rig("xsens", type(walk)(poses, slope.apply(steps), 30)))
    assert np.ptp(slope.apply(steps)[::30, 1]) > 0.06
    np.testing.assert_allclose(motion.translations[:, 1], steps[:, 1], atol=0.01)


def test_a_joint_map_overrides_what_is_inferred(write_rig):
    path = write_rig("daz")
    assert read_motion(path, joint_map={"neck": "NECKUPPER"}).origin.joint_map["neck"] == "neckUpper"
    whole = read_motion(path).origin.joint_map
    np.testing.assert_allclose(read_motion(path, joint_map=whole).poses, read_motion(path).poses)
    for joint_map, message in (
        ({"left_knee": "lShinn"}, "nearest are lShin"),
        ({"knee": "lShin"}, "'knee' is not one of pelvis"),
        ({"left_knee": "rShin"}, "rShin is not below left_hip"),
    ):
        with pytest.raises(ValueError, match=message):
            read_motion(path, joint_map=joint_map)


def test_every_public_clip_is_upright_human_and_true_to_its_file(mocap_folder, file_positions):
    errors = {}
    for path in sorted(mocap_folder.glob("*/*")):
        if path.suffix == ".asf" or path.stem == "pybvh_rotation_first_root":
            continue
        motion = read_motion(path)
        frames = np.unique(np.linspace(0, len(motion) - 1, 20).astype(int))
        ours, names = motion.kinematics(frames)[0], motion.origin.joint_map
        assert motion.origin.up == ("+Z" if re.match("fair|makehuman|pybvh", path.stem) else "+Y"), path
        assert 1.3 < motion.rest_joints[JOINT_INDEX["head"], 1] < 1.8, path
        assert -0.12 < ours[..., 1].min() < 0.15, path
        assert np.linalg.det(motion.transform) > 0, path
        for name in ("left_knee", "left_elbow"):
            assert re.search(r"^l|\.L$", names[name], re.IGNORECASE), path
            assert motion.rest_joints[JOINT_INDEX[name], 0] > 0, path
        theirs = file_positions(path, motion.source_frames[frames].astype(int))
        # The transform's levelling of the floor is left out, so that it counts as error.
        turn = np.round(motion.transform[:3, :3] / motion.origin.unit)
        bones = [
            ((theirs[names[b]] - theirs[names[a]]) @ turn.T, ours[:, JOINT_INDEX[b]] - ours[:, JOINT_INDEX[a]])
            for a, b in BONES
        ]
        errors[path.name] = np.mean([degrees_between(*pair) for pair in bones])
    print(f"limb directions: mean {np.mean(list(errors.values())):.2f}, worst {max(errors.values()):.2f} degrees")
    assert len(errors) == 153
    assert max(errors.values()) < 2, max(errors, key=errors.get)


@pytest.mark.parametrize("name", ["skills/Female1_A01_Stand.bvh", "skills/Male1_A1_Stand.bvh", "skills/14_24.amc"])
def test_a_standing_performer_has_flat_feet_and_a_straight_back(mocap_folder, name):
    positions, rotations = read_motion(mocap_folder / name).trim(0, 1).kinematics()
    tilt = np.median(degrees_between(rotations[..., 1], (0, 1, 0)), axis=0)
    assert tilt[[JOINT_INDEX["left_ankle"], JOINT_INDEX["right_ankle"]]].max() < 6
    assert tilt[[JOINT_INDEX[joint] for joint in ("pelvis", "spine1", "spine2", "spine3")]].max() < 12
    assert np.median(positions[:, JOINT_INDEX["left_foot"], 1]) == pytest.approx(0.02, abs=0.025)
