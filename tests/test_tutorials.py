"""The tutorials run from top to bottom, and give what they say. The API reference names everything that is public."""

import re
import shlex
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import avatar
import shapegym

DOCS = Path(__file__).parents[1] / "docs"
#: Added to a command, where they override what the page gives.
QUICKER = {
    "shapegym train": "--samples 400 --envs 8 --shapes base",
    "shapegym evaluate": "--episodes 1 --shapes base",
    "shapegym play": "--columns 2 --size 48 48",
}


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """A function that does what a tutorial says, in an empty folder, and gives all that was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(name):
        text = (DOCS / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
        for language, block in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", text):
            if file := re.match(r"# (\w+\.py)\n", block):
                Path(file[1]).write_text(block, encoding="utf-8")
            elif language == "python":
                exec(block, {})
            else:
                for program, *args in map(shlex.split, block.splitlines()):
                    import_module(f"{program}.cli").main(args + QUICKER.get(f"{program} {args[0]}", "").split())
        return capsys.readouterr().out

    with patch.dict(gym.registry):
        yield run
    sys.modules.pop("turn", None)


def test_a_task_is_written_trained_and_watched(follow):
    follow("task")
    policy = shapegym.load_policy("runs/turn")
    assert policy.env_id == "ShapeTurn-v0" and policy.skills.name == "universal" and Path("turn.png").exists()

    envs = gym.make_vec("ShapeTurn-v0", num_envs=16)
    wanted = envs.reset(seed=0)[0][:, -3:]
    facing = envs.step(np.zeros((16, 28)))[4]["reward_terms"]["facing"]
    np.testing.assert_allclose(facing, 1 - abs(np.arctan2(wanted[:, 1], wanted[:, 0])) / np.pi, atol=0.02)


def test_a_clip_becomes_a_simulated_character(follow):
    printed = follow("clip")
    assert printed.count(": followed") == 4 and "followed to the end" in printed
    command, python = (avatar.read_motion(f"hero_{name}.glb#motion").joints() for name in ("kick", "python"))
    np.testing.assert_allclose(command, python, atol=0.01)
    assert command[:, [avatar.JOINT_NAMES.index(f"{side}_ankle") for side in ("left", "right")], 1].max() > 0.5


def test_a_depth_frame_and_keypoints_become_an_avatar(follow):
    printed = follow("person")
    fit = avatar.load_fit("person.json")
    assert fit.height.value == pytest.approx(1.8, abs=0.02) and fit.weight.value == pytest.approx(85, rel=0.1)
    found, true = avatar.read_motion("motion.bvh").joints(), avatar.read_motion("punch").joints()[:90]
    found, true = ((joints - joints[:, :1]).reshape(-1, 3) for joints in (found, true))
    turned = Rotation.align_vectors(true, found)[0].apply(found)
    assert np.linalg.norm(turned - true, axis=1).mean() < 0.06  # what docs/keypoints.md gives for one camera
    assert ": followed" in printed and Path("person.glb").exists()


@pytest.mark.parametrize("package", [shapegym, avatar], ids=lambda package: package.__name__)
def test_the_api_reference_has_every_public_name(package):
    page = (DOCS / "api" / f"{package.__name__}.md").read_text(encoding="utf-8")
    assert set(package.__all__) <= set(re.findall(r"(?m)^\.\. auto\w+:: .*\.(\w+)$", page))
