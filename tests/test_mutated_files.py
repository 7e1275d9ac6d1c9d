"""Every reader of ours other than the motion formats', on mutated files."""

import json
import pickle

import numpy as np
import onnx
import pytest
import trimesh
from fuzzing import capped
from PIL import Image
from pypcd4 import Encoding, PointCloud

import avatar
import shapegym
from avatar.fitting.inputs.depth_camera import unproject
from avatar.fitting.inputs.scans import read_scan
from avatar.fitting.result import Fit, load_fit
from avatar.training.bodies.smpl_file import read_smpl

POINTS = np.random.default_rng(0).normal(size=(30, 3))


@pytest.mark.parametrize("name", ["cloud.xyz", "cloud.pts", "cloud.obj", "cloud.npy", "ascii.ply", "binary.ply"])
def test_clouds(fuzz, tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".ply":
        trimesh.PointCloud(POINTS).export(path, encoding=path.stem)
    elif path.suffix == ".npy":
        np.save(path, POINTS)
    else:
        np.savetxt(path, POINTS, "v %g %g %g" if path.suffix == ".obj" else "%g")
    fuzz(path, "bytes" if name in ("cloud.npy", "binary.ply") else "text", lambda: read_scan(path, 100))


@pytest.mark.parametrize("name", ["ascii.ply", "binary.ply", "mesh.stl", "mesh.glb"])
def test_meshes(fuzz, tmp_path, name):
    path = tmp_path / name
    trimesh.creation.icosahedron().export(path, **({"encoding": path.stem} if path.suffix == ".ply" else {}))
    fuzz(path, {"ascii.ply": "text", "mesh.glb": "glb"}.get(name, "bytes"), lambda: read_scan(path, 100))


@pytest.mark.parametrize("name", ["text.pcd", "binary.pcd", "grid.npy", "depth.npy", "depth.png"])
def test_depth_frames(fuzz, tmp_path, name):
    path, intrinsics = tmp_path / name, (20, 20, 9, 9)
    depth = np.random.default_rng(0).integers(1000, 2000, (18, 18), np.uint16)
    grid = unproject(depth, intrinsics)[0].astype(np.float32)
    if path.suffix == ".pcd":
        cloud = PointCloud.from_xyz_points(grid.reshape(-1, 3))
        cloud.metadata.width = cloud.metadata.height = 18
        cloud.save(path, Encoding.ASCII if path.stem == "text" else Encoding.BINARY)
    elif path.suffix == ".npy":
        np.save(path, grid if path.stem == "grid" else depth / 1000)
    else:
        Image.fromarray(depth).save(path)
    assert read_scan(path, intrinsics=intrinsics).camera is not None
    fuzz(path, "text" if name == "text.pcd" else "bytes", lambda: read_scan(path, intrinsics=intrinsics))


def test_a_pcd_file_cannot_ask_for_more_bytes_than_it_has(tmp_path):
    PointCloud.from_xyz_points(POINTS.round()).save(path := tmp_path / "a.pcd", Encoding.BINARY_COMPRESSED)
    header, line, data = path.read_bytes().partition(b"DATA binary_compressed\n")
    for content, message in [(line + b"\xff" * 4 + data[4:], "cut short"), (b"stray\nDATA binary\n" + data, "surplus")]:
        path.write_bytes(header + content)
        with capped(), pytest.raises(ValueError, match=message):
            read_scan(path)


def test_characters(fuzz, tmp_path):
    skin, still = avatar.load().skin(spacing=0.03), avatar.Motion(np.zeros((1, 24, 3)), np.zeros((1, 3)), 30)
    avatar.write_animation(skin, still, path := tmp_path / "character.glb")

    def use():
        character = avatar.read_character(path)
        assert len(character.colours) == len(character.posed_vertices())
        avatar.write_animation(character, still, tmp_path / "animated.glb")

    fuzz(path, "glb", use)


def test_fits(fuzz, tmp_path):
    Fit(np.zeros(96), np.zeros((24, 3)), np.zeros(3), np.eye(4), True, 0.002, 0.9, 100, 0).save(
        path := tmp_path / "a.json"
    )
    fuzz(path, "json", lambda: repr(load_fit(path)))


def test_policy_contracts(fuzz, tmp_path):
    model, path = onnx.load(shapegym.load_policy("location/direct").path), tmp_path / "policy.onnx"
    (entry,) = (entry for entry in model.metadata_props if entry.key == "shapegym")
    needed = ("kind", "format_version", "env_id", "conditioning", "skills", "observation_layout")
    kept = {key: value for key, value in json.loads(entry.value).items() if key in needed or "trained" in key}
    (contract := tmp_path / "policy").write_text(json.dumps(kept))

    def use():
        entry.value = contract.read_text(errors="replace")
        onnx.save(model, path)
        policy = shapegym.load_policy(path)
        shapegym.evaluate(policy, "location", shapes="base", episodes=1, episode_seconds=1).summary()

    fuzz(contract, "json", use)


@pytest.mark.parametrize("suffix", [".pkl", ".npz"])
def test_smpl_models(fuzz, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("avatar.training.bodies.smpl_file._SMPLX_VERTICES", 1)
    sizes = {"v_template": 3, "f": 3, "weights": 24, "posedirs": (3, 207), "shapedirs": (3, 1)}
    arrays = {key: np.zeros(size, np.int8)[None] for key, size in sizes.items()} | {"J_regressor": np.zeros((24, 1))}
    arrays["kintree_table"], path = np.array([avatar.skeleton.PARENTS, range(24)]), tmp_path / f"smpl{suffix}"
    np.savez(path, **arrays) if suffix == ".npz" else path.write_bytes(pickle.dumps(arrays, protocol=2))
    fuzz(path, "bytes", lambda: read_smpl(path))
