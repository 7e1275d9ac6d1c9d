import json
import shlex
import shutil

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from imageio_ffmpeg import count_frames_and_secs
from PIL import Image
from stable_baselines3 import PPO

import avatar
import shapegym.sb3
from shapegym import BodyShape
from shapegym.body.model import build_body
from shapegym.cli import COMMANDS, main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, untrained_run):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(untrained_run, "run")
    return tmp_path


def run(line):
    main(line.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    try:
        run(f"{command} --help")
    except SystemExit as stop:
        assert stop.code == 0
    assert f"shapegym {command}" in capsys.readouterr().out


def test_evaluate_prints_a_table_and_writes_json_and_a_heat_map(folder, capsys):
    run("evaluate run --shapes corners 1.1,0.9 --episodes 2 --output out/r.json out/r.png")
    printed = capsys.readouterr().out
    assert "legs 1.1, arms 0.9" in printed and "trained on 4 of these 5" in printed and "final jerk" in printed
    assert len(json.loads((folder / "out/r.json").read_text())["episodes"]) == 10
    assert Image.open("out/r.png").width > 500


def test_play_writes_a_video_a_gif_and_a_film_strip():
    for output in ("a.mp4", "a.gif", "a.png"):
        run(
            f"play run/policy.onnx --shapes base 2,1 --episodes 2 --stop 0.1 --size 48 32 --columns 2 --output {output}"
        )
    assert count_frames_and_secs("a.mp4")[0] == 8
    assert Image.open("a.gif").n_frames > 1 and Image.open("a.png").size == (98, 134)


def test_play_shows_a_motion_file():
    poses = np.zeros((10, 24, 3))
    poses[:, 16, 2] = np.linspace(0, -1, 10)
    avatar.write_motion(avatar.Motion(poses, np.tile([0, 0.95, 0], (10, 1)), 30), "wave.bvh")
    run("play wave.bvh --legs 1.5 --size 48 32 --output a.mp4")
    assert count_frames_and_secs("a.mp4")[0] == 10


def test_export_writes_a_policy_a_body_and_a_split(folder):
    for line in ("run p.onnx", "1.5,0.75 body.xml", "corners bodies --integrator implicitfast"):
        run(f"export {line}")
    assert shapegym.load_policy("p.onnx").contract["joint_names"] == list(shapegym.JOINT_NAMES)
    model = mujoco.MjModel.from_xml_string((folder / "body.xml").read_text())
    np.testing.assert_array_equal(model.body_mass, build_body(BodyShape(1.5, 0.75)).model.body_mass)
    assert model.numeric("shape").data[:2].tolist() == [1.5, 0.75]
    assert [mujoco.MjModel.from_xml_path(str(path)).opt.timestep for path in folder.glob("bodies/*")] == [1 / 240] * 4


def test_a_task_in_the_working_folder_works_in_commands(python, root, squat):
    shutil.copy(root / "scripts/examples/squat_task.py", ".")
    shapegym.sb3.export_policy(PPO("MlpPolicy", shapegym.sb3.make_vec_env(squat, 1), device="cpu"), "squat.onnx")
    # -P keeps the working folder off the path, as it is for the installed command.
    arguments = ["evaluate", "squat.onnx", "--task", f"squat_task:{squat}", "--shapes", "base", "--episodes", 1]
    assert f"{squat}: 1 x 1 episodes" in python("-P", "-m", "shapegym.cli", *arguments)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fly", "no command 'fly'"),
        ("evaluate nothing", "no policy at nothing"),
        ("evaluate model.zip", "neither normalisation nor wrappers"),
        ("evaluate run --shapes 1x2", "LEGS,ARMS"),
        ("evaluate run --shapes 0,1", "legs must be"),
        ("evaluate run --task location", "trained on ShapeReach-v0"),
        ("evaluate run --output r.txt", ".json"),
        ("play run --output a.avi", ".mp4"),
        ("play run --output a.mp4 --start 99", "start must be"),
        ("play run --output a.mp4 --episodes 0", "episodes"),
        ("play run --output a.png --legs 2 --shapes all", "not both"),
        ("play missing.bvh --output a.mp4", "missing.bvh"),
        ("export run run/policy.onnx", "input"),
        ("export run body.xml", "name an .onnx file"),
        ("export all body.xml", "name a folder"),
        ("export 0.3,3 body.xml", "cannot stand"),
    ],
)
def test_bad_input_gets_a_short_error_and_writes_nothing(line, message, folder):
    with pytest.raises(SystemExit) as stop:
        run(line)
    assert message in str(stop.value.code).splitlines()[0]
    assert [path.name for path in folder.rglob("*")] == ["run", "policy.onnx"]


