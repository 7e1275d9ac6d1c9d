"""Time the motion importer and the retargeter, and measure the retargeted clips in MuJoCo.

Run `avatar motions download` first, or pass the folder that holds skills/ and poses/. Times are processor seconds.
"""

import re
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any, Literal

import mujoco
import numpy as np
import tyro

from avatar import Motion, read_motion
from avatar.motion import library
from avatar.motion.formats import SUFFIXES
from shapegym.body.anatomy import CONTROL_HZ, SIDES
from shapegym.body.model import build_body
from shapegym.body.retarget import Retargeter, retarget
from shapegym.body.shape import SPLITS, BodyShape


@dataclass(frozen=True)
class Settings:
    folder: Path | None = None
    """Default: the downloaded clips."""
    parts: tuple[Literal["import", "retarget", "scaling"], ...] = ("import", "retarget", "scaling")
    minutes: tuple[float, ...] = (1, 10, 60)
    """The clip lengths for the scaling test."""


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def peak_megabytes(function: Callable[[], Any]) -> float:
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def benchmark_import(folder: Path) -> None:
    rows: dict[str, list[tuple[float, float]]] = {}
    for path in sorted(
        path for path in folder.glob("*/*") if path.parent.name != "library" and path.suffix in SUFFIXES
    ):
        try:
            motion, seconds = timed(partial(read_motion, path))
        except ValueError as error:
            print(f"refused {error}")
            continue
        for kind in (path.suffix, "all"):
            rows.setdefault(kind, []).append((motion.duration, seconds))
    print("format  clips  minutes  seconds  x real time")
    for kind, clips in sorted(rows.items()):
        duration, seconds = np.sum(clips, axis=0)
        print(f"{kind:6}{len(clips):7}{duration / 60:9.1f}{seconds:9.2f}{duration / seconds:13.0f}")


def measure(qpos: np.ndarray, planted: np.ndarray, shape: BodyShape) -> dict[str, np.ndarray]:
    """A value for each frame, or each planted foot, from MuJoCo's own kinematics and collisions."""
    model = build_body(shape).model
    data, feet = mujoco.MjData(model), [model.geom(f"{side}_foot").id for side in SIDES]
    box = np.array(list(product((-1, 1), repeat=3))) * model.geom_size[feet[0]]
    frames = []
    for data.qpos in qpos:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths, floor = -data.contact.dist, data.contact.geom[:, 0] == 0
        corners = data.geom_xpos[feet, None] + box @ data.geom_xmat[feet].reshape(2, 3, 3).mT
        frames.append((data.xpos[1:].copy(), corners, depths[floor].max(initial=0), depths[~floor].max(initial=0)))
    links, corners, sunk, overlap = map(np.array, zip(*frames, strict=True))
    heights, speeds = corners[..., 2], np.linalg.norm(np.diff(corners[..., :2], axis=0), axis=-1) * CONTROL_HZ
    touching = heights[1:] < heights[1:].min(axis=2, keepdims=True) + 0.003
    walking = np.linalg.norm(np.diff(qpos[:, :2], axis=0), axis=1)[2:] * CONTROL_HZ > 0.3
    return {
        "jerk": np.linalg.norm(np.diff(links, 3, axis=0), axis=-1).mean(axis=1)[walking] * CONTROL_HZ**3,
        "slide": np.where(touching, speeds, np.inf).min(axis=2)[planted[1:] & planted[:-1]],
        "gap": heights.min(axis=2)[planted],
        "sunk": sunk,
        "overlap": overlap,
        "step": np.degrees(np.abs(np.diff(qpos[:, 7:], axis=0))).max(axis=1),
    }


def benchmark_retarget(folder: Path) -> None:
    motions = {clip: read_motion(path) for clip, path in library.clip_paths("skills", folder).items()}
    duration = sum(motion.duration for motion in motions.values())
    retargeters, shared = timed(lambda: {clip: Retargeter(motion) for clip, motion in motions.items()})
    print(f"{len(motions)} clips, {duration / 60:.1f} minutes; {shared:.2f} s of work is shared between bodies")
    print("body | x real time | walking jerk | slide cm/s | gap mm | sunk mm | overlap >1 cm, % | worst cm | step deg")
    for shape in (BodyShape(), *SPLITS["corners"]):
        clips, seconds = {}, shared
        for clip, retargeter in retargeters.items():
            qpos, spent = timed(partial(retargeter, shape))
            clips[clip], seconds = measure(qpos, retargeter.planted, shape), seconds + spent
        pooled = {name: np.concatenate([values[name] for values in clips.values()]) for name in clips[clip]}
        jerk = np.mean([values["jerk"].mean() for clip, values in clips.items() if clip.category == "walk"])
        print(
            f"{shape} | {duration / seconds:.0f} | {jerk:.0f} | {100 * pooled['slide'].mean():.2f}"
            f" | {1000 * pooled['gap'].mean():.2f} | {1000 * pooled['sunk'].max():.3f}"
            f" | {100 * (pooled['overlap'] > 0.01).mean():.2f} | {100 * pooled['overlap'].max():.1f}"
            f" | {pooled['step'].max():.0f}"
        )


def benchmark_scaling(folder: Path, lengths: tuple[float, ...]) -> None:
    """A 120 fps CMU walk, played forwards and backwards for as long as needed."""
    header, _, *rows = re.split(r"(?<=\n)(?=[-\d])", (folder / "skills/35_01.bvh").read_text())
    print("minutes  file MB  read s  read MB  retarget s  retarget MB")
    for minutes in lengths:
        frames = round(minutes * 60 * 120)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "long.bvh")
            with path.open("w") as file:
                file.write(re.sub(r"Frames:\s*\d+", f"Frames: {frames}", header))
                file.writelines(islice(cycle(rows + rows[::-1]), frames))
            motion: Motion
            motion, reading = timed(partial(read_motion, path))
            size, read_peak = path.stat().st_size / 1e6, peak_megabytes(partial(read_motion, path))
        job = partial(retarget, motion, BodyShape(1.5))
        print(f"{minutes:7g}{size:9.0f}{reading:8.2f}{read_peak:9.0f}{timed(job)[1]:12.2f}{peak_megabytes(job):13.0f}")


def main(settings: Settings) -> None:
    folder = settings.folder or library.clip_folder()
    library.clip_paths("poses", folder)
    if "import" in settings.parts:
        benchmark_import(folder)
    if "retarget" in settings.parts:
        benchmark_retarget(folder)
    if "scaling" in settings.parts:
        benchmark_scaling(folder, settings.minutes)


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
