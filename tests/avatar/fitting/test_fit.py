import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

import avatar
from avatar.cli import main
from avatar.fitting.fit import shipped
from avatar.fitting.inputs.cuts import axis_cuts
from avatar.fitting.result import Estimate, load_person
from avatar.fitting.solver.proxy import PLACED, moved
from avatar.fitting.solver.search import searcher
from avatar.skeleton import forward_kinematics

Z_UP = Rotation.from_euler("x", 90, degrees=True)


@pytest.fixture(scope="module")
def model():
    """The commands' own, so that it is measured only once."""
    return shipped()


@pytest.fixture(scope="module")
def person(model, bent_pose):
    """A shape, its posed mesh and its joints."""
    shape = model.sample_shape(11, spread=0.8)
    return shape, model.mesh(shape, bent_pose, spacing=0.012), model.joints(shape, bent_pose)


def sample(mesh, count):
    return np.array(trimesh.sample.sample_surface(mesh, count, seed=0)[0])


def joint_error(model, fit, truth):
    assert fit.success, fit.reason
    return (
        fit.unit
        * np.linalg.norm(fit.to_scan(model.joints(fit.shape, fit.pose, fit.translation)) - truth, axis=1).mean()
    )


def test_the_proxy_agrees_with_kinematics_and_finite_differences(model):
    proxy, rng = searcher(model, None).proxy, np.random.default_rng(0)
    state = np.concatenate([rng.normal(0, 0.4, PLACED), np.zeros(proxy.size - PLACED)])[None]
    posed = proxy.pose(state)
    expected = forward_kinematics(proxy.joints, state[0, 3:PLACED].reshape(24, 3), state[0, :3])[0]
    np.testing.assert_allclose(posed.joints[0], expected, atol=1e-5)
    jacobian = proxy.jacobian(state, posed, np.arange(len(proxy.points))[None], posed.points, posed.normals)[0]
    for part, size in ((slice(6), 1e-3), (slice(6, PLACED), 1e-3), (slice(PLACED, None), 0.1)):
        step = np.zeros_like(state)
        step[0, part] = rng.normal(0, size, step[0, part].shape)
        change = np.vecdot(proxy.pose(moved(state, step)).points - posed.points, posed.normals)[0]
        assert np.std(change - jacobian @ step[0]) < 0.03 * change.std()


def test_a_cluttered_scan_in_millimetres_with_z_up(model, person):
    _, mesh, joints = person
    rng, (low, high) = np.random.default_rng(0), mesh.bounds
    floor = rng.uniform([-2, low[1], -2], [2, low[1], 2], (3000, 3))
    wall = rng.uniform([-2, low[1], -2], [2, 1.5, -2], (2000, 3))
    crate = sample(trimesh.creation.box(bounds=[[1.2, low[1], 0], [1.6, low[1] + 0.4, 0.4]]), 200)
    points = np.vstack([sample(mesh, 800), floor, wall, crate, rng.uniform(low - 0.3, high + 0.3, (100, 3))])
    points = np.vstack([rng.normal(points, 0.003), np.full((7, 3), np.nan)])
    place = np.array([4e8, -5e9, 300])
    fit = avatar.fit(1000 * Z_UP.apply(points) + place)
    assert joint_error(model, fit, 1000 * Z_UP.apply(joints) + place) < 0.02
    np.testing.assert_allclose(fit.transform[:3, :3], 1000 * Z_UP.as_matrix(), atol=1e-6)
    assert fit.dropped == 7 and 0.001 < fit.residual < 0.006


def test_one_view_from_a_depth_camera(model, person):
    _, mesh, joints = person
    points = sample(mesh, 80_000)
    points = points[np.argsort(-points[:, 2])]
    points = points[np.unique(np.floor(points[:, :2] / 0.03) @ [1000, 1], return_index=True)[1]]
    flip = np.array([1, -1, -1])
    fit = avatar.fit(points * flip + [0, 0, 3])
    assert joint_error(model, fit, joints * flip + [0, 0, 3]) < 0.03
    np.testing.assert_allclose(fit.transform[:3, 1], [0, -1, 0])


