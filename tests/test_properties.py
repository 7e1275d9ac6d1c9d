"""Laws that hold for any input, each tried on inputs drawn from fixed seeds."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import avatar
import shapegym
from avatar import skeleton
from avatar.motion.capture import euler_angles
from avatar.motion.clip import AVERAGE_JOINTS
from shapegym import LINKS, BodyShape
from shapegym.body.anatomy import MIRROR_JOINTS, MIRROR_LINKS, MIRROR_SIGNS
from shapegym.body.model import build_body
from shapegym.body.motion import body_pose
from shapegym.cli import main


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def any_shape(rng):
    return BodyShape(rng.uniform(0.5, 2.0), rng.uniform(0.5, 1.5))


def any_rotations(rng, *size):
    """Axis-angle vectors, half of them at or beside the angles and axes where formulas break down."""
    awkward = np.pi / 2 * rng.integers(5, size=size) + rng.choice([0, 1e-12, -1e-8, 1e-5], size)
    angles = np.where(rng.random(size) < 0.5, awkward, rng.uniform(0, 7, size))
    along = np.eye(3)[rng.integers(3, size=size)]
    return angles[..., None] * np.where(rng.random((*size, 1)) < 0.5, along, skeleton.unit(rng.normal(size=(*size, 3))))


def any_motion(rng):
    frames, fps = rng.choice([1, 2, 17]), rng.choice([24, 29.97, 120, rng.uniform(1, 500)])
    rest = AVERAGE_JOINTS * rng.uniform(0.5, 1.5) + rng.normal(0, 0.01, (24, 3))
    return avatar.Motion(any_rotations(rng, frames, 24), rng.normal(0, 30, (frames, 3)), fps, rest)


def any_qpos(rng, model):
    return np.hstack([rng.normal(size=3), skeleton.unit(rng.normal(size=4)), rng.uniform(*model.jnt_range[1:].T)])


def link_positions(model, qpos):
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return data.xpos[1:].copy()


def test_between_any_two_bodies_a_limb_scales_in_length_mass_and_inertia(rng):
    shapes = any_shape(rng), any_shape(rng)
    for link in LINKS:
        limb = "legs" if link.endswith(("thigh", "shin", "foot")) else "arms" if "_" in link else None
        ratio = getattr(shapes[1], limb) / getattr(shapes[0], limb) if limb else 1
        first, second = (build_body(shape).model.body(link) for shape in shapes)
        np.testing.assert_allclose(second.mass, first.mass * ratio**3, rtol=1e-9)
        np.testing.assert_allclose(second.inertia, first.inertia * ratio**5, rtol=1e-9)
        if link.endswith(("shin", "foot", "forearm", "hand")):
            np.testing.assert_allclose(second.pos, first.pos * ratio, rtol=1e-9)


def test_rotations_agree_with_scipy_and_survive_every_conversion(rng):
    vectors = any_rotations(rng, 500)
    matrices = skeleton.axis_angle_to_matrix(vectors)
    np.testing.assert_allclose(matrices, Rotation.from_rotvec(vectors).as_matrix(), atol=1e-12)
    shortest = skeleton.matrix_to_axis_angle(matrices)
    assert np.linalg.norm(shortest, axis=1).max() <= np.pi + 1e-12
    np.testing.assert_allclose(skeleton.axis_angle_to_matrix(shortest), matrices, atol=1e-12)
    np.testing.assert_allclose(Rotation.from_euler("ZXY", euler_angles(matrices)).as_matrix(), matrices, atol=1e-9)
    source = skeleton.unit(rng.normal(size=(500, 3)))
    for target in (skeleton.rotate(matrices, source), skeleton.unit(-source + 1e-7 * vectors)):
        np.testing.assert_allclose(
            skeleton.rotate(skeleton.rotation_between(source, target), source), target, atol=2e-6
        )


def test_mirroring_a_motion_reflects_it_and_commutes_with_resampling(rng):
    motion, fps = any_motion(rng), rng.uniform(10, 100)
    np.testing.assert_allclose(motion.mirror().joints(), motion.joints()[:, skeleton.MIRROR] * [-1, 1, 1], atol=1e-9)
    np.testing.assert_array_equal(motion.mirror().mirror().poses, motion.poses)
    np.testing.assert_allclose(motion.mirror().resample(fps).poses, motion.resample(fps).mirror().poses, atol=1e-9)


@pytest.mark.parametrize("person", [False, True])
def test_mirroring_a_body_reflects_its_links_and_its_skins_pose(rng, person):
    shape = shapegym.sample_avatars(1, int(rng.integers(1000)))[0] if person else any_shape(rng)
    model = build_body(shape).model
    qpos = any_qpos(rng, model)
    image = np.hstack([qpos[:7] * [1, -1, 1, 1, -1, 1, -1], qpos[7:][MIRROR_JOINTS] * MIRROR_SIGNS])
    reflected = link_positions(model, qpos)[MIRROR_LINKS] * [1, -1, 1]
    np.testing.assert_allclose(link_positions(model, image), reflected, atol=1e-9)
    np.testing.assert_allclose(body_pose(shape, image)[0], skeleton.mirror_pose(body_pose(shape, qpos)[0]), atol=1e-6)


@pytest.mark.parametrize("suffix", [".bvh", ".npz"])
def test_any_motion_reads_back_as_it_was_written(rng, suffix, tmp_path):
    avatar.write_motion(motion := any_motion(rng), path := tmp_path / f"motion{suffix}")
    read = avatar.read_motion(path)
    assert read.fps == pytest.approx(motion.fps, rel=1e-8)
    for ours, theirs in zip(read.kinematics(), motion.kinematics(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_any_body_reads_back_from_its_exported_mjcf(rng, tmp_path):
    shape = any_shape(rng)
    main(["export", f"{shape.legs},{shape.arms}", str(tmp_path / "body.xml")])
    read, own = mujoco.MjModel.from_xml_path(str(tmp_path / "body.xml")), build_body(shape).model
    for name in ("body_pos", "body_inertia", "geom_size", "dof_damping", "actuator_forcerange", "key_qpos"):
        np.testing.assert_array_equal(getattr(read, name), getattr(own, name))
