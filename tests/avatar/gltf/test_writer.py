import numpy as np
import pytest

import avatar


@pytest.fixture(scope="module")
def skin(model):
    return model.skin(model.sample_shape(0), spacing=0.01)


@pytest.fixture(scope="module")
def motion(bent_pose):
    shares = np.linspace(0, 1, 5)
    return avatar.Motion(shares[:, None, None] * bent_pose, np.outer(shares, [1, 0, 2]) + np.array([0, 0.97, 0]), 10)


def test_the_posed_skin_stays_on_the_field(model, skin, bent_pose):
    distances = model.sdf(skin.posed_vertices(bent_pose, [1, 0, 0]), model.sample_shape(0), bent_pose, [1, 0, 0])
    assert np.abs(distances).mean() < 0.002
    np.testing.assert_allclose(skin.posed().vertices, skin.vertices, atol=1e-6)


def test_retargeting_puts_the_soles_on_the_floor(skin, motion):
    moved = skin.retarget(motion)
    assert skin.posed_vertices(moved.poses[0], moved.translations[0])[:, 1].min() == pytest.approx(0, abs=1e-5)


def test_the_file_passes_the_khronos_validator(skin, motion, validate_gltf, tmp_path):
    for clip in (motion, motion.trim(0, 0)):
        avatar.write_animation(skin, clip, tmp_path / "dance.glb")
        assert validate_gltf(tmp_path / "dance.glb") == []


def test_a_player_that_follows_the_gltf_rules_sees_the_posed_skin(skin, motion, play_gltf, tmp_path):
    avatar.write_animation(skin, motion, tmp_path / "dance.glb")
    played = play_gltf(tmp_path / "dance.glb", 0.4).vertices
    np.testing.assert_allclose(played, skin.posed_vertices(motion.poses[-1], motion.translations[-1]), atol=1e-5)
