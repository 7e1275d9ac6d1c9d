"""The controls that choose a body."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE
from avatar.runtime.measuring import RANGES, linearised
from avatar.runtime.model import Avatar
from avatar.runtime.skin import Skin
from avatar.viewer.stage import Stage, setting

_DRAFT, _FINE = 0.016, 0.008  # grid spacings in metres, while a slider moves and once it rests
_REST = 0.4  # seconds


class ShapeControls:
    """Sliders for measurements and for single shape numbers. `show` is given each new skin.

    A measurement that the user has set stays as set while the others follow. Solving for it takes a second or two,
    so a moving slider shows a coarse draft from the measurements' slopes.
    """

    def __init__(self, stage: Stage, model: Avatar, shape: np.ndarray, show: Callable[[Skin], None]) -> None:
        self._stage, self._model, self._show = stage, model, show
        # On show; the command's; the last one that was solved for; and the one that measurements adjust.
        self.shape = self._first = self._base = self._like = shape
        self._wanted: dict[str, float] = {}
        self._moved: float | None = None  # when the draft on show was asked for
        self._slopes = dict(zip(RANGES, linearised(model, shape, list(RANGES))[1], strict=True))
        gui, self._sliders = stage.gui, {}
        with gui.add_folder("Shape"):
            for name, (unit, low, high) in RANGES.items():
                label = f"{name.split('_')[0].capitalize()} ({unit})"
                self._sliders[name] = gui.add_slider(label, low, high, 0.5 if unit == "kg" else 0.005, low)
                stage.on(self._sliders[name].on_update, partial(self._measure, name))
            hint = f"The first {SKELETON_SIZE} numbers set the skeleton, and the rest the surface"
            self._index = gui.add_slider("Number", 0, SHAPE_SIZE - 1, 1, SKELETON_SIZE, hint=hint)
            self._value = gui.add_slider("Its value", -4.0, 4.0, 0.05, 0.0)
            stage.on(self._index.on_update, lambda _: self._show_number())
            stage.on(self._value.on_update, self._set_number)
            stage.on(gui.add_button_group("Body", ("Random", "Reset")).on_click, self._choose)
        self._settle(self._solve(shape, {}))

    def advance(self) -> None:
        if self._moved and time.monotonic() - self._moved > _REST and not self._stage.busy:
            self._moved = None
            self._stage.prepare(partial(self._solve, self._like, dict(self._wanted)), self._settle)

    def _measure(self, name: str, event: Any) -> None:
        self._wanted[name] = setting(event.target)
        gaps = [np.log(value / self._measured[key]) for key, value in self._wanted.items()]
        self._draft(self._base + np.linalg.pinv([self._slopes[key] for key in self._wanted]) @ gaps)

    def _set_number(self, event: Any) -> None:
        self._wanted, self._like = {}, self.shape.copy()
        self._like[setting(self._index)] = setting(event.target)
        self._draft(self._like)

    def _choose(self, event: Any) -> None:
        self._wanted = {}
        self._like = self._model.sample_shape() if event.target.value == "Random" else self._first
        self._draft(self._like)

    def _draft(self, shape: np.ndarray) -> None:
        self.shape, self._moved = shape.astype(np.float32), time.monotonic()
        self._stage.report("Shaping…")
        self._stage.prepare(partial(self._model.skin, shape, spacing=_DRAFT), self._show)

    def _solve(self, like: np.ndarray, wanted: dict[str, float]) -> tuple[np.ndarray, dict[str, float], Skin]:
        try:
            shape = self._model.shape_from_measurements(**wanted, like=like) if wanted else like
            return shape, asdict(self._model.measure(shape)), self._model.skin(shape, spacing=_FINE)
        except ValueError as error:
            if like is self._base and not wanted:
                raise
            self._stage.complain(error)
            return self._solve(self._base, {})

    def _settle(self, solved: tuple[np.ndarray, dict[str, float], Skin]) -> None:
        if self._moved:  # a slider has moved again since
            return
        shape, self._measured, skin = solved
        if shape is self._base:  # refused, so back to the last body
            self._wanted, self._like = {}, shape
        self.shape = self._base = shape
        for name, slider in self._sliders.items():
            slider.value = self._wanted.get(name, round(self._measured[name], 1 if name == "weight" else 3))
        self._show_number()
        self._show(skin)
        self._stage.report("{height:.2f} m, {weight:.1f} kg".format(**self._measured))

    def _show_number(self) -> None:
        self._value.value = round(float(self.shape[setting(self._index)]), 2)
