"""Pictures of bodies, as arrays or in a window."""

import weakref
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from shapegym.body.shape import BodyShape
from shapegym.render.backdrop import paint_backdrop
from shapegym.render.opengl import Window, offscreen_context
from shapegym.render.scene import Figure, Stage, View
from shapegym.render.software import is_software, keep_coverage, lay_over
from shapegym.sim.scene import Scenery

LARGEST_SIDE = 8192


class Display:
    """`mode` is "rgb_array" or "human", which opens a window and draws no faster than real time."""

    def __init__(self, mode: str, width: int = 640, height: int = 480, view: View | None = None) -> None:
        if not all(isinstance(side, int | np.integer) and 16 <= side <= LARGEST_SIDE for side in (width, height)):
            raise ValueError(f"A picture's sides must be 16 to {LARGEST_SIDE} pixels, not {width!r} x {height!r}")
        self.view = view or View()
        width, height = int(width), int(height)
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._window = Window(width, height, True, self.view.orbit, self.view.scroll) if mode == "human" else None
        self._gl = self._window or offscreen_context(width, height)
        with self._gl.as_current():
            self._software = is_software(self._gl)
        self._stage: Stage | None = None
        self._contexts: list[mujoco.MjrContext] = []  # the stage's, once there is one
        # Left to the garbage collector, MuJoCo would free its objects in whichever context was current.
        self._release = weakref.finalize(self, _release, self._gl, self._contexts)

    def _staged(self, figures: Sequence[Figure]) -> Stage:
        """A stage that holds the figures' skins and scenes."""
        skins = tuple(figure.skin for figure in figures if figure.skin is not None)
        scenes = tuple(dict.fromkeys(figure.scenery.scene for figure in figures if figure.scenery))
        if self._stage is None or self._stage.skins != skins or self._stage.scenes != scenes:
            size = self._viewport.width, self._viewport.height
            self._stage = Stage(*size, len(figures), skins, scenes, self._software)
            # A context is current only while it is used: two from different back ends cannot both be.
            with self._gl.as_current():
                while self._contexts:
                    self._contexts.pop().free()
                self._contexts.append(mujoco.MjrContext(self._stage.model, mujoco.mjtFontScale.mjFONTSCALE_50))
                if not self._window:
                    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._contexts[0])
        return self._stage

    @property
    def is_open(self) -> bool:
        """False after `close`, or once the user has closed the window."""
        return self._release.alive

    def draw(
        self,
        shape: BodyShape,
        qpos: np.ndarray,
        goal: np.ndarray | None = None,
        reached: bool = False,
        scenery: Scenery | None = None,
        arrows: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """One body: (height, width, 3) bytes, or None in a window."""
        return self.draw_figures([Figure(shape, qpos, goal, reached, scenery=scenery, arrows=arrows)])

    def draw_figures(self, figures: Sequence[Figure]) -> np.ndarray | None:
        """Several bodies on one floor."""
        if not self.is_open:
            if self._window:
                return None
            raise ValueError("This display is closed")
        viewport = self._window.viewport if self._window else self._viewport
        stage, context = self._staged(figures), self._contexts[0]
        stage.set(figures, self.view, max(viewport.width, 1) / max(viewport.height, 1))
        context.shadowClip = stage.shadow_reach
        with self._gl.as_current():
            if stage.bare:
                return _composited(stage, context, viewport.width, viewport.height)
            mujoco.mjr_render(viewport, stage.scene, context)
            if not self._window:
                pixels = np.empty((viewport.height, viewport.width, 3), np.uint8)
                mujoco.mjr_readPixels(pixels, None, viewport, context)
                return pixels[::-1].copy()
            dismissed = not self._window.present()
        if dismissed:
            self.close()
        return None

    def close(self) -> None:
        self._release()


def _composited(stage: Stage, context: mujoco.MjrContext, width: int, height: int) -> np.ndarray:
    keep_coverage()
    mujoco.mjr_render(mujoco.MjrRect(0, 0, stage.scale * width, stage.scale * height), stage.scene, context)
    picture = paint_backdrop(stage.model, stage.scene, width, height)
    lay_over(picture)
    return picture


def _release(gl: Any, contexts: list[mujoco.MjrContext]) -> None:
    with gl.as_current():
        for context in contexts:
            context.free()
    gl.free()
