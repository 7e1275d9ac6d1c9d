"""A user's task that gives something it should not gets an error that names the member."""

from dataclasses import replace
from operator import iand, setitem
from types import MappingProxyType

import numpy as np
import pytest

import shapegym
from shapegym.envs.episodes import Episodes


class Sound(shapegym.Task):
    reward_weights = MappingProxyType({"tall": 1.0})
    memory = MappingProxyType({"steps": np.array(0)})

    def start(self, body, random):
        return shapegym.Start(shapegym.standing_start(body, random))

    def advance(self, state, noise):
        return {"steps": state.memory["steps"] + 1}

    def reward_terms(self, state):
        return {"tall": state.uprightness}

    def goal_reached(self, state):
        return state.standing


def starting(**changes):
    return lambda self, body, random: replace(Sound.start(self, body, random), **changes)


def late_nan(state):
    return np.where(state.memory["steps"] == 3, np.nan, 0.0)


def run(task, rows):
    episodes = Episodes(task, 3, shapes="base", threads=1)
    episodes.reset()
    return [episodes.step(np.zeros((3, 28))[rows], rows) for _ in range(3)]


@pytest.mark.parametrize("rows", [slice(None), np.array([1])], ids=["all", "one"])
@pytest.mark.parametrize(
    ("member", "value", "message"),
    [
        ("goal_reached", lambda _, state: state.standing.all(), r"must be booleans of shape \(n,\)"),
        ("goal_reached", lambda _, state: state.standing[:, None], r"shape \(\d, 1\)"),
        ("goal_reached", lambda _, state: state.uprightness, "float64"),
        ("goal_reached", lambda _, state: None, "None"),
        ("goal_reached", lambda _, state: iand(state.standing, False), "writes into its state"),
        ("failed", lambda _, state: 1.0 * state.fallen, "booleans"),
        ("finished", lambda _, state: False, "booleans"),
        ("reward_terms", lambda _, state: {"tall": 1.0}, r"\['tall'\] must be numbers"),
        ("reward_terms", lambda _, state: {"tall": state.com[:, 2:]}, r"\['tall'\] must be numbers"),
        ("reward_terms", lambda _, state: {"tall": late_nan(state)}, r"\['tall'\] holds a NaN"),
        ("reward_terms", lambda _, state: {"short": state.uprightness}, "short"),
        ("reward_terms", lambda _, state: state.uprightness, "dictionary"),
        ("reward_terms", lambda _, state: setitem(state.qvel, (..., 0), 1), "writes into its state"),
        ("observe", lambda _, state: {"up": state.com}, "block named 'up'"),
        ("observe", lambda _, state: {"shape": state.com}, "block named 'shape'"),
        ("observe", lambda _, state: {"lean": state.uprightness}, r"\['lean'\] must be numbers of shape \(n, k\)"),
        ("observe", lambda _, state: {"odd": late_nan(state)[:, None]}, r"\['odd'\] holds a NaN"),
        ("observe", lambda _, state: setitem(state.body.legs, 0, 2), "writes into its state"),
        ("advance", lambda _, state, noise: {"steps": state.uprightness}, "whole numbers"),
        ("advance", lambda _, state, noise: {"stpes": state.memory["steps"]}, "does not declare"),
        ("advance", lambda _, state, noise: setitem(state.memory, "steps", 1), "writes into its state"),
        ("advance", lambda _, state, noise: setitem(state.memory["steps"], 0, 1), "writes into its state"),
        ("succeeded", lambda _, state: state.time, "booleans"),
        ("pushes", lambda _, state: shapegym.Push(state.com), "list of shapegym.Push"),
        ("pushes", lambda _, state: [shapegym.Push(state.time)], r"shape \(n, 3\)"),
        ("pushes", lambda _, state: [shapegym.Push(state.com, "torso")], "index into"),
        ("start", starting(props={"ball": np.zeros((3, 7))}), "no prop of that name"),
        ("start", starting(goal=np.zeros((3, 6))), r"goal must be numbers of shape \(n, 3\)"),
        ("start", starting(qpos=np.full((3, 35), np.nan)), "qpos holds a NaN"),
        ("start", starting(qvel=np.ones((3, 28))), r"qvel must be numbers of shape \(n, 34\)"),
        ("start", starting(memory={"steps": np.zeros((3, 2), int)}), "memory 'steps'"),
        ("start", lambda _, body, random: shapegym.standing_start(body, random), "shapegym.Start"),
        ("reward_weights", {"tall": 1.0, "_tall": 1.0}, "_tall"),
    ],
)
def test_the_error_names_the_member(member, value, message, rows):
    with pytest.raises(ValueError, match=rf"^Mine\.{member}.*{message}"):
        run(type("Mine", (Sound,), {member: value}), rows)


def test_a_sound_task_is_asked_once_a_step():
    asked = []

    class Counting(Sound):
        def reward_terms(self, state):
            asked.append(state.memory["steps"].tolist())
            return super().reward_terms(state)

    run(Counting, slice(None))
    assert asked == [[1] * 3, [2] * 3, [3] * 3]
