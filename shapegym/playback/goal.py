"""The live viewer's goal: its marker, the boxes and arrows that place it, and where it is from the character."""

from collections.abc import Callable
from math import atan2, cos, hypot, nan, pi, sin
from typing import Any

import numpy as np

from avatar.viewer.stage import Stage
from shapegym.playback.live import Live
from shapegym.tasks import location, reach

_LIMITS = {"X": (-100.0, 100.0), "Y": (-100.0, 100.0), "Height": (0.05, 10.0)}  # metres
_WAITING, _REACHED = (235, 150, 20), (30, 170, 70)
_BEARINGS = (
    "ahead",
    "ahead on its left",
    "on its left",
    "behind on its left",
    "behind",
    "behind on its right",
    "on its right",
    "ahead on its right",
)
_POINTER = np.array([(1.1, 0.0, 0.01), (0.6, 0.16, 0.01), (0.6, -0.16, 0.01)])
_POINTED_BEYOND = 1.5  # metres


class GoalControls:
    """`placed` is called whenever the user edits the goal.

    The boxes hold text, because viser's number boxes rewrite "-0" as "0" while -0.5 is being typed.
    """

    def __init__(self, stage: Stage, live: Live, placed: Callable[[], object]) -> None:
        self._live, self._placed = live, placed
        self.dragging, self._shown, self._refusal = False, np.empty(0), ""
        gui, scene = stage.gui, stage.scene
        self._folder = gui.add_folder("Goal")
        with self._folder:
            self._boxes = [gui.add_text(f"{name} (m)", "0") for name in _LIMITS]
            stage.on(gui.add_button("New goal").on_click, lambda _: live.new_goal())
        self._handle = scene.add_transform_controls("/world/goal", 0.55, disable_rotations=True, depth_test=False)
        self._ball = scene.add_icosphere("/world/goal/ball", reach.RADIUS, _WAITING, opacity=0.6)
        self._disc = scene.add_cylinder("/world/goal/disc", location.RADIUS, 0.01, _WAITING, opacity=0.6)
        self._pointer = scene.add_mesh_simple("/world/pointer", _POINTER, np.array([(0, 1, 2)]), color=_WAITING)
        for box in self._boxes:
            stage.on(box.on_update, self._type)
        stage.on(self._handle.on_update, self._drag)

    def update(self, reached: bool) -> str:
        """Show the goal as it is now, and give a sentence or two about it."""
        goal, pelvis = None if self._live.performance else self._live.goal, self._live.state.qpos[0, :3]
        self._handle.visible = self._folder.visible = goal is not None
        if goal is None:
            self._pointer.visible = False
            return ""
        self._ball.color = self._disc.color = _REACHED if reached else _WAITING
        if goal is not self._shown:
            self._show(goal)
            self._fill_boxes()
        x, y, _ = goal - pelvis
        distance, turn = hypot(x, y), atan2(y, x)
        self._pointer.visible = distance > _POINTED_BEYOND
        if self._pointer.visible:
            self._pointer.position = np.append(pelvis[:2], self._live.ground_under(pelvis))
            self._pointer.wxyz = cos(turn / 2), 0, 0, sin(turn / 2)
        bearing = _BEARINGS[round((turn - self._live.yaw()) / (pi / 4)) % len(_BEARINGS)]
        return f"The goal is {distance:.1f} m away, {bearing}. {self._refusal}".rstrip()

    def _show(self, goal: np.ndarray) -> None:
        self._shown = goal
        self._ball.visible = self._boxes[2].visible = aloft = self._live.goal_is_aloft
        self._disc.visible, self._handle.active_axes = not aloft, (True, True, aloft)
        if not self.dragging:
            self._handle.position = goal if aloft else np.append(goal[:2], self._live.ground_under(goal))

    def _fill_boxes(self) -> None:
        self._refusal = ""
        for box, value in zip(self._boxes, self._shown.tolist(), strict=True):
            box.value = f"{round(value, 2) + 0:g}"

    def _type(self, _: Any) -> None:
        self._move([_number(box.value) for box in self._boxes])

    def _drag(self, event: Any) -> None:
        self.dragging = event.phase != "end"
        if self._move(self._handle.position):
            self._fill_boxes()

    def _move(self, position: Any) -> bool:
        """Place the goal if `position` is in range, and otherwise leave it and say why. The boxes keep their text."""
        if (goal := self._live.goal) is None:
            return False
        self._placed()
        axes = 3 if self._live.goal_is_aloft else 2
        limits = zip(_LIMITS.items(), position[:axes], strict=False)
        self._refusal = " ".join(
            f"{name} must be a number from {low:g} to {high:g}."
            for (name, (low, high)), value in limits
            if not low <= value <= high
        )
        if not self._refusal:
            goal = self._live.place_goal(np.array([*position[:axes], *goal[axes:]], dtype=float))
        self._show(goal)
        return not self._refusal


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return nan
