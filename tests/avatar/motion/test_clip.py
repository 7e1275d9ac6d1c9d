import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from avatar import Motion
from avatar.skeleton import MIRROR


def test_resampling_follows_the_shorter_arc():
    poses = Rotation.random(4 * 24, rng=1).as_rotvec().reshape(4, 24, 3)
    motion = Motion(poses, np.outer(np.arange(4), (1, 0, 0)), 10).resample(25)
    times = np.arange(8) * 0.4
    assert motion.fps == 25
    np.testing.assert_allclose(motion.source_frames, times)
    np.testing.assert_allclose(motion.translations[:, 0], times)
    expected = Slerp(range(4), Rotation.from_rotvec(poses[:, 7]))(times).as_rotvec()
    np.testing.assert_allclose(motion.poses[:, 7], expected, atol=1e-9)


def test_resampling_down_keeps_whole_frames_exactly(walk):
    np.testing.assert_array_equal(walk.resample(10).poses, walk.poses[::3])
    assert len(walk.trim(0, 0).resample(120)) == 1


def test_mirroring_reflects_the_joints_and_undoes_itself(walk):
    np.testing.assert_allclose(walk.mirror().joints(), walk.joints()[:, MIRROR] * (-1, 1, 1), atol=1e-12)
    np.testing.assert_array_equal(walk.mirror().mirror().poses, walk.poses)
    assert walk.mirror().transform[0, 0] == -1


def test_trimming_keeps_source_frame_numbers(walk):
    np.testing.assert_array_equal(walk.trim(0.5, 1).trim(0.1).source_frames, np.arange(18, 31))
    with pytest.raises(ValueError, match=r"between 5 s and the end; the clip lasts 1\.47 s"):
        walk.trim(5)


def test_malformed_motions_are_refused(walk):
    with pytest.raises(ValueError, match=r"translations must have shape \(45, 3\)"):
        Motion(walk.poses, walk.translations[1:], 30)
    with pytest.raises(ValueError, match="frame rate must be a positive number, not 0"):
        walk.resample(0)
