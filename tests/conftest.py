import json
import os
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

NODE_MODULES = Path(__file__).with_name("node_modules")
#: Parts of the paths of the longest files. They start first, so that no process is left to finish one alone.
LONGEST = ("test_simulators", "avatar/training", "avatar/fitting", "test_tutorials", "test_docs", "viewer", "test_web")
LONGEST += ("test_tracker", "test_shipped_policies", "released/", "test_package", "test_blender", "avatar/runtime")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have the most tests


def pytest_collection_modifyitems(items):
    def rank(item):
        path = item.nodeid.partition("::")[0]
        return next((place for place, part in enumerate(LONGEST) if part in path), len(LONGEST))

    items.sort(key=rank)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """Commands record their outputs, and keep references, in the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("avatar.support.files.user_cache_path", lambda *_, **__: tmp_path_factory.getbasetemp() / "cache")
        patch.setenv("SHAPEGYM_CACHE", str(tmp_path_factory.getbasetemp() / "references"))
        yield


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public test data (mocap.tar.xz, mocap.tsv, meshes/) that SHAPEGYM_TEST_DATA names."""
    folder = os.environ.get("SHAPEGYM_TEST_DATA")
    if not folder:
        pytest.skip("SHAPEGYM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def mocap_folder(data_folder, tmp_path_factory):
    """The unpacked motion capture: a folder that holds skills/, poses/ and foreign/."""
    folder = tmp_path_factory.mktemp("mocap")
    with tarfile.open(data_folder / "mocap.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("**/skills")).parent


@pytest.fixture(scope="session")
def node_package():
    """A function that gives the folder of an npm package from tests/package.json, or skips the test."""

    def find(name):
        if not (NODE_MODULES / name).is_dir():
            pytest.skip(f"{name} is not installed: npm install --prefix tests --no-package-lock")
        return NODE_MODULES / name

    return find


@pytest.fixture(scope="session")
def validate_gltf(node_package):
    """A function that gives the Khronos validator's errors and warnings for a GLB file."""
    validator = node_package("gltf-validator")
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    script = """require(process.argv[1]).validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[2])))
        .then(report => console.log(JSON.stringify(report.issues.messages)))"""

    def validate(path):
        output = subprocess.run(["node", "-e", script, validator, path], check=True, capture_output=True).stdout
        return [message for message in json.loads(output) if message["severity"] <= 1]

    return validate


@pytest.fixture(scope="session")
def play_gltf():
    """A function that plays a GLB's first animation to a keyframe's time by glTF's rules, sharing no code with ours."""

    def play(path, seconds):
        content = Path(path).read_bytes()
        (length,) = struct.unpack_from("<I", content, 12)
        file, data = json.loads(content[20 : 20 + length]), content[28 + length :]

        def read(index):
            accessor = file["accessors"][index]
            view = file["bufferViews"][accessor["bufferView"]]
            dtype = {5121: "u1", 5126: "<f4"}[accessor["componentType"]]
            return np.frombuffer(data[view["byteOffset"] :][: view["byteLength"]], dtype).reshape(accessor["count"], -1)

        nodes, animation, world = file["nodes"], file["animations"][0], {}
        for channel in animation["channels"]:
            sampler = animation["samplers"][channel["sampler"]]
            key = np.abs(read(sampler["input"]) - seconds).argmin()
            nodes[channel["target"]["node"]][channel["target"]["path"]] = read(sampler["output"])[key].astype(float)
        pending = [(root, np.eye(4)) for root in file["scenes"][0]["nodes"]]
        for index, above in pending:
            node, local = nodes[index], np.eye(4)
            local[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
            local[:3, 3] = node.get("translation", 0)
            world[index] = above @ np.reshape(node.get("matrix", local.T), (4, 4)).T
            pending += [(child, world[index]) for child in node.get("children", [])]
        skin = file["skins"][0]
        attributes = {name: read(index) for name, index in file["meshes"][0]["primitives"][0]["attributes"].items()}
        matrices = [world[joint] for joint in skin["joints"]] @ read(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
        rest = np.pad(attributes["POSITION"], [(0, 0), (0, 1)], constant_values=1)
        vertices = np.einsum("vk,vkij,vj->vi", attributes["WEIGHTS_0"], matrices[attributes["JOINTS_0"]], rest)[:, :3]
        places = {nodes[index].get("name"): matrix[:3, 3] for index, matrix in world.items()}
        return SimpleNamespace(file=file, data=data, vertices=vertices, places=places)

    return play
