import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def python(tmp_path):
    """Run a fresh interpreter in an empty folder and return what it prints. Keywords are environment variables."""

    def run(*args, **variables):
        env = {name: value for name, value in (os.environ | variables).items() if value is not None}
        done = subprocess.run(
            [sys.executable, *map(str, args)], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def squat():
    """The id of the example's custom task."""
    sys.path.append(str(ROOT / "scripts/examples"))
    __import__("squat_task")
    return "ShapeSquat-v0"


@pytest.fixture(scope="session")
def untrained_run(tmp_path_factory):
    """A run folder whose Reach policy just stands, and claims to have trained on the corner bodies."""
    from stable_baselines3 import PPO

    import shapegym.sb3

    folder = tmp_path_factory.mktemp("run")
    model = PPO("MlpPolicy", shapegym.sb3.make_vec_env("reach", 4, shapes="corners"), seed=0, device="cpu")
    model.policy.action_net.weight.data.zero_()
    shapegym.sb3.export_policy(model, folder / "policy.onnx")
    return folder