def test_the_legs_are_not_stretched_into_a_turntable(model):
    pose = np.zeros((24, 3))
    pose[[16, 17], 2] = -1, 1
    mesh = model.mesh(pose=pose, spacing=0.015)
    table = trimesh.creation.cylinder(0.3, segment=[[0, mesh.bounds[0, 1] - 0.12, 0], [0, mesh.bounds[0, 1], 0]])
    table.update_faces(table.face_normals[:, 1] > -0.5)
    assert joint_error(model, avatar.fit(sample(mesh + table, 850)), model.joints(pose=pose)) < 0.01


def test_what_is_given_is_kept(model, person):
    shape, mesh, joints = person
    points = sample(mesh, 300) / 0.0254
    fit = avatar.fit(points, shape=shape, unit=0.0254, up="x")
    assert joint_error(model, fit, joints / 0.0254) < 0.01
    np.testing.assert_array_equal(fit.shape, shape)
    np.testing.assert_allclose(fit.transform[:3, 1], [1 / 0.0254, 0, 0])

    pair = np.vstack([points, sample(mesh, 600) / 0.0254 + [80, 0, 0]])
    again = avatar.fit(pair, start=fit, shape=shape)  # the start picks the person with fewer points
    assert joint_error(model, again, joints / 0.0254) < 0.01
    np.testing.assert_array_equal(again.transform, fit.transform)


@pytest.mark.parametrize(("unit", "arms"), [(0.0254, -1.3), (0.0254, 1.3), (0.3048, -1.3)])
def test_inches_and_feet_are_recognised(model, unit, arms):
    """With the arms raised, a scan in inches also fits a small, odd body in centimetres."""
    shape, pose = model.sample_shape(6), np.zeros((24, 3))
    pose[[16, 17], 2] = arms, -arms
    fit = avatar.fit(sample(model.mesh(shape, pose, spacing=0.025), 400) / unit)
    assert fit.unit == pytest.approx(unit)
    assert joint_error(model, fit, model.joints(shape, pose) / unit) < 0.02


def test_a_scan_that_ends_at_the_knees_is_of_a_whole_person(model):
    pose = np.zeros((24, 3))
    pose[[16, 17], 2] = -1.2, 1.2
    points = sample(model.mesh(pose=pose, spacing=0.02), 1000)
    fit = avatar.fit(points[points[:, 1] > -0.38])
    assert fit.height.low < 1.71 < fit.height.high and fit.height.high - fit.height.low < 0.12
    assert fit.seen[[0, 15, 20, 21]].all() and not fit.seen[[7, 8, 10, 11]].any()
    assert "upper body" in avatar.fit(points[points[:, 1] > 0]).reason


@pytest.mark.parametrize("count", [250, 1000])
def test_a_whole_scan_is_not_taken_for_a_cropped_one(model, count):
    skin = model.skin(spacing=0.03)
    clouds = [sample(skin.posed(model.sample_pose(seed)), count) for seed in range(20)]
    assert sum(len(axis_cuts(cloud, None)) > 0 for cloud in clouds) <= 1


def test_a_person_in_no_known_unit_is_refused_for_that(person):
    assert "unit is unknown" in avatar.fit(sample(person[1], 400) * 5.5).reason


def test_palms_that_face_forwards(model):
    pose = np.zeros((24, 3))
    pose[[16, 17]] = Rotation.from_euler("xz", [[-0.8, -1.1], [-0.8, 1.1]]).as_rotvec()
    pose[[20, 21], 0] = -0.8
    fit = avatar.fit(model.mesh(pose=pose, spacing=0.006))
    found, true = (forward_kinematics(model.joints(), each)[1][[20, 21], :, 2] for each in (fit.pose, pose))
    assert (np.vecdot(found, true) > 0.8).all()


@pytest.mark.parametrize("name", ["VH_M_Skin.glb", "mhr_body.ply", "quaternius_male.glb"])
def test_bodies_from_elsewhere(model, data_folder, name):
    scan = avatar.read_scan(data_folder / "meshes" / name, 10_000)
    fit = avatar.fit(scan)
    assert np.abs(model.sdf(fit.from_scan(scan.points), fit.shape, fit.pose, fit.translation)).mean() < 0.008


NO_PEOPLE = {
    "box": sample(trimesh.creation.box([0.3, 1.6, 0.18]), 400),
    "noise": np.random.default_rng(0).uniform(0, [0.5, 1.7, 0.3], (500, 3)),
    "few": np.random.default_rng(0).uniform(0, 1.7, (20, 3)),
    "none": np.full((500, 3), np.nan),
    "one point": np.ones((500, 3)),
    "line": np.linspace([0, 0, 0], [0, 1.7, 0], 500),
    "plane": np.random.default_rng(0).uniform(0, [0.6, 1.7, 0], (500, 3)),
    "tiny": np.random.default_rng(0).uniform(0, 1e-4, (500, 3)),
}


