import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import avatar

NODE_MODULES = Path(__file__).parents[1] / "node_modules"


@pytest.fixture(scope="session")
def model():
    """The shipped avatar."""
    return avatar.load()


@pytest.fixture(scope="session")
def bent_pose():
    """Left knee raised, left elbow folded, right arm lowered, and the whole body turned."""
    pose = np.zeros((24, 3), np.float32)
    pose[0], pose[1, 0], pose[4, 0], pose[18, 1], pose[17, 2] = (0.1, 0.6, 0), -1.3, 1.9, -1.9, 1.1
    return pose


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
