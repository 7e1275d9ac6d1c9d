"""Something to draw on: an off-screen OpenGL context or a window, without the user choosing a back end."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import mujoco

from shapegym.body.anatomy import CONTROL_HZ

_INSTALL = "on Debian or Ubuntu, run: sudo apt install libegl1 libgl1-mesa-dri"


def has_screen() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def offscreen_context(width: int, height: int) -> Any:
    """A context from the first back end that works, or from the one MUJOCO_GL names."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen in ("egl", "osmesa"):
        backends = [chosen]
    elif sys.platform == "linux" and not chosen:
        backends = ["egl", "osmesa", "glfw"]
    else:
        backends = ["cgl" if sys.platform == "darwin" and chosen != "glfw" else "glfw"]
    failures = []
    for backend in backends:
        modules, platform = set(sys.modules), os.environ.get("PYOPENGL_PLATFORM")
        try:
            if backend == "glfw":
                return Window(width, height, visible=False)
            context = import_module(f"mujoco.{backend}").GLContext(width, height)
            if backend == "osmesa":
                os.environ["MUJOCO_GL"] = backend  # MuJoCo's C library reads it to find OpenGL's functions
            return context
        except Exception as error:  # a missing library surfaces as anything from AttributeError to EGLError
            failures.append(f"{backend}: {' '.join(str(error).split()).partition('. ')[0][:100]}")
        # PyOpenGL binds to one back end when it is imported, so forget this attempt before the next.
        for name in set(sys.modules) - modules:
            if name.startswith(("OpenGL", f"mujoco.{backend}")):
                del sys.modules[name]
        if platform is None:
            os.environ.pop("PYOPENGL_PLATFORM", None)
    raise OSError(f"Rendering needs OpenGL; {_INSTALL} (tried {'; '.join(failures)})")


class Window:
    """Drag to orbit, scroll to zoom, Escape to close. The callbacks take pixels and notches."""

    def __init__(
        self,
        width: int,
        height: int,
        visible: bool = True,
        on_drag: Callable[[float, float], None] | None = None,
        on_scroll: Callable[[float], None] | None = None,
    ) -> None:
        if not has_screen():
            raise OSError("There is no screen for a window (DISPLAY is not set): use rgb_array, or write a file")
        import glfw

        self._glfw, self._on_drag = glfw, on_drag
        self._handle: Any = None
        with warnings.catch_warnings(record=True) as problems:  # glfw reports its errors as warnings
            warnings.simplefilter("always")
            if glfw.init():
                glfw.window_hint(glfw.VISIBLE, visible)
                glfw.window_hint(glfw.SAMPLES, 4)
                self._handle = glfw.create_window(width, height, "shapegym", None, None)
        if not self._handle:
            reason = problems[0].message if problems else "no reason given"
            raise OSError(f"Cannot open a window ({reason}); if OpenGL is missing, {_INSTALL} libgl1")
        with self.as_current():
            glfw.swap_interval(0)
        if on_scroll:
            glfw.set_scroll_callback(self._handle, lambda _, __, notches: on_scroll(notches))
        glfw.set_input_mode(self._handle, glfw.STICKY_KEYS, True)
        self._cursor, self._due = glfw.get_cursor_pos(self._handle), 0.0

    @property
    def viewport(self) -> mujoco.MjrRect:
        return mujoco.MjrRect(0, 0, *self._glfw.get_framebuffer_size(self._handle))

    @contextmanager
    def as_current(self) -> Iterator[None]:
        previous = self._glfw.get_current_context()
        self._glfw.make_context_current(self._handle)
        try:
            yield
        finally:
            self._glfw.make_context_current(previous)

    def present(self) -> bool:
        """Show what was drawn, no sooner than a control step after the last frame. False once the user closes it."""
        glfw, handle = self._glfw, self._handle
        time.sleep(max(0.0, self._due - time.monotonic()))
        self._due = max(self._due + 1 / CONTROL_HZ, time.monotonic())
        glfw.swap_buffers(handle)
        glfw.poll_events()
        (x, y), self._cursor = self._cursor, glfw.get_cursor_pos(handle)
        if self._on_drag and glfw.get_mouse_button(handle, glfw.MOUSE_BUTTON_LEFT):
            self._on_drag(self._cursor[0] - x, self._cursor[1] - y)
        return not (glfw.window_should_close(handle) or glfw.get_key(handle, glfw.KEY_ESCAPE))

    def free(self) -> None:
        if self._handle:
            self._glfw.destroy_window(self._handle)
            self._handle = None
