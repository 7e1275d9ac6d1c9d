import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

import avatar
from avatar.fitting.personal.colours import read_colours
from avatar.fitting.personal.texture import write_texture

RED, BLUE = (250, 20, 20), (20, 20, 250)


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr("avatar.fitting.personal.texture.SIDE", 256)
    monkeypatch.setattr("avatar.fitting.personal.colours._POINTS", 30_000)


def by_side(points):
    return np.where(points[:, :1] > 0, RED, BLUE).astype(np.uint8)


def save_ball(path):
    """Red where x is positive and blue elsewhere, in the way that the name of `path` says."""
    ball = trimesh.creation.icosphere(3 if "textured" in path.name else 2)
    points, colours = ball.vertices, by_side(ball.vertices)
    if path.stem == "textured":
        texture = Image.fromarray(by_side(np.linspace(-1, 1, 64)[:, None])[None].repeat(8, axis=0))
        material = trimesh.visual.material.SimpleMaterial(texture, diffuse=(255, 255, 255))
        ball.visual = trimesh.visual.TextureVisuals(0.5 + 0.4 * points[:, :2], material)
        ball.export(path)
    elif path.stem == "painted":
        trimesh.Trimesh(points, ball.faces, vertex_colors=colours).export(path)
    elif path.suffix == ".ply":
        trimesh.PointCloud(points, colours).export(path)
    elif path.suffix == ".npy":
        np.save(path, np.hstack([points, points, colours / 255]))  # with normals
    elif path.suffix == ".pts":
        np.savetxt(path, np.insert(np.hstack([points, colours]), 3, 100, axis=1), "%g", header="162", comments="")
    else:
        np.savetxt(path, np.hstack([points, colours]), "%g", ",", "\r\n", "x,y,z,r,g,b", comments="")


@pytest.mark.parametrize(
    "name", ["textured.glb", "textured.obj", "painted.ply", "painted.obj", "a.ply", "a.npy", "a.pts", "a.csv"]
)
def test_colours_are_read_with_their_points(name, tmp_path):
    save_ball(tmp_path / name)
    points, colours = read_colours(tmp_path / name)
    clear = np.abs(points[:, 0]) > 0.35
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=0.03)
    np.testing.assert_allclose(colours[clear], by_side(points[clear]), atol=2)


def test_a_scan_with_only_normals_or_one_colour_has_none(tmp_path):
    ball = trimesh.creation.icosphere(1)
    for name in ("a.glb", "a.ply", "a.obj", "a.stl"):
        ball.export(tmp_path / name)
        assert read_colours(tmp_path / name) is None
    for scan in (ball, np.hstack([ball.vertices, ball.vertex_normals]), avatar.read_scan(ball, 10)):
        assert read_colours(scan) is None


@pytest.mark.parametrize(("name", "kind"), [("textured.glb", "glb"), ("painted.ply", "bytes"), ("a.csv", "text")])
def test_mutated_colours(fuzz, tmp_path, name, kind, monkeypatch):
    monkeypatch.setattr("avatar.fitting.personal.colours._POINTS", 100)
    save_ball(path := tmp_path / name)
    fuzz(path, kind, lambda: read_colours(path))


def test_a_posed_scan_paints_the_template_and_a_plain_one_removes_the_paint(model, bent_pose, tmp_path):
    shutil.copy(model.path, tmp_path)
    personal, skin = avatar.load(tmp_path), model.skin(spacing=0.012)
    fit = avatar.Fit(np.zeros(96), bent_pose, np.array([1.0, 2, 3]), np.diag([100.0, 100, 100, 1]))
    seen = skin.vertices[:, 1] > -0.6  # the feet are out of frame
    points = fit.to_scan(skin.posed_vertices(fit.pose, fit.translation))
    write_texture(personal, [np.hstack([points, by_side(skin.vertices)])[seen]], [fit])
    template = personal.template()
    colours = trimesh.visual.uv_to_color(template.uv, template.texture)[:, :3].astype(int)
    right = np.abs(colours - by_side(template.vertices)).max(axis=1) < 60
    assert right[np.abs(template.vertices[:, 0]) > 0.04].mean() > 0.98
    assert right[template.vertices[:, 1] < -0.8].mean() > 0.98

    (tmp_path / "bad.ply").write_text("ply")
    with pytest.warns(UserWarning, match=r"left out of the texture: .*bad\.ply"):
        write_texture(personal, [points, tmp_path / "bad.ply"], [fit, fit])
    assert personal.template().texture is None


def test_a_fits_mesh_is_the_template_in_the_scans_frame(model, bent_pose):
    shape, to_scan = model.sample_shape(0), trimesh.transformations.rotation_matrix(1, [1, 0, 0]) * [100, 100, 100, 1]
    fit = avatar.Fit(shape, bent_pose, np.array([1.0, 2, 3]), to_scan)
    mesh = fit.mesh()
    np.testing.assert_array_equal(mesh.faces, model.template().faces)
    assert np.abs(model.sdf(fit.from_scan(mesh.vertices), shape, bent_pose, fit.translation)).mean() < 0.002


def test_a_kinect_frame_has_its_colours(data_folder):
    points, colours = read_colours(data_folder / "sensors/five_people.pcd")
    assert np.isfinite(points).all() and len(points) == 30_000 and colours.std(axis=0).min() > 20
