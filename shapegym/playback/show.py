"""Showing takes. A scene is the takes that play at the same time, one for each body."""

import os
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import ceil, sqrt
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from avatar.support.files import atomic_path, check_output
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.playback.take import Take, frame_range, side_by_side
from shapegym.playback.video import ENCODINGS, write_video
from shapegym.render.display import Display
from shapegym.render.scene import Figure, View

Scene = Sequence[Take]
#: Files that hold one body's movement rather than pictures.
ANIMATIONS = (".glb", ".bvh", ".npz")
SUFFIXES = (*ENCODINGS, ".png", *ANIMATIONS)
_MOST_COLUMNS = 60
_LONGEST_GIF = 120  # seconds; its palette needs every frame in memory


@dataclass(frozen=True)
class Framing:
    """What is left unset suits the kind of picture and the number of bodies."""

    start: float = 0.0
    """Seconds to skip."""
    stop: float | None = None
    """Seconds to stop at."""
    size: tuple[int, int] | None = None
    """Width and height in pixels; of one frame, in a film strip."""
    azimuth: float | None = None
    """Where the camera looks from, in degrees: 180 is the front, 90 the body's right."""
    columns: int = 10
    """Frames in each row of a film strip."""


def _open(mode: str, bodies: int, framing: Framing) -> Display:
    size, azimuth = ((640, 480), 140.0) if bodies == 1 else ((1120, 480), 168.0)
    view = View(azimuth if framing.azimuth is None else framing.azimuth, -11.0 if bodies <= 7 else -28.0)
    return Display(mode, *(framing.size or size), view)


def _figures(takes: Scene, frame: int) -> list[Figure]:
    return [take.figure(frame, colour) for colour, take in enumerate(takes)]


def show_window(scenes: Iterable[Scene], framing: Framing) -> None:
    """Play in real time, dropping frames if drawing is slow, until the scenes run out or the window is closed."""
    display = None
    for scene in scenes:
        takes, frames = side_by_side(scene), frame_range(scene, framing.start, framing.stop)
        display = display or _open("human", len(takes), framing)
        began = time.monotonic()
        while (index := round((time.monotonic() - began) * CONTROL_HZ)) < len(frames):
            display.draw_figures(_figures(takes, frames[index]))
            if not display.is_open:
                return
    if display:
        display.close()


def save(scenes: Sequence[Scene], path: str | os.PathLike[str], framing: Framing) -> None:
    """Write a video of the scenes in turn (.mp4, .gif), a film strip with a row a take (.png), or one take's file."""
    check_output(Path(path), SUFFIXES)
    suffix = Path(path).suffix.lower()
    if suffix in ANIMATIONS:
        takes = [take for scene in scenes for take in scene]
        if len(takes) != 1:
            raise ValueError(f"A {suffix} file holds one episode of one body, not {len(takes)}")
        frames = frame_range(takes, framing.start, framing.stop)
        replace(takes[0], qpos=takes[0].qpos[frames]).write(path)
        return
    if suffix == ".png":
        with atomic_path(path) as scratch:
            film_strip(scenes, framing).save(scratch)
        return
    placed = [side_by_side(scene) for scene in scenes]
    shots = [(takes, frame) for takes in placed for frame in frame_range(takes, framing.start, framing.stop)]
    if suffix == ".gif" and len(shots) > _LONGEST_GIF * CONTROL_HZ:
        raise ValueError(f"A GIF lasts at most {_LONGEST_GIF} s, not {len(shots) / CONTROL_HZ:.0f}: write an .mp4")
    bar = tqdm(shots, unit="frame", leave=False, disable=None)
    with closing(_pictures(bar, scenes[0], framing)) as pictures:
        write_video(pictures, path, CONTROL_HZ)


def _pictures(shots: Iterable[tuple[Scene, int]], first: Scene, framing: Framing) -> Generator[np.ndarray]:
    """Bodies under commands of their own run far apart, so each of those gets a panel."""
    if len(first) == 1 or not first[0].arrows:
        with closing(_open("rgb_array", len(first), framing)) as display:
            yield from (np.asarray(display.draw_figures(_figures(*shot))) for shot in shots)
        return
    down = ceil(sqrt(len(first) / 3))
    across, (width, height) = ceil(len(first) / down), framing.size or (1120, 360 * min(down, 2))
    with closing(_open("rgb_array", 1, replace(framing, size=(width // across, height // down)))) as display:
        for shot in shots:
            panels = [np.asarray(display.draw_figures([figure])) for figure in _figures(*shot)]
            panels += [np.full_like(panels[0], 255)] * (across * down - len(panels))
            yield np.vstack([np.hstack(panels[row * across :][:across]) for row in range(down)])


def film_strip(scenes: Sequence[Scene], framing: Framing) -> Image.Image:
    """Evenly spaced frames from left to right, seen from the side, with a captioned row for each take."""
    if not 1 <= framing.columns <= _MOST_COLUMNS:
        raise ValueError(f"A film strip has 1 to {_MOST_COLUMNS} columns, not {framing.columns}")
    first, azimuth = scenes[0][0], 100.0 if framing.azimuth is None else framing.azimuth
    width, height = framing.size or (260 if first.scenery or first.arrows else 180, 240)
    view = View(azimuth, -16.0 if first.arrows or first.terrain_size.any() else -8.0)
    rows = [(colour, take, scene) for scene in scenes for colour, take in enumerate(scene)]
    with closing(Display("rgb_array", width, height, view)) as display:
        strip = Image.new("RGB", ((width + 2) * framing.columns - 2, (height + 2) * len(rows) - 2), "white")
        pen = ImageDraw.Draw(strip)
        for row, (colour, take, scene) in enumerate(rows):
            frames, turned, top = frame_range(scene, framing.start, framing.stop), take.along_x(), (height + 2) * row
            for column, frame in enumerate(np.linspace(frames[0], frames[-1], framing.columns).round().astype(int)):
                figure = turned.figure(frame, colour)
                if figure.arrows is not None:  # from the side of the way it is sent
                    view.azimuth = azimuth + np.degrees(np.arctan2(figure.arrows[0, 1], figure.arrows[0, 0]))
                picture, left = display.draw_figures([figure]), (width + 2) * column
                strip.paste(Image.fromarray(np.asarray(picture)), (left, top))
                seconds = min(frame, len(take.qpos) - 1) / CONTROL_HZ
                pen.text((left + 4, top + height - 16), f"{seconds:.2f} s", "black", font_size=12)
            pen.text((4, top + 2), f"{take.shape}  {take.outcome}", "black", font_size=12)
    return strip
