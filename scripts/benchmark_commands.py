"""Each command as a user meets it: a new process on a small and a large input, by its time and peak memory."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh
import tyro

import avatar

LINES = (
    "shapegym --help",
    "shapegym evaluate reach --shapes base --episodes 1",
    "shapegym evaluate reach --episodes 10",
    "shapegym export reach reach.onnx",
    "shapegym play reach -o strip.png",
    "shapegym play reach -o reach.mp4",
    "shapegym play reach --skin -o skin.mp4",
    "shapegym play reach --shapes all -o all.mp4",
    "shapegym play reach --skin -o reach.glb",
    "shapegym play minutes.bvh -o retargeted.npz",
    "shapegym play seconds.bvh --physics -o simulated.npz",
    "shapegym play longer.bvh --physics -o simulated.npz",
    "shapegym play longer.bvh --skills universal -o imitated.npz",
    "shapegym demo",
    "avatar motions convert seconds.bvh -o seconds.npz",
    "avatar motions convert minutes.bvh -o copy.bvh",
    "avatar motions sheet seconds.bvh minutes.bvh -o sheet.png",
    "avatar mesh -o body.ply",
    "avatar mesh --spacing 0.002 -o fine.obj",
    "avatar mesh --height 1.6 --weight 70 -o body.png",
    "avatar measure",
    "avatar animate seconds.bvh",
    "avatar animate minutes.bvh",
    "avatar fit sparse.ply",
    "avatar fit dense.ply",
    "avatar track frames -o tracked.bvh",
)


@dataclass(frozen=True)
class Settings:
    words: tyro.conf.Positional[tuple[str, ...]] = ()
    """Time only the commands that hold one of these."""
    folder: Path | None = None
    """Keep the inputs and outputs here."""


def write_inputs(folder):
    """Clips of 10, 100 and 600 s at 120 fps, scans of 500 and a million points, and 90 frames of 2,000."""
    model, walk = avatar.load(), avatar.read_motion("walk").resample(120)
    for name, seconds in (("seconds", 10), ("longer", 100), ("minutes", 600)):
        frames = np.resize(np.r_[: len(walk.poses), len(walk.poses) - 2 : 0 : -1], 120 * seconds)
        avatar.write_motion(avatar.Motion(walk.poses[frames], walk.translations[frames], 120), folder / f"{name}.bvh")
    shape = model.sample_shape(seed=11)
    body = model.mesh(shape, model.sample_pose(seed=11), spacing=0.01)
    for name, count in (("sparse", 500), ("dense", 1_000_000)):
        trimesh.PointCloud(trimesh.sample.sample_surface(body, count, seed=0)[0]).export(folder / f"{name}.ply")
    skin, generator = model.skin(shape), np.random.default_rng(0)
    motion = skin.retarget(walk.resample(30))
    (folder / "frames").mkdir()
    for frame in range(90):
        vertices = skin.posed_vertices(motion.poses[frame], motion.translations[frame])
        np.save(folder / f"frames/{frame}.npy", generator.choice(vertices, 2000))


def measure(line, folder):
    program, *args = line.split()
    headless = {name: value for name, value in os.environ.items() if not name.endswith("DISPLAY")}
    began = time.perf_counter()
    with subprocess.Popen(
        [Path(sys.executable).with_name(program), *args], cwd=folder, env=headless, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{line} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    processor, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"| `{line}` | {processor:.1f} | {wall:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    settings = tyro.cli(Settings, description=__doc__)
    with TemporaryDirectory() as scratch:
        folder = settings.folder or Path(scratch)
        if not (folder / "frames").exists():
            folder.mkdir(parents=True, exist_ok=True)
            # Elsewhere, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_inputs, folder).result()
        os.environ["SHAPEGYM_CACHE"] = str(Path(scratch) / "cache")
        print("| command | processor seconds | wall seconds | peak MiB |\n|---|---|---|---|")
        for line in LINES:
            if not settings.words or any(word in line for word in settings.words):
                measure(line, folder)