@pytest.mark.parametrize("line", ["evaluate reach", "export reach p.onnx", "play reach --output a.mp4"])
def test_a_run_named_as_a_shipped_policy_is_not_taken_for_it(line, folder):
    (folder / "run").rename("reach")
    with pytest.raises(SystemExit, match=r"write \./reach for yours, or reach/universal for ours"):
        run(line)
    assert shapegym.load_policy("./reach").path.samefile("reach/policy.onnx")


def test_folders_named_as_shipped_skills_or_splits(folder):
    for name in ("universal", "corners", "avatars"):
        (folder / name).mkdir()
    (folder / "avatars/me.json").write_text("{}")
    for line in ("train reach --skills universal", "evaluate run --shapes avatars"):
        with pytest.raises(SystemExit, match="and a path here"):
            run(line)
    assert shapegym.load_policy("reach").skills.name == "universal"
    run("export corners corners")
    assert len(list(folder.glob("corners/*.xml"))) == 4


@pytest.mark.parametrize(
    ("line", "unnamed"),
    [
        ("export reach/universal out/p.onnx", "out/p.decoder.onnx"),
        ("export corners out", "out/legs2_arms1.5.xml"),
        ("skills figures --out out", "out/reaching.png"),
    ],
)
def test_a_file_that_the_user_did_not_name_is_kept(line, unnamed, folder):
    (folder / "out").mkdir()
    (folder / unnamed).write_text("mine")
    with pytest.raises(SystemExit, match="exists"):
        run(line)
    assert [path.read_text() for path in folder.glob("out/*")] == ["mine"]


def test_an_export_replaces_only_what_the_same_export_made():
    for line in ("base out", "base out", "reach/baseline p.onnx", "reach/universal p.onnx"):
        run(f"export {line}")
    with pytest.raises(SystemExit, match="exists"):
        run("export base out --flavour isaac")


def test_a_policy_keeps_its_integrator(capsys):
    env = shapegym.sb3.make_vec_env("reach", 1, shapes="base", integrator="implicitfast")
    shapegym.sb3.export_policy(PPO("MlpPolicy", env, device="cpu"), "run/policy.onnx")
    run("export run p.onnx")
    run("evaluate p.onnx --shapes base --episodes 1")
    assert "seed 0, implicitfast" in capsys.readouterr().out
    assert shapegym.evaluate("p.onnx", shapes="base", episodes=1, integrator="discrete").integrator == "discrete"
    policy = shapegym.load_policy("p.onnx")
    assert gym.make_vec(policy.env_id, 1, **policy.env_options).episodes.integrator == "implicitfast"
    with pytest.raises(ValueError, match="trained under implicitfast"):
        policy.wrap(gym.make(policy.env_id))


def test_the_next_command_runs_for_a_task_of_ones_own_in_a_folder_with_a_shipped_name(python, root, squat, capsys):
    shutil.copy(root / "scripts/examples/squat_task.py", ".")
    run(f"train squat_task:{squat} --out reach --envs 8 --hidden 8 --shapes base --samples 128 --threads 1")
    _, *arguments = shlex.split(capsys.readouterr().out.rpartition("Next: ")[2])
    printed = python("-P", "-m", "shapegym.cli", *arguments, "--shapes", "base", "--episodes", 1)
    assert f"{squat}: 1 x 1 episodes" in printed
