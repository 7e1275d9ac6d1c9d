import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import avatar
from avatar.cli import main
from avatar.runtime.skin import A_POSE

COARSE = ["--spacing", "0.012"]


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch, bent_pose):
    monkeypatch.chdir(tmp_path)
    poses = np.linspace(0, 1, 30)[:, None, None] * bent_pose
    avatar.write_motion(avatar.Motion(poses, np.tile([0, 0.97, 0], (30, 1)), 30), "bend.npz")


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "GLB"])
def test_mesh_writes_the_chosen_body_and_pose(model, bent_pose, suffix):
    main(["mesh", "--seed", "3", "--pose", "bend.npz", "--frame", "29", "-o", f"body.{suffix}", *COARSE])
    surface = trimesh.load(f"body.{suffix}", force="mesh")
    assert surface.is_watertight
    assert np.abs(model.sdf(surface.vertices, model.sample_shape(3), bent_pose)).mean() < 1e-3


def test_mesh_draws_a_picture_of_a_saved_shape(model):
    np.save("shape.npy", model.sample_shape(0))
    main(["mesh", "--shape", "shape.npy", "-o", "body.png", *COARSE])
    assert 0.05 < np.mean(np.asarray(Image.open("body.png").convert("L")) < 250) < 0.5


def test_mesh_takes_a_height():
    main(["mesh", "--height", "1.55", *COARSE])
    assert trimesh.load("avatar.glb").extents[1] == pytest.approx(1.55, abs=0.005)


def test_animate_writes_a_valid_glb_at_the_default_spacing(validate_gltf):
    main(["animate", "bend.npz", "--fps", "10"])
    assert validate_gltf("bend.glb") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mesh", "-o", "body.fbx"], "must end in .obj"),
        (["mesh", "--height", "175"], "height must be between"),
        (["mesh", "--pose", "bend.npz", "--frame", "30"], "has frames 0 to 29"),
        (["mesh", "--shape", "bend.npz"], "not a .npy file"),
        (["mesh", "--model", "nowhere"], "does not exist"),
        (["animate", "bend.npz", "-o", "bend.npz"], "must end in .glb"),
        (["animate", "missing.bvh"], "missing.bvh"),
        (["train", "run", "--seconds", "0"], "--seconds must be positive"),
        (["train", "run", "--stages", "sdf"], "train.npz"),
        (["export", "run"], "`avatar train` writes it"),
        (["evaluate", "--function", "math:pi"], "no function called 'pi'"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(arguments, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["bend.npz"]


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("animate bend.npz", "bend.glb"),
        ("mesh", "avatar.glb"),
        ("motions sheet bend.npz", "motions.png"),
        ("fit take/1.npy", "1.fit.json"),
        ("fit take/1.npy -o me.json", "me.fit.png"),
        ("track take", "take.bvh"),
        ("finetune take/1.npy", "1.avatar"),
    ],
)
def test_a_users_file_with_an_outputs_default_name_is_kept(line, output):
    Path("take").mkdir()
    np.save("take/1.npy", np.zeros((5, 3)))
    Path(output).write_text("mine")
    with pytest.raises(SystemExit, match=f"{output} exists"):
        main(line.split())
    assert Path(output).read_text() == "mine"


def test_a_command_replaces_its_own_output_from_the_same_input_only():
    main(["animate", "bend.npz", "--spacing", "0.03"])
    first = Path("bend.glb").read_bytes()
    main(["animate", "bend.npz", "--spacing", "0.03", "--fps", "10"])
    second = Path("bend.glb").read_bytes()
    avatar.write_motion(avatar.read_motion("bend.npz").mirror(), "other/bend.npz")
    with pytest.raises(SystemExit, match=r"bend\.glb exists"):
        main(["animate", "other/bend.npz"])
    assert first != second == Path("bend.glb").read_bytes()


def test_a_samples_name_that_is_also_a_local_path_is_ambiguous():
    Path("walk").mkdir()
    with pytest.raises(SystemExit, match="walk is both a shipped sample and a path here"):
        main(["animate", "walk"])
    main(["animate", "--spacing", "0.03"])
    assert trimesh.load("walk.glb").extents[1] > 1.5


def test_mesh_writes_the_template_with_its_texture_coordinates_in_one_file(model, tmp_path, validate_gltf):
    template = model.template(model.sample_shape(2))
    for name in ("body.obj", "body.ply", "body.glb"):
        main(["mesh", "--template", "--seed", "2", "-o", str(tmp_path / "out" / name)])
        mesh = trimesh.load_mesh(tmp_path / "out" / name, process=False)
        np.testing.assert_allclose(mesh.triangles, template.vertices[template.faces], atol=1e-6)
        np.testing.assert_allclose(mesh.visual.uv[mesh.faces], template.uv[template.faces], atol=1e-6)
    assert len(list((tmp_path / "out").iterdir())) == 3
    assert validate_gltf(tmp_path / "out" / "body.glb") == []


def test_measure_agrees_on_a_shape_its_fit_and_its_scan(model, tmp_path, capsys):
    shape = model.sample_shape(4)
    np.save(tmp_path / "shape.npy", shape)
    avatar.Fit(shape, np.zeros((24, 3)), np.zeros(3)).save(tmp_path / "fit.json")
    np.save(
        tmp_path / "scan.npy",
        100 * trimesh.sample.sample_surface(model.skin(shape, spacing=0.01).posed(A_POSE), 5000, seed=0)[0],
    )
    expected = asdict(model.measure(shape))
    for name, tolerance in (("shape.npy", 1e-3), ("fit.json", 1e-3), ("scan.npy", 0.04)):
        main(["measure", str(tmp_path / name), "--json"])
        assert json.loads(capsys.readouterr().out) == pytest.approx(expected, rel=tolerance)
    main(["measure", "--seed", "4"])
    assert f"upper arm        {expected['upper_arm']:.3f} m" in capsys.readouterr().out
    for arguments, message in ((["--seed", "1"], "chooses the body"), (["--waist", "0.8"], "measured as it is")):
        with pytest.raises(SystemExit, match=message):
            main(["measure", str(tmp_path / "scan.npy"), *arguments])
