"""The live viewer's steering: a stick on the floor around the character, and sliders that say the same."""

from collections.abc import Callable
from math import atan2, degrees, hypot, radians
from typing import Any

import numpy as np

from avatar.viewer.stage import Stage, setting
from shapegym.playback.live import Live
from shapegym.tasks.steer import TOP_SPEED, Steer
from shapegym.tasks.task import speed_scale

_RADIUS = 1.75  # metres from the centre to full speed
_COLOUR = (235, 150, 20)


class SteeringControls:
    """`taken` is called whenever the user steers. Until then they follow the commands that the task draws.

    The stick is not part of the world, which slides beneath it, so it stays in one place on the screen.
    """

    def __init__(self, stage: Stage, live: Live, taken: Callable[[], object]) -> None:
        self._live, self._taken = live, taken
        self._shown, self._dragging = np.empty(0), False
        gui, scene = stage.gui, stage.scene
        self._folder = gui.add_folder("Steering")
        with self._folder:
            self._speed = gui.add_slider("Travel (m/s)", 0.0, TOP_SPEED, 0.05, 0.0)
            self._bearing = gui.add_slider("Bearing (°)", -180, 180, 1, 0, hint="To the left of the world's X")
            self._turn = gui.add_slider("Facing (°)", -180, 180, 1, 0, hint="To the left of the bearing, at a walk")
            stage.on(gui.add_button("Stop").on_click, lambda _: self._steer(0.0, setting(self._bearing)))
        circle = _RADIUS * np.exp(2j * np.pi * np.arange(49) / 48)
        rim = np.column_stack([circle.real, circle.imag, np.full(len(circle), 0.01)])
        self._rim = scene.add_line_segments("/rim_of_stick", np.stack([rim[:-1], rim[1:]], 1), _COLOUR, thickness=0.02)
        level = {"active_axes": (True, True, False), "disable_rotations": True, "depth_test": False}
        self._stick = scene.add_transform_controls("/stick", 0.7, **level)  # type: ignore[arg-type]
        scene.add_icosphere("/stick/knob", 0.09, _COLOUR)
        for slider in (self._speed, self._bearing, self._turn):
            stage.on(slider.on_update, lambda _: self._steer(setting(self._speed), setting(self._bearing)))
        stage.on(self._stick.on_update, self._drag)

    @property
    def _top_speed(self) -> float:
        return TOP_SPEED * float(speed_scale(self._live.state.body)[0])

    def update(self) -> str:
        """Show the command as it is now, and give a sentence about it."""
        live = self._live
        steers = isinstance(live.episodes.task, Steer) and not live.performance
        self._folder.visible = self._rim.visible = self._stick.visible = steers
        if not steers:
            return ""
        (x, y, _), facing = (live.state.memory[name][0].tolist() for name in ("velocity", "facing"))
        if not np.array_equal(now := np.array([x, y, self._top_speed]), self._shown) and not self._dragging:
            self._shown, self._speed.max = now, round(self._top_speed, 2)
            self._stick.position = np.array([x, y, 0.0]) * _RADIUS / self._top_speed
            if not live.is_steered:
                self._speed.value, self._bearing.value = round(hypot(x, y), 2), round(degrees(atan2(y, x)))
                self._turn.value = round(degrees(atan2(facing[1], facing[0]) - atan2(y, x)) + 180) % 360 - 180
        return f"Told to go at {hypot(x, y):.1f} m/s, and going at {hypot(*live.state.com_velocity[0, :2]):.1f}."

    def _drag(self, event: Any) -> None:
        self._dragging, (x, y, _) = event.phase != "end", self._stick.position
        self._shown, self._turn.value = np.empty(0), 0  # the stick goes back within the rim when it is let go
        self._steer(round(min(hypot(x, y) / _RADIUS, 1.0) * self._top_speed, 2), round(degrees(atan2(y, x))))

    def _steer(self, speed: float, bearing: float) -> None:
        self._taken()
        if (speed, bearing) != (setting(self._speed), setting(self._bearing)):  # or it would undo what is being typed
            self._speed.value, self._bearing.value = speed, bearing
        self._live.steer(speed, radians(bearing), radians(bearing + setting(self._turn)))
