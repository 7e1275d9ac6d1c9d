"""What both viewers stand on: a viser server whose controls are all handled on one thread, between frames."""

import html
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import Any, Literal

import numpy as np
import viser

from avatar.viewer.server import PrivateServer

LOOPBACK, PORT = "127.0.0.1", 8080
FRAME_RATE = 30
_MOST_LAG = 0.25  # seconds; more than this is forgotten instead of made up
_FOLLOWING = 0.06  # the share of the way to its subject that the view moves in a frame


def setting(slider: viser.GuiSliderHandle) -> Any:
    """A slider's value within its range, which a number being typed beside it can leave."""
    return type(slider.value)(min(max(slider.value, slider.min), slider.max))


class Stage:
    """A floor and a control panel. Scene nodes whose names start with /world/ move with the floor."""

    def __init__(self, title: str, up: Literal["+y", "+z"], host: str = LOOPBACK, port: int = PORT) -> None:
        self.server = PrivateServer(title, host, port)
        self.gui: Any = self.server.gui  # its annotations make every control's value read-only
        self.scene = self.server.scene
        self.gui.configure_theme(show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()
        self.scene.set_up_direction(up)
        self.scene.configure_environment_map(None)  # these lights are enough, and far cheaper without a GPU
        self.scene.configure_default_lights(False)
        sun, rim = ((1.5, 3, 2), (-3, 1, -2)) if up == "+y" else ((2, 1.5, 3), (-2, -3, 1))
        self.scene.add_light_ambient("/ambient", intensity=1.3)
        self.scene.add_light_directional("/sun", intensity=2.3, position=sun, cast_shadow=True)
        self.scene.add_light_directional("/rim", intensity=1.0, position=rim)
        self._world = self.scene.add_frame("/world", show_axes=False)
        self._level = np.array([1, up != "+y", up != "+z"])
        self.scene.add_grid(
            "/world/floor", 200, 200, plane="xz" if up == "+y" else "xy", fade_distance=25, shadow_opacity=0.2
        )
        self._status = self.gui.add_html("")
        self._actions: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._worker = ThreadPoolExecutor(1)
        self._running: tuple[Future, Callable[[Any], object]] | None = None
        self._waiting: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self._closed = Event()

    def on(self, register: Callable[[Any], object], action: Callable[[Any], object]) -> None:
        """Call `action(event)` between frames when a user, not the program, sets off a control's `register`."""
        register(lambda event: self._actions.put(lambda: action(event)) if event.client else None)

    def prepare(self, work: Callable[[], Any], use: Callable[[Any], object]) -> None:
        """Do slow `work` while frames go on, then `use` its result between two. It replaces work not yet begun."""
        self._waiting = work, use

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

    def report(self, text: str) -> None:
        """Show a line at the top of the panel."""
        self._status.content = f'<p role="status" style="margin:0 12px 8px;font-size:13px">{html.escape(text)}</p>'

    def follow(self, position: np.ndarray, at_once: bool = False, ground: float = 0.0) -> None:
        """Slide the floor to bring `position`, on ground this high, under the cameras, which stay the users'."""
        gap = self._world.position + np.where(self._level, position, ground)
        if np.abs(gap).max() > 0.02:
            self._world.position = self._world.position - (1 if at_once else _FOLLOWING) * gap

    def run(self, advance: Callable[[], object]) -> None:
        """Call `advance` `FRAME_RATE` times a second while a browser is connected, until `close` or Ctrl-C."""
        print(f"Open {self.server.url} in a browser. Ctrl-C stops the viewer.", flush=True)
        due = time.monotonic()
        try:
            while not self._closed.wait(max(due - time.monotonic(), 0)):
                due = max(due, time.monotonic() - _MOST_LAG) + 1 / FRAME_RATE
                if self.server.get_clients():
                    with self.server.atomic():
                        self._attend()
                        advance()
        except KeyboardInterrupt:
            pass
        finally:
            self._worker.shutdown(cancel_futures=True)
            self.server.stop()

    def close(self) -> None:
        self._closed.set()

    def _attend(self) -> None:
        try:
            while not self._actions.empty():
                self._actions.get()()
            if self._running and self._running[0].done():
                (future, use), self._running = self._running, None
                use(future.result())
            if self._waiting and not self._running:
                (work, use), self._waiting = self._waiting, None
                self._running = self._worker.submit(work), use
        except (ValueError, OSError) as error:
            self.complain(error)

    def complain(self, error: Exception) -> None:
        for client in self.server.get_clients().values():
            client.add_notification("That did not work", str(error), color="red", auto_close_seconds=12)
