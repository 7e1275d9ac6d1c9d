"""A control for a number that may be negative."""

from collections.abc import Callable
from typing import Any

from avatar.viewer.stage import Stage


class SignedSlider:
    """A text box above a slider from `-most` to `most`. `changed` is called when the user gives either a new `value`.

    viser's own number boxes rewrite "-0" as "0" at once, so typing -0.5 into one gives 0.5.
    """

    def __init__(
        self, stage: Stage, label: str, most: float, step: float, changed: Callable[[], object], hint: str | None = None
    ) -> None:
        self.value, self._most, self._changed = 0.0, most, changed
        self._box = stage.gui.add_text(label, "0", hint=hint)
        self._slider = stage.gui.add_multi_slider("", -most, most, step, (0.0,))  # the one slider without a box
        stage.on(self._box.on_update, self._type)
        stage.on(self._slider.on_update, self._drag)

    @property
    def problem(self) -> str:
        """What the box needs, if it holds no number in range."""
        return f"{self._box.label} goes from {-self._most:g} to {self._most:g}" if self._typed() is None else ""

    def show(self, value: float) -> None:
        """Set the value from the program. Text that stands for it already, or is half typed, stays as it is."""
        value = round(min(max(value, -self._most), self._most), 6)
        if value != self.value:
            self.value, self._slider.value, self._box.value = value, (value,), f"{round(value, 2) + 0:g}"

    def _typed(self) -> float | None:
        try:
            value = float(self._box.value)
        except ValueError:
            return None
        return value if abs(value) <= self._most else None

    def _type(self, _: Any) -> None:
        if (value := self._typed()) is not None:
            self.value, self._slider.value = value, (value,)
            self._changed()

    def _drag(self, _: Any) -> None:
        self.show(self._slider.value[0])
        self._changed()
