import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial import KDTree

import avatar
from avatar.skeleton import MIRROR, PARENTS, axis_angle_to_matrix, forward_kinematics, unit


def around(model, count, spread, shape=None, pose=None):
    rng = np.random.default_rng(0)
    return model.joints(shape, pose)[rng.integers(24, size=count)] + rng.normal(0, spread, (count, 3))


def test_the_average_body_is_a_t_posed_adult_in_smpls_frame(model):
    joints = dict(zip(avatar.JOINT_NAMES, model.joints(), strict=True))
    assert np.abs(joints["pelvis"]).max() == 0
    assert joints["left_wrist"][0] > 0.55
    assert joints["left_wrist"][1] == pytest.approx(joints["left_shoulder"][1], abs=0.002)
    assert joints["left_foot"][2] > joints["left_ankle"][2] + 0.1
    assert 1.6 < model.measure().height < 1.8


def test_joints_are_inside_and_belong_to_their_own_or_their_parents_part(model, bent_pose):
    shape = model.sample_shape(1)
    distances, parts = model.query(model.joints(shape, bent_pose), shape, bent_pose)
    assert (distances < 0).all()
    for joint in (4, 5, 7, 8, 15, 18, 19, 20, 21):
        assert parts[joint] in (joint, PARENTS[joint])


def test_joints_follow_the_numpy_kinematics(model, bent_pose):
    shape, translation = model.sample_shape(2), [1.0, 2.0, -3.0]
    expected = forward_kinematics(model.decode_skeletons(shape[None, :32])[0], bent_pose, translation)[0]
    np.testing.assert_allclose(model.joints(shape, bent_pose, translation), expected, atol=2e-6)


def test_the_field_turns_and_moves_with_the_pelvis(model, bent_pose):
    upright = bent_pose * (np.arange(24) > 0)[:, None]
    points, translation = around(model, 2000, 0.1, pose=upright), np.array([4000.0, 1.0, -2.0])
    moved = points @ axis_angle_to_matrix(bent_pose[0]).T + translation
    np.testing.assert_allclose(
        model.sdf(moved, None, bent_pose, translation), model.sdf(points, None, upright), atol=2e-5
    )


def test_results_do_not_depend_on_how_points_are_batched(model):
    points = around(model, 20_001, 0.1)
    together = avatar.load(threads=3).query(points)
    np.testing.assert_allclose(together.sdf[-7:], model.sdf(points[-7:]), atol=1e-6)
    np.testing.assert_allclose(together.sdf, avatar.load(threads=1).sdf(points), atol=1e-6)
    assert model.sdf(np.empty((0, 3))).shape == model.parts(np.empty((0, 3))).shape == (0,)
    assert model.gradient(np.empty((0, 3))).shape == (0, 3)


def test_it_is_a_true_distance_away_from_the_body(model, bent_pose):
    shape = model.sample_shape(3)
    points = around(model, 3000, 0.35, shape, bent_pose)
    truth = KDTree(model.mesh(shape, bent_pose).vertices).query(points)[0]
    distances = model.sdf(points, shape, bent_pose)
    outside = distances > 0.01
    assert np.mean(np.abs(distances - truth)[outside] <= np.maximum(0.01, 0.05 * truth[outside])) > 0.995
    lengths = np.linalg.norm(model.gradient(points[outside], shape, bent_pose), axis=1)
    assert np.mean(np.abs(lengths - 1) < 0.1) > 0.95


def test_it_is_continuous_from_inside_to_far_away(model, bent_pose):
    directions = unit(np.random.default_rng(0).normal(size=(24, 1, 3)))
    rays = model.joints(None, bent_pose)[:, None] + directions * np.arange(0, 0.3, 1e-4)[:, None]
    distances = model.sdf(rays.reshape(-1, 3), None, bent_pose).reshape(24, -1)
    assert np.abs(np.diff(distances)).max() < 5e-4


def test_gradients_on_the_surface_are_its_normals(model):
    surface = model.mesh(spacing=0.008)
    gradients = model.gradient(surface.vertices[::20])
    assert np.median(np.vecdot(gradients, surface.vertex_normals[::20])) == pytest.approx(1, abs=0.02)


