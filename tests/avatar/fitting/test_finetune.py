import json
from dataclasses import replace
from pathlib import Path

import igl
import numpy as np
import pytest
import trimesh

import avatar
from avatar.cli import main
from avatar.fitting.fit import shipped
from avatar.fitting.personal.alignment import Source, align
from avatar.fitting.personal.registration import View, register
from avatar.runtime.skin import A_POSE
from avatar.support.files import EXPORTED
from shapegym.body import geometry
from shapegym.body.shape import BodyShape

#: Millimetres, Z up.
ALIGNMENT = np.array([[1000.0, 0, 0, 300], [0, 0, -1000, 0], [0, 1000, 0, 50], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def bare(model):
    return model.skin(spacing=0.012)


@pytest.fixture(scope="module")
def dressed(bare):
    """The average body in a quilted suit, which no shape of the avatar's can match."""
    x, y, _ = bare.vertices.T
    padding = (0.012 + 0.01 * np.sin(35 * (y + x))) * np.clip((np.minimum(0.5 - abs(x), 0.75 + y)) / 0.05, 0, 1)
    return replace(bare, vertices=bare.vertices + (padding * np.clip((0.5 - y) / 0.05, 0, 1))[:, None] * bare.normals)


def scan(mesh, count=12_000):
    """An open cloud, with a hole and no soles, on a turntable."""
    points, floor = trimesh.sample.sample_surface(mesh, count, seed=0)[0], mesh.bounds[0, 1]
    points = points[(np.linalg.norm(points - points[0], axis=1) > 0.05) & (points[:, 1] > floor + 0.004)]
    table = trimesh.creation.cylinder(0.45, segment=[[0, floor - 0.1, 0], [0, floor, 0]])
    table.update_faces(table.face_normals[:, 1] > -0.5)
    return np.vstack([points, trimesh.sample.sample_surface(table, count // 3, seed=0)[0]])


def distance(points, mesh):
    return np.sqrt(igl.point_mesh_squared_distance(np.array(points), np.array(mesh.vertices), np.array(mesh.faces))[0])


@pytest.fixture(scope="module")
def personal(dressed, tmp_path_factory):
    """The folder that the command makes from two scans with known poses and alignments."""
    folder, poses = tmp_path_factory.mktemp("finetune"), np.array([A_POSE, 0.5 * A_POSE])
    for index, pose in enumerate(poses):
        np.save(folder / f"{index}.npy", trimesh.transform_points(scan(dressed.posed(pose, [0, 1, 0])), ALIGNMENT))
    np.save(folder / "poses.npy", poses)
    np.save(folder / "alignments.npy", ALIGNMENT)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        main(["finetune", "0.npy", "1.npy", "--poses", "poses.npy", "--alignments", "alignments.npy", "--steps", "50"])
    return folder / "0.avatar"


def test_known_poses_and_alignments_are_kept(personal):
    fit = avatar.load_fit(personal)
    np.testing.assert_array_equal(fit.pose[1:], A_POSE[1:])
    np.testing.assert_array_equal(fit.transform, ALIGNMENT)
    assert not fit.shape.any()
    assert fit.residual < 0.002


def test_the_default_shape_is_the_person_in_a_pose_that_was_not_scanned(personal, dressed, bent_pose):
    own, truth = avatar.load(personal), dressed.posed(0.6 * bent_pose)
    fit = avatar.fit(truth, model=own, shape=np.zeros(96), up="Y")
    mesh = own.mesh(None, fit.pose, fit.translation, spacing=0.01)
    assert mesh.is_watertight
    assert distance(mesh.vertices[::10], truth).mean() < 0.003
    assert distance(truth.vertices[::10], mesh).mean() < 0.003
    np.testing.assert_allclose(
        own.decode_skeletons(own.encode_skeletons(own.joints()[None]))[0], own.joints(), atol=0.01
    )


def test_measurements_and_simulated_mass_leave_the_clothes_out(model, personal, capsys):
    truth, own, weight = model.measure(), avatar.load(personal), avatar.load_fit(personal).weight
    assert own.measure().weight > 1.2 * truth.weight  # the avatar itself wears the suit
    assert weight.low < truth.weight < weight.high
    main(["measure", str(personal), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["weight"] == pytest.approx(truth.weight, rel=0.1) and abs(printed["waist"] - truth.waist) < 0.05
    assert geometry.mass(BodyShape.from_avatar(own)) == pytest.approx(printed["weight"], rel=0.03)


def test_other_commands_take_the_folder(personal, validate_gltf, tmp_path):
    main(["animate", "walk", "--model", str(personal), "--spacing", "0.015", "-o", str(tmp_path / "walk.glb")])
    assert validate_gltf(tmp_path / "walk.glb") == []


def test_a_turntable_is_no_part_of_the_feet(bare):
    truth = bare.posed(A_POSE)
    (fit,), (view,) = align(shipped(), [Source("scan", avatar.read_scan(scan(truth)))], None, None)
    assert distance(view.points, truth).max() < 0.002
    assert (
        np.linalg.norm(
            shipped().joints(fit.shape, fit.pose, fit.translation) - shipped().joints(None, A_POSE), axis=1
        ).max()
        < 0.03
    )


def test_offsets_fill_holes_and_ignore_stray_points(model, bare):
    points = (bare.vertices + 0.01 * bare.normals)[np.linalg.norm(bare.vertices - [0, 0.15, 0.1], axis=1) > 0.06]
    points = np.random.default_rng(0).permutation(np.vstack([points, points[::100] * 1.5]))
    offsets, _ = register(model, np.zeros(96), bare, [View(points, None, np.zeros((24, 3)), np.zeros(3))])
    belly = np.linalg.norm(bare.vertices - [0, 0.15, 0.1], axis=1) < 0.1
    np.testing.assert_allclose(np.vecdot(offsets, bare.normals)[belly], 0.01, atol=0.003)


def test_a_fused_scans_lumps_are_not_learned_but_a_clean_scans_folds_are(model, dressed, bare):
    rng, body = np.random.default_rng(0), model.mesh(spacing=0.008)
    points, faces = trimesh.sample.sample_surface(body, 40_000, seed=0)
    lumps = 0.003 * np.sin(points @ rng.normal(0, 80, (3, 50)) + rng.uniform(0, 7, 50)).sum(axis=1) / 5
    still = np.zeros((24, 3)), np.zeros(3)
    fused = View(points + lumps[:, None] * body.face_normals[faces], None, *still)
    offsets, (noise,) = register(model, np.zeros(96), bare, [fused])
    assert noise > 0.0005 and np.vecdot(offsets, bare.normals).std() < 0.33 * lumps.std()

    clean = View(trimesh.sample.sample_surface(dressed.posed(), 40_000, seed=0)[0], None, *still)
    offsets, (noise,) = register(model, np.zeros(96), bare, [clean])
    assert noise < 0.0005
    assert np.abs(np.vecdot(bare.vertices + offsets - dressed.vertices, bare.normals)).mean() < 0.0015


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poses": np.zeros((2, 24, 3))}, r"poses must have shape \(1, 24, 3\)"),
        ({"alignments": np.diag([1, 2, 1, 1])}, "a rotation, a scale and a shift"),
        ({"alignments": ALIGNMENT, "unit": 1}, "already gives the scan's unit"),
        ({"fits": []}, "needs one successful fit"),
        ({"steps": 0}, "at least 1"),
        ({"output": EXPORTED / "avatar"}, "starts from"),
        ({"output": "notes"}, "not a personal avatar"),
        ({}, "no person was found in scan 0"),
        ({"alignments": np.eye(4), "poses": A_POSE}, "does not show a person in the pose"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/fit.json").write_text("mine")
    with pytest.raises(ValueError, match=message):
        avatar.finetune(np.random.default_rng(0).random((50, 3)), **{"output": "me"} | options)
    assert [path.name for path in tmp_path.rglob("*")] == ["notes", "fit.json"]
