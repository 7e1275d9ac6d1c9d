from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from avatar import Motion, read_motion
from avatar.skeleton import JOINT_INDEX, unit
from shapegym.body.anatomy import LINKS, MIRROR_JOINTS, MIRROR_SIGNS
from shapegym.body.model import build_body
from shapegym.body.retarget import Retargeter, retarget
from shapegym.body.shape import SPLITS, BodyShape

SHAPES = (BodyShape(), *SPLITS["corners"])
VARIED = (BodyShape(1, 1, 1.4, 0.7, -0.3, 0.2), BodyShape(1.3, 1, 0.7, 1.4, 0.5, -0.1))


def replay(qpos, shape):
    """What MuJoCo makes of a trajectory: link positions, sole corners, the lowest point and the deepest overlap."""
    model = build_body(shape).model
    data, feet = mujoco.MjData(model), [model.geom(f"{side}_foot").id for side in ("left", "right")]
    corners = np.array(list(product((-1, 1), (-1, 1), (-1,)))) * model.geom_size[feet, None]
    rows = []
    for data.qpos in qpos:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        lowest = min(mujoco.mj_geomDistance(model, data, 0, geom, 5.0, None) for geom in range(1, model.ngeom))
        soles = data.geom_xpos[feet, None] + corners @ data.geom_xmat[feet].reshape(2, 3, 3).mT
        rows.append(
            (data.xpos[1:].copy(), soles, lowest, -data.contact.dist[data.contact.geom[:, 0] > 0].min(initial=0))
        )
    return SimpleNamespace(
        **dict(zip(("links", "soles", "lowest", "overlap"), map(np.array, zip(*rows, strict=True)), strict=True))
    )


def assert_feasible(qpos, shape):
    low, high = build_body(shape).model.jnt_range[1:].T
    assert np.all(qpos[:, 7:] >= low - 1e-9) and np.all(qpos[:, 7:] <= high + 1e-9)
    assert np.abs(np.diff(qpos[:, 3:], axis=0)).max(initial=0) < np.radians(36)
    np.testing.assert_allclose(np.linalg.norm(qpos[:, 3:7], axis=1), 1)
    played = replay(qpos, shape)
    assert played.lowest.min() > -1e-6
    return played


def standing(frames, **joints):
    poses = np.zeros((frames, 24, 3))
    poses[:, [16, 17], 2] = -1.3, 1.3
    for name, pose in joints.items():
        poses[:, JOINT_INDEX[name]] = pose
    return Motion(poses, np.tile((0, 0.97, 0), (frames, 1)), 30)


@pytest.mark.parametrize("frames", [1, 2, 3, 20])
@pytest.mark.parametrize("shape", SHAPES + VARIED, ids=str)
def test_standing_rests_flat_and_clear_of_itself(shape, frames):
    qpos = retarget(standing(frames), shape)
    played = assert_feasible(qpos, shape)
    assert qpos.shape == (frames, 35)
    np.testing.assert_allclose(played.soles[..., 2], 0, atol=1e-3)
    np.testing.assert_allclose(qpos[:, 2], build_body(shape).sizes.pelvis_height, rtol=0.01)
    assert played.overlap.max() == 0


@pytest.mark.parametrize("fps", [7, 30, 100])
def test_the_frame_count_is_that_of_resampling(fps):
    motion = replace(standing(50), fps=24)
    assert len(retarget(motion, BodyShape(), fps)) == len(motion.resample(fps))


def test_limbs_point_as_the_performers_do():
    motion = standing(
        5, left_shoulder=(0, -1, 0.4), left_elbow=(0, -1, 0), right_hip=(-0.8, 0, 0), right_knee=(1, 0, 0)
    )
    links, joints = replay(retarget(motion, BodyShape()), BodyShape()).links[2], motion.joints()[2][:, [2, 0, 1]]
    for ours, theirs in (
        (("left_upper_arm", "left_forearm", "left_hand"), ("left_shoulder", "left_elbow", "left_wrist")),
        (("right_thigh", "right_shin", "right_foot"), ("right_hip", "right_knee", "right_ankle")),
    ):
        bones = np.diff(links[[LINKS.index(name) for name in ours]], axis=0)
        expected = np.diff(joints[[JOINT_INDEX[name] for name in theirs]], axis=0)
        assert np.vecdot(unit(bones), unit(expected)).min() > np.cos(np.radians(5))


@pytest.mark.parametrize("axis", [(1, 0, 0), (0, 1, 0), (1, 0, 1)])
def test_impossible_arm_circles_do_not_flip(axis):
    turns = Rotation.from_rotvec(np.outer(np.linspace(0, 4 * np.pi, 120), unit(axis))) * Rotation.from_rotvec(
        (0, 0, -0.2)
    )
    assert_feasible(retarget(standing(120, left_shoulder=turns.as_rotvec()), BodyShape()), BodyShape())


@pytest.mark.parametrize("shape", SHAPES + VARIED, ids=str)
@pytest.mark.parametrize("name", ["35_01.bvh", "Male1_B9_WalkToTurnLeft90.bvh", "Female1_B03_Walk1.bvh"])
def test_walking_is_planted_smooth_and_upright(mocap_folder, name, shape):
    retargeter = Retargeter(read_motion(mocap_folder / "skills" / name))
    qpos, planted = retargeter(shape), retargeter.planted
    played = assert_feasible(qpos, shape)
    heights = played.soles[..., 2]
    assert planted.any(axis=1).mean() > 0.97 and planted.mean() < 0.8
    assert heights.min(axis=2)[planted].mean() < 1e-3
    assert (heights.max(axis=2) < 0.003 * shape.legs)[planted].mean() > 0.4
    speeds = np.linalg.norm(np.diff(played.soles[..., :2], axis=0), axis=-1).min(axis=2) * 30
    assert speeds[planted[1:] & planted[:-1]].mean() < 0.01 * shape.legs
    assert np.linalg.norm(np.diff(played.links, 3, axis=0), axis=-1).mean() * 30**3 < 140 * max(shape.legs, 1)
    assert qpos[:, 2].mean() > 0.93 * build_body(shape).sizes.pelvis_height
    assert (played.overlap > 0.01 * shape.legs).mean() < 0.03


@pytest.mark.parametrize("shape", SHAPES + VARIED, ids=str)
@pytest.mark.parametrize("name", ["humanoid3d_getup_faceup.txt", "Female1_A08_CrouchToLie.bvh", "Male1_A9_LieDown.bvh"])
def test_floor_clips_rest_on_the_floor(mocap_folder, name, shape):
    played = assert_feasible(retarget(read_motion(mocap_folder / "skills" / name), shape), shape)
    assert played.lowest.mean() < 0.01
    assert played.links[:, LINKS.index("pelvis"), 2].min() < 0.2 * max(shape.legs, 1)


def test_mirroring_commutes_with_retargeting(mocap_folder):
    motion = read_motion(mocap_folder / "skills/Female1_B09_WalkTurnLeft90.bvh")
    qpos, mirrored = (retarget(clip, BodyShape(1.5, 0.75)) for clip in (motion, motion.mirror()))
    np.testing.assert_allclose(mirrored[:, 7:], qpos[:, 7:][:, MIRROR_JOINTS] * MIRROR_SIGNS, atol=0.01)


def test_long_clips_have_no_seams(mocap_folder):
    motion, shape = read_motion(mocap_folder / "skills/14_10.amc"), BodyShape(2, 1.5)
    whole, part = retarget(motion, shape)[720:810], retarget(motion.trim(20, 31), shape)[120:210]
    np.testing.assert_allclose(whole[:, 7:17], part[:, 7:17], atol=0.1)
