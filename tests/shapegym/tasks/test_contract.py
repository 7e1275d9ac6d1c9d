"""What holds for every task, built in or among the examples, in every view."""

import ast
import pickle
import sys
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import shapegym
import shapegym.sb3
from shapegym import BodyShape, Dynamics
from shapegym.cli import main
from shapegym.envs.registry import BUILT_IN, id_of
from shapegym.motions.table import FrameTable

EXAMPLES = sorted((Path(__file__).parents[3] / "scripts/examples").glob("*_task.py"))
sys.path.append(str(EXAMPLES[0].parent))
TASKS = [*BUILT_IN.values()]
for path in EXAMPLES:
    TASKS += [each for each in vars(import_module(path.stem)).values() if shapegym.Task in getattr(each, "__mro__", ())]
every_task = pytest.mark.parametrize("env_id", [id_of(task) for task in TASKS])

VIEWS = ("single", "vector", "tensors", "sb3")
ROUGH = Dynamics(friction=(0.5, 1.2), mass=(0.9, 1.1), strength=(0.9, 1.1), delay=(0, 2), noise=(0, 0.02), push=0.5)
SHAPES = (BodyShape(), BodyShape(1.25, 0.75))


class View:
    """The first simulation of any view, stepped through its resets. Actions depend only on what it observes."""

    def __init__(self, view, env_id, seed, **options):
        self.view = view
        options = {"shapes": SHAPES, "conditioning": True, "episode_seconds": 1, "threads": 1} | options
        if env_id == "ShapeTrack-v0":
            options["motions"] = ["walk", "reach"]
        if view == "sb3":
            self.env = shapegym.sb3.make_vec_env(env_id, 2, seed=seed, randomize=True, **options)
            self.observation = self.env.reset()
            return
        if view == "single":
            self.env = gym.make(env_id, **options)
        else:
            self.env = gym.make_vec(env_id, 2, randomize=True, tensors=view == "tensors", **options)
        self.observation = self.env.reset(seed=seed)[0]

    def run(self, steps):
        """The last observation, the reward, the end and the success of each of so many steps."""
        trace, env = [], self.env
        while len(trace) < steps:
            sensed = np.asarray(self.observation)
            assert env.observation_space.contains(sensed[0] if self.view == "sb3" else sensed)
            action = 0.1 * np.sin(100 * sensed[..., 16 : 16 + env.action_space.shape[-1]])
            if self.view == "sb3":
                self.observation, reward, ended, (info, _) = env.step(action)
                last, success = info.get("terminal_observation", self.observation[0]), info.get("is_success")
            else:
                self.observation, reward, terminated, truncated, info = env.step(action)
                last, ended, success = (
                    np.atleast_2d(self.observation)[0],
                    terminated | truncated,
                    info.get("is_success"),
                )
                if self.view == "single" and ended:
                    self.observation = env.reset()[0]
                if not np.ravel(info.get("_reward_terms", True))[0]:
                    continue  # the step that resets it
            reward, ended, success = (np.ravel(np.asarray(each))[0] for each in (reward, ended, success))
            trace.append((last.tobytes(), np.float32(reward), bool(ended), bool(success)))
        return trace


@every_task
@pytest.mark.parametrize(
    ("options", "steps"), [({}, 35), ({"dynamics": ROUGH, "skills": "universal"}, 8)], ids=["plain", "rough skills"]
)
def test_every_view_gives_the_same_episodes_and_repeats_them_from_a_saved_state(env_id, options, steps):
    traces = []
    for view in VIEWS:
        ours, other = (View(view, env_id, seed, **options) for seed in (7, 99))
        before = ours.run(3)
        saved, observed = ours.env.unwrapped.get_state(), np.array(ours.observation.tolist())
        after = ours.run(steps)
        assert any(ended for _, _, ended, _ in after)
        for each, state in ((ours, saved), (other, pickle.loads(pickle.dumps(saved)))):
            each.observation = each.env.unwrapped.set_state(state)
            np.testing.assert_array_equal(each.observation.tolist(), observed)
            assert each.run(steps) == after, view
        traces.append(before + after)
    assert traces[1:] == traces[1:2] * 3
    if "skills" in options:  # a decoder rounds a batch of one differently
        traces = [[np.frombuffer(step[0], np.float32) for step in trace[:1]] for trace in traces]
        np.testing.assert_allclose(traces[0], traces[1], atol=1e-3)
    else:
        assert traces[0] == traces[1]


@every_task
def test_it_pickles_in_mid_episode(env_id):
    view = View("vector", env_id, 0, dynamics=ROUGH)
    view.run(3)
    assert pickle.loads(pickle.dumps(view)).run(35) == view.run(35)


def test_a_state_outlasts_the_frames_that_track_forgets():
    env = gym.make("ShapeTrack-v0", motions=["walk", "reach"]).unwrapped
    env.episodes.task.table = FrameTable(most=1)
    env.reset(seed=0)
    saved, run, step = env.get_state(), env.episodes.sim.memory["run"].copy(), env.step(np.zeros(28))
    for _ in range(4):
        env.reset(options={"shape": SHAPES[1]})
    task, memory = env.episodes.task, env.episodes.sim.memory
    assert not np.array_equal(task.table(run, 0)["links"], saved.simulations["memory/link_position"])
    env.set_state(saved)
    np.testing.assert_array_equal(task.table(memory["run"], 0)["links"], memory["link_position"])
    np.testing.assert_array_equal(env.step(np.zeros(28))[0], step[0])


def test_a_state_that_does_not_suit_is_refused_and_changes_nothing():
    env = gym.make("ShapeReach-v0").unwrapped
    with pytest.raises(gym.error.ResetNeeded, match="get_state"):
        env.get_state()
    observation = env.reset(seed=0)[0]
    others = {
        "task Location": gym.make("ShapeLocation-v0"),
        "number of environments 2": gym.make_vec("ShapeReach-v0", 2),
        "dynamics delay 1": gym.make("ShapeReach-v0", dynamics=Dynamics(delay=1)),
    }
    for message, other in others.items():
        other.reset()
        with pytest.raises(ValueError, match=message):
            env.set_state(other.unwrapped.get_state())
    with pytest.raises(ValueError, match="what get_state gave"):
        env.set_state(observation)
    np.testing.assert_array_equal(env.episodes.observation()[0], observation)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_only_public_names(path):
    text = path.read_text(encoding="utf-8")
    nodes = list(ast.walk(ast.parse(text)))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "shapegym"}
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "shapegym" in node.module}
    assert len(text.splitlines()) < 60 and used <= {*shapegym.__all__, "sb3"} and imported <= {"shapegym"}
    assert "._" not in text


@pytest.mark.parametrize(
    "task", ["command_task:ShapeCommand-v0", "prop_task:ShapeDribble-v0", "terrain_task:ShapeCrossing-v0"]
)
def test_the_commands_train_evaluate_and_play_an_example(task, tmp_path):
    small = ["--envs", "8", "--horizon", "4", "--samples", "64", "--hidden", "16", "--shapes", "base", "--threads", "1"]
    main(["train", task, "--out", str(tmp_path / "run"), *small])
    report = shapegym.evaluate(tmp_path / "run", shapes="base", episodes=2, episode_seconds=1)
    assert report.env_id == task.partition(":")[2] and np.isfinite(report.columns["total_reward"]).all()
    strip = ["--stop", "0.2", "--size", "32", "32", "--columns", "2", "--delay", "1"]
    main(["play", str(tmp_path / "run"), "--task", task, "--output", str(tmp_path / "strip.png"), *strip])
    assert np.asarray(Image.open(tmp_path / "strip.png")).std() > 10
