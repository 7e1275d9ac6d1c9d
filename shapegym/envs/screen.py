"""How the views render: nothing touches OpenGL until a picture is asked for."""

from typing import TYPE_CHECKING, Any

import numpy as np

from shapegym.envs.episodes import Episodes

if TYPE_CHECKING:
    from shapegym.render.display import Display

RENDER_MODES = ("rgb_array", "human")
# A batch's picture shows only its first simulations.
MOST_SHOWN = 16


class Screen:
    def __init__(self, episodes: Episodes, mode: str | None, width: int = 640, height: int = 480) -> None:
        if mode is not None and mode not in RENDER_MODES:
            raise ValueError(f"render_mode must be None, {' or '.join(map(repr, RENDER_MODES))}, not {mode!r}")
        self._episodes, self._mode, self._size = episodes, mode, (width, height)
        self._display: Display | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_display": None}

    def draw(self, row: int) -> np.ndarray | None:
        """A (height, width, 3) picture of one simulation in `rgb_array` mode; otherwise None."""
        if self._mode is None:
            return None
        if self._display is None:
            from shapegym.render.display import Display

            self._display = Display(self._mode, *self._size)
        episodes, arrows = self._episodes, self._episodes.arrows(np.array([row]))
        return self._display.draw(
            episodes.shape(row),
            episodes.sim.qpos[row],
            episodes.goal(row),
            episodes.holding()[row],
            episodes.sim.scenery(row),
            None if arrows is None else arrows[0],
        )

    def draw_batch(self) -> list[np.ndarray | None]:
        shown = 1 if self._mode == "human" else min(self._episodes.count, MOST_SHOWN)
        return [self.draw(row) for row in range(shown)]

    def refresh_window(self) -> None:
        if self._mode == "human":
            self.draw(0)

    def close(self) -> None:
        if self._display is not None:
            self._display.close()
            self._display = None
