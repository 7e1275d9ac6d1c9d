"""The benchmark of generalisation, and the scripts that make its tables."""

import json
import runpy

import numpy as np
import pytest

import shapegym
from avatar.support.files import EXPORTED
from shapegym import BODY_SHAPES, SPLITS, BodyShape, Dynamics
from shapegym.body.model import build_body
from shapegym.cli import main
from shapegym.envs.policy import shipped_policies
from shapegym.evaluation import generalization
from shapegym.evaluation.benchmark import _trained_on
from shapegym.policies.skills import Skills

HELD_OUT = ("far", "builds", "lopsided")


@pytest.fixture
def small_splits(monkeypatch):
    for name in ("all", *HELD_OUT):
        monkeypatch.setitem(SPLITS, name, SPLITS[name][-1:])


def test_the_splits_stand_and_no_shipped_network_trained_on_them():
    shapes = [shape for name in HELD_OUT for shape in SPLITS[name]]
    assert len({build_body(shape).shape for shape in shapes} - set(BODY_SHAPES)) == len(shapes) == 48
    assert all(not 0.5 <= shape.legs <= 2 or shape.arms > 1.5 for shape in SPLITS["far"])
    assert (min(SPLITS["far"]).legs, max(SPLITS["far"])) == (0.35, BodyShape(3, 2))
    assert {name for shape in SPLITS["builds"] for name in shape.variations} == {"torso", "girth"}
    assert all(shape.arm_asymmetry or shape.leg_asymmetry for shape in SPLITS["lopsided"])
    networks = [*map(shapegym.load_policy, shipped_policies()), *map(Skills, (EXPORTED / "skills").iterdir())]
    assert not any(_trained_on(shape, each.contract) for shape in shapes for each in networks)


def test_one_command_scores_a_policy_on_every_test(small_splits, tmp_path, capsys):
    main(["benchmark", "reach/direct", "--episodes", "1", "--threads", "1", "--output", str(tmp_path / "all.json")])
    reports, printed = json.loads((tmp_path / "all.json").read_text()), capsys.readouterr().out.splitlines()
    assert list(reports) == ["grid", *HELD_OUT, "perturbed"] == [line.split()[0] for line in printed[1:6]]
    assert [report["bodies"][0]["trained_on"] for report in reports.values()] == [True, False, False, False, True]
    assert Dynamics.of(reports["perturbed"]["dynamics"]) == Dynamics.of("perturbed") != Dynamics()
    assert reports["far"]["bodies"][0]["arms"] == 2 and reports["far"]["dynamics"] == {}


def test_the_table_of_shipped_policies_measures_each_once(small_splits, root, tmp_path, capsys, monkeypatch):
    script = runpy.run_path(root / "scripts/tabulate_generalization.py")
    settings = script["Settings"](("reach/direct",), episodes=1, out=tmp_path / "new", threads=1)
    script["main"](settings)
    table = capsys.readouterr().out
    assert table.splitlines()[2].startswith("| `reach/direct` | 1.000 (1.00) |")
    monkeypatch.setattr(generalization, "evaluate", None)
    script["main"](settings)
    assert capsys.readouterr().out == table


def test_the_reference_results_resume(small_splits, root, tmp_path, capsys, monkeypatch):
    script = runpy.run_path(root / "scripts/reference_results.py")["main"].__globals__
    for name in ("interpolation-test", "extrapolation-test"):
        assert set(script["parse_shapes"](script["SPECIALISTS"])) <= set(SPLITS[name])
    assert script["interval"]([0.7, 0.8, 0.9]) == "0.800 ± 0.248"
    script |= {"SPLITS": ("interpolation",), "SPECIALISTS": ("2,1.25",), "SAC_ENVS": 4, "HELD_OUT": ("far",)}
    monkeypatch.setitem(SPLITS, "interpolation-train", (BodyShape(),))
    monkeypatch.setitem(SPLITS, "interpolation-test", (BodyShape(2, 1.25),))
    settings = script["Settings"](tmp_path, 1, 32, 32, 8, episodes=1, envs=2, threads=1)
    script["main"](settings)
    tables = capsys.readouterr().out
    assert all(f"| {kind} |" in tables for kind in ("PPO, blind", "SAC, shape-conditioned", "PPO, specialist"))
    policies = {path.parent.name: shapegym.load_policy(path) for path in tmp_path.glob("*/policy.onnx")}
    told = {name.partition("-")[0]: each.contract["conditioning"] for name, each in policies.items()}
    assert told == {"blind": False, "shape": True, "specialist": False, "sac": True}
    for scores in tmp_path.glob("s[ap]*/scores-1.json"):  # as if stopped between training and scoring
        scores.unlink()
    script["main"](settings)
    assert capsys.readouterr().out == tables
    for name, before in policies.items():
        seen = before.contract["reference"]["observation"]
        np.testing.assert_array_equal(shapegym.load_policy(tmp_path / name)(seen), before(seen))


@pytest.mark.parametrize("latents", [False, True])
def test_a_recorded_data_set_replays(latents, root, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    script = runpy.run_path(root / "scripts/record_minari.py")
    settings = script["Settings"]("reach", "reach/expert-v0", ("1,1", "1.5,0.75"), episodes=2, latents=latents)
    with pytest.warns(UserWarning, match="author|permalink"):
        script["main"](settings)
    dataset = minari.load_dataset("reach/expert-v0")
    env, episode = dataset.recover_environment(), dataset[1]
    assert episode.actions.shape == ((36, 24) if latents else (180, 28)) and episode.infos["is_success"][-1]
    shape = BodyShape(episode.infos["legs"][0], episode.infos["arms"][0])
    seen = [env.reset(seed=1, options={"shape": shape})[0], *(env.step(action)[0] for action in episode.actions)]
    np.testing.assert_array_equal(seen, episode.observations)
    with pytest.raises(SystemExit, match="already"):
        script["main"](settings)
