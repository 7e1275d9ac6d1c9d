"""What the first release stored still opens whole, and its runs resume. Its own code, from git, writes the files."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import avatar
import shapegym
from avatar.networks.model import restore
from avatar.support.checkpoints import read_tensors
from avatar.training.loop import read_network
from shapegym.body.selection import parse_shapes
from shapegym.cli import main
from shapegym.training.folder import CHECKPOINT_FILE

RELEASE = "86ce2d4"
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    command = ["git", "archive", RELEASE, "avatar", "shapegym", "exported"]
    archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    env = os.environ | {"PYTHONPATH": str(code)}
    done = subprocess.run([sys.executable, HERE / "store.py"], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def _in_a_copy(stored, tmp_path, monkeypatch):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def assert_holds(new, old):
    """`new` has every entry of the JSON `old`, and may have more."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old)


@pytest.mark.parametrize("run", ["direct", "through-skills"])
def test_a_policy_gives_the_report_that_it_gave_then(run, _in_a_copy):
    shapegym.evaluate(run, shapes="corners", episodes=1, episode_seconds=2).save("now.json")
    assert_holds(*(json.loads(Path(name).read_text()) for name in ("now.json", f"{run}.json")))


@pytest.mark.parametrize(
    "run, command, samples",
    [
        ("direct", "train reach --samples 80", 80),
        ("through-skills", "train location --samples 80", 80),
        ("skills", "skills train --workers 1 --student-samples 320", {"tracker": 160, "student": 320}),
    ],
)
def test_a_run_resumes_with_its_weights_optimisers_and_record(run, command, samples, _in_a_copy):
    path = Path(run, CHECKPOINT_FILE)
    before, then = read_tensors(Path(shutil.copy(path, "before")))
    main([*command.split(), "--out", run, "--resume"])
    after, now = read_tensors(path)
    assert now["samples"] == samples and now["seconds"] > then["seconds"]
    assert now["curve"][: len(then["curve"])] == then["curve"]
    assert_holds(now["recipe"], {key: value for key, value in then["recipe"].items() if "samples" not in key})
    assert after.keys() == before.keys()
    for name, value in before.items():
        if name.startswith("tracker"):  # its stage was over
            assert torch.equal(after[name], value), name
        elif name.endswith("/step"):
            assert after[name] > value, name
        elif name.endswith(".weight"):
            assert (after[name] - value).abs().max() < 0.05, name


def test_a_fit_opens_as_an_avatar_and_as_a_body(stored):
    shape, fit = np.load(stored / "people.npz")["shape"], avatar.load_fit(stored / "fit.json")
    np.testing.assert_array_equal(fit.shape, shape)
    assert (fit.residual, fit.points, fit.model) == (0.002, 3000, None)
    assert parse_shapes([str(stored / "fit.json")]) == (shapegym.BodyShape.from_avatar(avatar.load(), shape),)


def test_a_personal_avatar_gives_the_distances_that_it_gave_then(stored):
    people, model = np.load(stored / "people.npz"), avatar.load(stored / "me")
    np.testing.assert_allclose(model.sdf(people["scan"]), people["distances"], atol=1e-6)
    points = torch.tensor(people["scan"], dtype=torch.float32)
    in_torch = avatar.load_torch(stored / "me")(points[None], torch.zeros(1, 96), torch.zeros(1, 24, 3))
    np.testing.assert_allclose(in_torch[0].detach(), people["distances"], atol=1e-4)
    assert avatar.load_fit(stored / "me").model == model.path.resolve()
    assert parse_shapes([str(stored / "me")])[0].physique.model.sha256 == model.sha256


def test_the_checkpoint_of_an_avatars_network_opens(stored):
    state, history = read_network(stored / "vjointer.safetensors")
    assert history == [{"steps": 3}]
    torch.testing.assert_close(restore("vjointer", state).state_dict(), avatar.load_torch().vjointer.state_dict())
