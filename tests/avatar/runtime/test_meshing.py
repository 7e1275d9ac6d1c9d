import numpy as np
import pytest
import trimesh

from avatar.runtime.meshing import mesh_body
from avatar.runtime.picture import picture


def test_a_sphere_is_meshed_exactly_from_few_evaluations():
    evaluated = []

    def sphere(points):
        evaluated.append(len(points))
        return np.linalg.norm(points - [0.1, 0.2, 0.3], axis=1) - 0.3

    surface = mesh_body(sphere, np.array([[0.1, 0.2, 0.3]]), 0.005)
    assert surface.is_watertight
    assert np.abs(sphere(surface.vertices)).max() < 5e-5
    assert surface.volume == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=1e-3)
    assert sum(evaluated[:-1]) < 0.15 * (0.6 / 0.005) ** 3


def test_a_rod_as_thin_as_a_finger_is_not_missed():
    def rod(points):
        return np.linalg.norm(points - np.clip(points, [-0.2, 0.013, 0.017], [0.2, 0.013, 0.017]), axis=1) - 0.006

    surface = mesh_body(rod, np.zeros((1, 3)), 0.005)
    assert surface.body_count == 1
    assert surface.extents[0] == pytest.approx(0.412, abs=0.004)


def test_a_posed_body_is_one_watertight_piece_where_it_was_put(model, bent_pose):
    shape, translation = model.sample_shape(0), [1, 2, 3]
    surface = model.mesh(shape, bent_pose, translation)
    assert surface.is_volume
    assert surface.body_count == 1
    assert np.abs(model.sdf(surface.vertices, shape, bent_pose, translation)).mean() < 2e-4


def test_each_hand_has_four_separate_fingers(model):
    surface, joints = model.mesh(), model.joints()
    for hand in (22, 23):
        beyond = surface.triangles_center[:, 0] * np.sign(joints[hand, 0]) > abs(joints[hand, 0]) + 0.025
        assert surface.submesh([beyond], append=True).body_count == 4


@pytest.mark.parametrize("spacing", [0, 1e-4, 1, np.nan])
def test_unusable_spacings_are_refused(model, spacing):
    with pytest.raises(ValueError, match="spacing must be between"):
        model.mesh(spacing=spacing)


def test_a_picture_shows_the_silhouette_lit_from_above():
    pixels = np.asarray(picture(trimesh.creation.icosphere(4), yaws=(0,), height=200).convert("L"))
    assert np.sum(pixels < 250) == pytest.approx(np.pi * 94**2, rel=0.02)
    assert pixels[50, 100] > pixels[150, 100] + 30
