import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from avatar import skeleton as sk

RNG = np.random.default_rng(0)
VECTORS = np.concatenate([Rotation.random(200, rng=0).as_rotvec(), np.eye(3) * 3.14159, np.eye(3) * 1e-9, [[0, 0, 0]]])


def test_conversions_agree_with_scipy():
    oracle = Rotation.from_rotvec(VECTORS)
    np.testing.assert_allclose(sk.axis_angle_to_matrix(VECTORS), oracle.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(sk.matrix_to_axis_angle(oracle.as_matrix()), VECTORS, atol=1e-9)
    np.testing.assert_allclose(
        sk.matrix_to_quaternion(oracle.as_matrix()), oracle.as_quat(canonical=True, scalar_first=True), atol=1e-9
    )
    np.testing.assert_allclose(sk.matrix_to_axis_angle(oracle.as_matrix()[0]), VECTORS[0], atol=1e-9)


@pytest.mark.parametrize("target", [(0, 2, 0), (1, 0, 0), (-3, 0, 0), [(-1, 0, 0), (1, 1, 1)]])
def test_rotation_between_handles_parallel_and_opposite_directions(target):
    np.testing.assert_allclose(sk.rotate(sk.rotation_between((1, 0, 0), target), (1, 0, 0)), sk.unit(target), atol=1e-9)


def test_mirror_map_exchanges_sides():
    for name, other in zip(sk.JOINT_NAMES, sk.MIRROR, strict=True):
        side, _, part = name.partition("_")
        assert sk.JOINT_NAMES[other] == {"left": f"right_{part}", "right": f"left_{part}"}.get(side, name)


def test_bending_an_elbow_moves_only_what_lies_beyond_it():
    rest, pose = RNG.normal(size=(24, 3)), np.zeros((24, 3))
    pose[sk.JOINT_INDEX["left_elbow"]] = 0, 1, 0
    expected = rest.copy()
    expected[[20, 22]] = rest[18] + Rotation.from_rotvec([0, 1, 0]).apply(rest[[20, 22]] - rest[18])
    np.testing.assert_allclose(sk.forward_kinematics(rest, pose)[0], expected, atol=1e-12)


def test_local_pose_inverts_kinematics_and_mirroring_reflects_it():
    rest, pose = RNG.normal(size=(24, 3)), VECTORS[:120].reshape(5, 24, 3)
    positions, rotations = sk.forward_kinematics(rest, pose)
    np.testing.assert_allclose(sk.local_pose(rotations), pose, atol=1e-9)
    mirrored, _ = sk.forward_kinematics(rest[sk.MIRROR, :] * (-1, 1, 1), sk.mirror_pose(pose))
    np.testing.assert_allclose(mirrored, positions[:, sk.MIRROR] * (-1, 1, 1), atol=1e-9)
