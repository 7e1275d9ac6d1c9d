import json
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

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


def test_a_player_that_follows_the_gltf_rules_sees_the_posed_skin(skin, motion, tmp_path):
    avatar.write_animation(skin, motion, tmp_path / "dance.glb")
    content = (tmp_path / "dance.glb").read_bytes()
    (length,) = struct.unpack_from("<I", content, 12)
    file, data = json.loads(content[20 : 20 + length]), content[28 + length :]

    def read(index):
        accessor = file["accessors"][index]
        view = file["bufferViews"][accessor["bufferView"]]
        dtype = {5121: "u1", 5126: "<f4"}[accessor["componentType"]]
        return np.frombuffer(data[view["byteOffset"] :][: view["byteLength"]], dtype).reshape(accessor["count"], -1)

    nodes, (animation,) = file["nodes"], file["animations"]
    for channel in animation["channels"]:
        sampler = animation["samplers"][channel["sampler"]]
        assert read(sampler["input"])[-1] == pytest.approx(0.4)
        nodes[channel["target"]["node"]][channel["target"]["path"]] = read(sampler["output"])[-1].astype(float)
    world = np.tile(np.eye(4), (24, 1, 1))
    for index, node in enumerate(nodes[:24]):
        local = np.eye(4)
        local[:3, :3], local[:3, 3] = Rotation.from_quat(node["rotation"]).as_matrix(), node["translation"]
        world[[index, *node.get("children", [])]] = world[index] @ local
    attributes = {name: read(index) for name, index in file["meshes"][0]["primitives"][0]["attributes"].items()}
    matrices = (world @ read(file["skins"][0]["inverseBindMatrices"]).reshape(-1, 4, 4).mT)[attributes["JOINTS_0"]]
    rest = np.pad(attributes["POSITION"], [(0, 0), (0, 1)], constant_values=1)
    played = np.einsum("vk,vkij,vj->vi", attributes["WEIGHTS_0"], matrices, rest)[:, :3]
    np.testing.assert_allclose(played, skin.posed_vertices(motion.poses[-1], motion.translations[-1]), atol=1e-5)