@pytest.mark.parametrize("name", NO_PEOPLE)
def test_what_is_no_person_gives_no_body(name, tmp_path):
    fit = avatar.fit(NO_PEOPLE[name])
    assert not fit.success and fit.reason and np.isnan(fit.pose).all()
    with pytest.raises(ValueError, match="failed fit"):
        fit.save(tmp_path / "a.json")


def test_the_command_writes_a_fit_that_mesh_puts_back_in_the_scan(person, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("me.xyz", np.vstack([100 * Z_UP.apply(sample(person[1], 500)) + 70, [np.nan] * 3]))
    main(["fit", "me.xyz"])
    printed = capsys.readouterr().out
    assert "dropped 1 rows" in printed and "cm, Z up" in printed
    pixels = np.asarray(Image.open("me.fit.png"), int)[:800]
    assert (pixels[..., 2] - pixels[..., 0] > 100).sum() > 5000  # the blue of points within 5 mm
    main(["mesh", "--fit", "me.fit.json", "--in-scan", "--spacing", "0.015", "-o", "body.ply"])
    expected = 100 * Z_UP.apply(person[1].vertices) + 70
    np.testing.assert_allclose(trimesh.load("body.ply").bounds, [expected.min(axis=0), expected.max(axis=0)], atol=4)

    np.save("few.npy", NO_PEOPLE["few"])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, message in [
        ("fit few.npy -o me.fit.json", "no person"),
        ("fit me.xyz --start me.fit.json", "also an input"),
        ("fit me.xyz -o me.xyz", "must end in .json"),
        ("fit me.xyz -o b.json --unit cubits", "--unit must be"),
        ("fit me.xyz -o b.json --up W", "up must be"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(arguments.split())
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_saved_fit_is_exact_versioned_and_knows_its_avatar(model, bent_pose, tmp_path):
    fit = avatar.Fit(model.sample_shape(0), bent_pose, np.array([1e6 / 3, 0, 0]), np.diag([100.0, 100, 100, 1]))
    fit = replace(fit, seen=np.arange(24) < 9, height=Estimate(1.7, 1.6, 1.8), weight=Estimate(6, 5, 7), clothed=True)
    fit.save(path := tmp_path / "a.json")
    for name, value in vars(avatar.load_fit(path)).items():
        np.testing.assert_array_equal(value, getattr(fit, name))
    entries = json.loads(path.read_text())
    for change, message in [({"format_version": 2}, "upgrade"), ({"pose": [1]}, "pose"), ({"kind": 0}, "not a fit")]:
        path.write_text(json.dumps(entries | change))
        with pytest.raises(ValueError, match=message):
            avatar.load_fit(path)

    (tmp_path / "old" / "mine").mkdir(parents=True)
    replace(fit, model=shutil.copy(model.path, tmp_path / "old" / "mine")).save(tmp_path / "old" / "b.json")
    (tmp_path / "old").rename(tmp_path / "new")
    assert load_person(tmp_path / "new" / "b.json")[0].path.samefile(tmp_path / "new" / "mine" / "sdf.onnx")


def test_a_fit_is_refused_once_another_avatar_has_taken_its_avatars_place(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("me", "copy"):
        (tmp_path / folder).mkdir()
        shutil.copy(model.path, folder)
    mine, other = avatar.load("me"), onnx.load(model.path)
    other.doc_string = "someone else"
    onnx.save(other, "me/sdf.onnx")  # even before the fit is saved
    body = np.zeros(96), np.zeros((24, 3)), np.zeros(3)
    avatar.Fit(*body, model=mine.path, model_sha256=mine.sha256).save("a.json")
    for options in ([], ["--model", "me"]):
        with pytest.raises(SystemExit, match=r"a\.json was fitted with another avatar"):
            main(["mesh", "--fit", "a.json", *options])
    assert avatar.load_fit("a.json", "copy").model.samefile("copy/sdf.onnx")

    entries = json.loads((tmp_path / "a.json").read_text())
    del entries["model_sha256"]  # as the first release wrote it
    (tmp_path / "a.json").write_text(json.dumps(entries))
    assert load_person("a.json")[0].path.samefile("me/sdf.onnx")
