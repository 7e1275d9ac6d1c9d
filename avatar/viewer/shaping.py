"""The controls that choose a body."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE
from avatar.runtime.measuring import RANGES, linearised
from avatar.runtime.model import Avatar
from avatar.runtime.skin import Skin
from avatar.runtime.tape import TAPES
from avatar.viewer.signed import SignedSlider
from avatar.viewer.stage import Stage, setting

_REST = 0.4  # seconds
_FARTHEST_DRAFT = 6.0  # from the last body; the measurements' Jacobian leads to monsters beyond


@dataclass(frozen=True, eq=False)
class _Body:
    """The `shape` nearest to `like` that has the `held` measurements."""

    like: np.ndarray
    held: Mapping[str, float]
    shape: np.ndarray
    measured: Mapping[str, float]
    skin: Skin
    refusals: tuple[ValueError, ...] = ()  #: Of the edits that were asked for as well.


class ShapeControls:
    """Sliders for measurements and for single shape numbers. `show` is given each new skin.

    A measurement that the user has set is held while the others follow. Solving for it takes a few seconds, so until
    the controls have `settled`, `shape` is a draft from the measurements' Jacobian.
    """

    def __init__(self, stage: Stage, model: Avatar, shape: np.ndarray, show: Callable[[Skin], None]) -> None:
        self._stage, self._model, self._show = stage, model, show
        self.shape = self._first = self._like = shape  # on show; the command's; the one that measurements adjust
        self._held: dict[str, float] = {}  # in the order in which they were last set
        self._moved: float | None = None  # when the draft on show was asked for
        self._slopes = dict(zip(RANGES, linearised(model, shape, list(RANGES))[1], strict=True))
        self._sliders: dict[str, Any] = {}
        gui = stage.gui
        with gui.add_folder("Shape"):
            for name in RANGES:
                if name not in TAPES:
                    self._add_slider(name, name.split("_")[0])
            hint = f"The first {SKELETON_SIZE} numbers set the skeleton, and the rest the surface"
            self._index = gui.add_slider("Number", 0, SHAPE_SIZE - 1, 1, SKELETON_SIZE, hint=hint)
            self._value = SignedSlider(stage, "Its value", 4.0, 0.05, self._set_number)
            stage.on(self._index.on_update, lambda _: self._show_number())
            stage.on(gui.add_button_group("Body", ("Random", "Release", "Reset")).on_click, self._choose)
        with gui.add_folder("Tailor's measures", expand_by_default=False):
            for name in TAPES:
                self._add_slider(name, name.replace("_", " "))
        self._settle(self._build(shape, {}))

    def _add_slider(self, name: str, label: str) -> None:
        unit, low, high = RANGES[name]
        step = 0.5 if unit == "kg" else 0.005
        self._sliders[name] = self._stage.gui.add_slider(f"{label.capitalize()} ({unit})", low, high, step, low)
        self._stage.on(self._sliders[name].on_update, partial(self._measure, name))

    def advance(self) -> None:
        if self._moved and time.monotonic() - self._moved > _REST and not self._stage.busy:
            self._moved = None
            self._stage.prepare(partial(self._solve, self._like, dict(self._held), self._body), self._settle)

    @property
    def status(self) -> str:
        """A line for the top of the panel."""
        for slider in self._sliders.values():
            if _being_typed(slider):
                return f"{slider.label} goes from {slider.min:g} to {slider.max:g}"
        if self._value.problem or not self.settled:
            return self._value.problem or "Shaping…"
        held = ", ".join(name.replace("_", " ") for name in RANGES if name in self._held)
        return "{height:.2f} m, {weight:.1f} kg".format(**self._body.measured) + f". Held: {held}" * bool(held)

    def _measure(self, name: str, event: Any) -> None:
        if _being_typed(event.target):
            return
        self._held.pop(name, None)
        self._held[name] = event.target.value
        gaps = [np.log(value / self._body.measured[key]) for key, value in self._held.items()]
        step = np.linalg.pinv([self._slopes[key] for key in self._held]) @ gaps
        self._draft(self._body.shape + step / max(1, np.linalg.norm(step) / _FARTHEST_DRAFT))

    def _set_number(self) -> None:
        shape = self.shape.copy()
        shape[setting(self._index)] = self._value.value
        self._start_from(shape)

    def _choose(self, event: Any) -> None:
        choices = {"Random": self._model.sample_shape(), "Release": self._body.shape, "Reset": self._first}
        self._start_from(choices[event.target.value])

    def _start_from(self, shape: np.ndarray) -> None:
        self._like, self._held = shape, {}
        self._draft(shape)

    def _draft(self, shape: np.ndarray) -> None:
        self.shape, self._moved, self.settled = shape.astype(np.float32), time.monotonic(), False
        self._stage.prepare(partial(self._model.template, shape), self._show)

    def _build(self, like: np.ndarray, held: Mapping[str, float]) -> _Body:
        shape = self._model.shape_from_measurements(**held, like=like) if held else like
        return _Body(like, held, shape, asdict(self._model.measure(shape)), self._model.template(shape))

    def _solve(self, like: np.ndarray, held: dict[str, float], last: _Body) -> _Body:
        """The body that was asked for, less as many of the latest edits since the `last` body as must be refused."""
        before = last.held if like is last.like else {}
        refusals: list[ValueError] = []
        edits = [name for name in held if held[name] != before.get(name)]
        while like is not last.like or held != before:
            try:
                return replace(self._build(like, held), refusals=tuple(refusals))
            except ValueError as error:
                refusals.append(error)
            if not edits:
                break
            edits.pop()
            held = {**before, **{name: held[name] for name in edits}}
        return replace(last, refusals=tuple(refusals))

    def _settle(self, body: _Body) -> None:
        if self._moved:  # a slider has moved again since
            return
        self._body, self._like, self._held = body, body.like, dict(body.held)
        self.shape, self.settled, self.refused = body.shape, True, bool(body.refusals)
        for error in body.refusals[:1]:
            self._stage.complain(error)
        for name, slider in self._sliders.items():
            if not _being_typed(slider):
                _display(slider, body.held.get(name, body.measured[name]))
        self._show_number()
        self._show(body.skin)

    def _show_number(self) -> None:
        self._value.show(float(self.shape[setting(self._index)]))


def _being_typed(slider: Any) -> bool:
    """A box's number leaves its range on the way to 110, through 1 and 11. Leaving the box brings it back."""
    return not slider.min <= slider.value <= slider.max


def _display(slider: Any, value: float) -> None:
    """Show the nearest number that the box can hold: it reports any other as an edit when the focus passes over it."""
    shown = round(min(max(float(value), slider.min), slider.max), slider.precision)
    if shown != slider.value:
        slider.value = shown
