import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from igl.predicates import find_self_intersections
from PIL import Image, ImageDraw

import avatar
from avatar.runtime.template import thinned


def closed(template):
    count = template.welded.max() + 1
    return trimesh.Trimesh(template.vertices[:count], template.welded[template.faces], process=False)


@pytest.fixture(scope="module")
def average(model):
    return model.template()


@pytest.mark.parametrize("seed", range(6))
def test_every_body_has_the_same_mesh_untangled_on_its_field(model, average, seed):
    shape = model.sample_shape(seed)
    template = model.template(shape)
    for name in ("faces", "uv", "bones", "weights"):
        np.testing.assert_array_equal(getattr(template, name), getattr(average, name))
    np.testing.assert_array_equal(template.joints, model.joints(shape))
    mesh = closed(template)
    assert np.abs(model.sdf(trimesh.sample.sample_surface(mesh, 2000, seed=0)[0], shape)).mean() < 0.001
    assert not find_self_intersections(mesh.vertices, mesh.faces)[0]
    assert np.vecdot(mesh.face_normals, closed(average).face_normals).min() > 0


def test_heavy_thighs_meet_without_crossing(model):
    mesh = closed(model.template(model.shape_from_measurements(height=1.6, weight=120)))
    thighs = mesh.vertices[np.abs(mesh.vertices[:, 1] + 0.17) < 0.02]
    assert np.abs(thighs[:, 0]).min() < 0.002 and not find_self_intersections(mesh.vertices, mesh.faces)[0]


def test_the_mesh_is_a_closed_sphere_cut_only_at_the_seams_of_its_texture(average):
    assert 10_000 < len(average.vertices) < 15_000
    assert closed(average).is_volume and closed(average).euler_number == 2
    for values in (average.vertices, average.normals, average.weights):
        np.testing.assert_array_equal(values, values[average.welded])
    np.testing.assert_allclose(average.weights.sum(axis=1), 1, atol=1e-6)
    assert average.uv.min() >= 0 and average.uv.max() <= 1
    drawn = Image.new("1", (2000, 2000))
    for corners in 2000 * average.uv[average.faces]:
        ImageDraw.Draw(drawn).polygon(corners.ravel().tolist(), 1)
    areas = np.linalg.det(np.diff(average.uv[average.faces], axis=1)) / 2
    assert np.abs(areas).sum() == pytest.approx(np.mean(drawn), rel=0.02)  # so islands do not overlap


def test_the_posed_template_follows_the_field(model, average, bent_pose):
    assert np.abs(model.sdf(average.posed_vertices(bent_pose), pose=bent_pose)).mean() < 0.002


@pytest.mark.parametrize("angle", [-1.4, 0, 1.35])
def test_shoulders_keep_their_volume_and_are_shaded_as_they_lie(average, angle):
    pose = np.zeros((24, 3))
    pose[[16, 17], 2] = angle, -angle
    posed = average.posed(pose)
    mesh = trimesh.Trimesh(posed.vertices, average.welded[average.faces], process=False)
    near = np.linalg.norm(average.vertices - average.joints[16], axis=1) < 0.15
    assert mesh.volume == pytest.approx(closed(average).volume, rel=0.03)
    assert np.quantile(np.vecdot(posed.vertex_normals, mesh.vertex_normals[average.welded])[near], 0.05) > 0.8


def test_a_template_can_be_changed_without_changing_the_next(model, average):
    for values in vars(model.template()).values():
        if values is not None:
            values[:] = 0
    np.testing.assert_array_equal(model.template().posed_vertices(), average.posed_vertices())
    np.testing.assert_array_equal(model.template().uv, average.uv)


def test_a_thinned_template_keeps_its_volume(average):
    few = thinned(average, 0.02)
    assert len(few.faces) < len(average.faces) / 2
    assert few.posed().volume == pytest.approx(closed(average).volume, rel=0.02)


def test_on_an_unknown_field_the_template_finds_the_same_spots(model):
    shape, other = model.sample_shape(1), avatar.load()
    other.sha256 = "another"
    gaps = np.linalg.norm(other.template(shape).vertices - model.template(shape).vertices, axis=1)
    assert gaps.mean() < 0.003


def test_its_glb_is_small_valid_and_keeps_its_texture(average, validate_gltf, tmp_path):
    walk = average.retarget(avatar.read_motion("walk"))
    avatar.write_animation(average, walk, tmp_path / "plain.glb")
    assert (tmp_path / "plain.glb").stat().st_size < 1_000_000
    ramp = Image.linear_gradient("L")
    texture = Image.merge("RGB", [ramp.rotate(90), ramp.rotate(180), ramp.point(lambda _: 0)])
    avatar.write_animation(replace(average, texture=texture), walk, tmp_path / "painted.glb")
    np.testing.assert_allclose(avatar.read_character(tmp_path / "painted.glb").colours[:, :2], 255 * average.uv, atol=5)
    assert validate_gltf(tmp_path / "plain.glb") == validate_gltf(tmp_path / "painted.glb") == []


def test_a_damaged_texture_and_an_absurd_shape_are_refused(model, tmp_path):
    shutil.copy(model.path, tmp_path)
    (tmp_path / "texture.jpg").write_text("no picture")
    with pytest.raises(ValueError, match=r"texture\.jpg is not a readable picture"):
        avatar.load(tmp_path).template()
    with pytest.raises(ValueError, match="no human"):
        model.template(np.full(96, 1000))