def test_posing_keeps_bone_lengths_and_volume(model, bent_pose):
    shape = model.sample_shape(4)
    rest, posed = (
        np.linalg.norm((j - j[list(PARENTS)])[1:], axis=1)
        for j in (model.joints(shape), model.joints(shape, bent_pose))
    )
    np.testing.assert_allclose(posed, rest, atol=1e-6)
    volumes = [model.mesh(shape, pose, spacing=0.01).volume for pose in (None, bent_pose)]
    assert volumes[1] == pytest.approx(volumes[0], rel=0.05)


def test_swapping_the_surface_changes_the_body_but_moves_no_joint(model, bent_pose):
    first, second = model.sample_shape(5), model.sample_shape(6)
    swapped = model.swap_shapes(skeleton=first, surface=second)
    np.testing.assert_array_equal(model.joints(swapped, bent_pose), model.joints(first, bent_pose))
    points = around(model, 500, 0.05, first)
    assert np.abs(model.sdf(points, swapped) - model.sdf(points, first)).mean() > 0.001


def test_interpolation_runs_from_one_shape_to_the_other(model):
    first, second = model.sample_shape(5), model.sample_shape(6)
    np.testing.assert_array_equal(model.interpolate_shapes(first, second, [0, 1]), [first, second])
    np.testing.assert_allclose(model.interpolate_shapes(first, second, 0.5), (first + second) / 2, atol=1e-6)
    np.testing.assert_array_equal(first, model.sample_shape(5))


def test_sampled_skeletons_are_symmetric_and_plausible_and_encode_back(model):
    joints = model.decode_skeletons(np.random.default_rng(0).normal(size=(500, 32)))
    assert np.abs(joints - joints[:, MIRROR] * [-1, 1, 1]).max() < 1e-3
    thigh, shin = (joints[:, upper, 1] - joints[:, lower, 1] for upper, lower in ((1, 4), (4, 7)))
    assert 0.22 < thigh.min() < thigh.max() < 0.62
    assert 0.6 < (shin / thigh).min() < (shin / thigh).max() < 1.6
    assert np.linalg.norm(model.decode_skeletons(model.encode_skeletons(joints + 1)) - joints, axis=2).mean() < 0.003


def test_the_pose_prior_bends_knees_backwards_only(model):
    poses = np.array([model.sample_pose(seed) for seed in range(200)])
    assert np.abs(poses[:, 0]).max() < 1e-6
    assert np.quantile(poses[:, 4:6, 0], 0.02) > -0.2
    natural, broken = np.zeros((2, 24, 3))
    natural[4:6, 0], broken[4:6, 0] = 1, -1
    errors = np.abs(model.decode_poses(model.encode_poses([natural, broken])) - [natural, broken]).max(axis=(1, 2))
    assert errors[0] < 0.4 < errors[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((5, 2))}, r"points must have shape \(N, 3\), not \(5, 2\)"),
        ({"points": [[0, 0, 0], [0, 0]]}, "rows differ"),
        ({"points": [[0, 0, 0], [0, np.nan, 0]]}, r"points must be finite.*nan at \[1, 1\]"),
        ({"points": [["a", "b", "c"]]}, "points must be an array of numbers"),
        ({"points": None}, "points must be an array of numbers"),
        ({"shape": np.zeros(10)}, r"shape must have shape \(96,\), not \(10,\)"),
        ({"pose": np.zeros(72)}, r"pose must have shape \(24, 3\)"),
        ({"pose": np.full((24, 3), np.inf)}, "pose must be finite"),
        ({"translation": [0, 1e30, 0]}, "translation must be finite"),
    ],
)
def test_bad_arrays_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.sdf(**{"points": np.zeros((1, 3))} | arguments)


def test_an_avatar_can_be_sent_to_another_process(model):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).joints(), model.joints())


def test_the_runtime_imports_no_training_package():
    script = "import sys, avatar; avatar.load().skin(spacing=0.02); print({'torch', 'onnx', 'igl'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout == "set()\n"
    )
