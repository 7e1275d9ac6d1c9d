"""Pictures to MP4 or GIF."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from avatar.support.files import atomic_path

ENCODINGS = {
    # H.264 needs even sides.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p"
    " -movflags +faststart",
    # GIF counts time in hundredths of a second, so 25 frames a second is exact and 30 is not.
    ".gif": "-vf fps=25,split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none",
}


def write_video(pictures: Iterable[np.ndarray], path: str | os.PathLike[str], fps: float) -> None:
    """Write (height, width, 3) byte arrays as they come."""
    encoding = ENCODINGS.get(Path(path).suffix.lower())
    if encoding is None:
        raise ValueError(f"A video is {' or '.join(ENCODINGS)}, not {Path(path).name}")
    remaining = iter(pictures)
    first = next(remaining, None)
    if first is None:
        raise ValueError("A video needs at least one picture")
    source = f"-loglevel error -f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {fps} -i -"
    with atomic_path(path) as scratch:
        command = [get_ffmpeg_exe(), *source.split(), *encoding.split(), f"file:{scratch}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
            assert ffmpeg.stdin is not None
            with suppress(BrokenPipeError):  # ffmpeg gave up, and says why below
                for picture in chain([first], remaining):
                    ffmpeg.stdin.write(picture.tobytes())
            complaint = ffmpeg.communicate()[1].decode(errors="replace").strip()
        if ffmpeg.returncode:
            raise OSError(f"Cannot write {path}: {complaint.splitlines()[0] if complaint else 'ffmpeg failed'}")
