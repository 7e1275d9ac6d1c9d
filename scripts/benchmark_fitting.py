"""Measure fitting and tracking on Anny's own meshes, in bodies and clips that training never saw.

Needs the `anny` extra and `avatar motions download`. Times are wall-clock, with processor time in brackets.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import trimesh
import tyro
from scipy.spatial.transform import Rotation
from simulated_kinect import INTRINSICS, scene

import avatar
from avatar.fitting.solver.limits import ANATOMICAL
from avatar.motion.library import clip_paths
from avatar.skeleton import JOINT_NAMES, forward_kinematics, rotation_between, unit
from avatar.training.bodies.anny import anny_bodies
from avatar.training.bodies.meshes import Bodies
from avatar.training.dataset import TEST_BODIES
from avatar.training.poses import split_clips

Part = Literal["curve", "conditions", "kinect", "meshes", "impostors", "tracking", "memory"]
ATHLETIC = ("acrobatics", "combat", "dance", "floor", "mime")
GOOD, GOOD_KINECT = 20.0, 40.0  # millimetres of mean joint error


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    return function(*args), time.perf_counter() - wall, time.process_time() - processor


def sample(mesh: trimesh.Trimesh, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.array(trimesh.sample.sample_surface(mesh, count, seed=int(rng.integers(2**31)))[0])


def depth_scan(mesh: trimesh.Trimesh, camera: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of the pixels of a pinhole camera that looks at `mesh`."""
    points, faces = trimesh.sample.sample_surface(mesh, 60_000, seed=int(rng.integers(2**31)))
    local = (points - camera) @ rotation_between([0, 0, 1], mesh.bounds.mean(axis=0) - camera)
    order = np.argsort(local[:, 2])
    pixels = np.floor(190 * local[order, :2] / local[order, 2:]) @ [10_000, 1]
    seen = order[np.unique(pixels, return_index=True)[1]]
    seen = seen[np.vecdot(mesh.face_normals[faces[seen]], camera - points[seen]) > 0]
    return rng.permutation(points[seen])[:count]


def things(rng: np.random.Generator) -> Iterator[tuple[str, trimesh.Trimesh]]:
    """Objects of about a person's size."""
    make, join = trimesh.creation, trimesh.util.concatenate

    def rod(start: Any, end: Any, radius: float) -> trimesh.Trimesh:
        return make.cylinder(radius, segment=[start, end])

    def legs(width: float, depth: float, height: float) -> list[trimesh.Trimesh]:
        return [
            rod([x, 0, z], [x, height, z], rng.uniform(0.03, 0.05)) for x in (-width, width) for z in (-depth, depth)
        ]

    yield "box", make.box(rng.uniform([0.25, 0.8, 0.15], [0.7, 1.9, 0.5]))
    yield "capsule", make.capsule(rng.uniform(0.9, 1.5), rng.uniform(0.1, 0.2))
    yield "cone", make.cone(rng.uniform(0.2, 0.35), rng.uniform(1.2, 1.7))
    yield "ring", make.torus(rng.uniform(0.3, 0.5), rng.uniform(0.06, 0.12))
    seat, back = make.box(bounds=[[-0.25, 0.4, -0.25], [0.25, 0.5, 0.25]]), [[-0.25, 0.5, -0.25], [0.25, 1.1, -0.18]]
    yield "chair", join([seat, make.box(bounds=back), *legs(0.2, 0.2, 0.4)])
    head = make.icosphere(2, 0.11).apply_translation([0, 0.85, 0.55])
    yield "dog", join([rod([0, 0.65, -0.45], [0, 0.65, 0.45], rng.uniform(0.12, 0.17)), head, *legs(0.1, 0.38, 0.6)])
    forks = np.outer(rng.uniform(0.5, 1.4, 4), [0, 1, 0])
    branches = [rod(fork, fork + 0.55 * unit(rng.normal([0, 0.5, 0])), 0.05) for fork in forks]
    yield "tree", join([rod([0, 0, 0], [0, 1.5, 0], 0.09), *branches])


@dataclass(frozen=True)
class Benchmark:
    parts: tuple[Part, ...] = ("curve", "conditions", "kinect", "meshes", "impostors", "tracking", "memory")
    cases: int = 100
    """For each point of the curve. The other conditions get half as many."""
    only: str = ""
    """Of the rows of the parts `curve` and `conditions`, run those whose names hold this."""
    frames: int = 300
    """For the part `kinect`."""
    scans: tuple[Path, ...] = ()
    """Meshes of people, for the part `meshes`."""
    dances: tuple[Path, ...] = ()
    """Motion files to track, instead of the withheld dances."""
    seconds: float = 30.0
    """Of each tracked sequence. A shorter clip is played forwards and backwards."""

    @cached_property
    def model(self) -> avatar.Avatar:
        return avatar.load()

    @cached_property
    def bodies(self) -> Bodies:
        return anny_bodies(TEST_BODIES, seed=1)

    @cached_property
    def withheld(self) -> dict[Path, str]:
        """Each clip's category."""
        categories = {path: clip.category for clip, path in (clip_paths("poses") | clip_paths("skills")).items()}
        return {path: categories[path] for path in sorted(split_clips(list(categories))[1])}

    def fit(self, scan: Any) -> avatar.Fit:
        return avatar.fit(scan, model=self.model)

    def score(self, name: str, cases: int, scanner: Callable[..., np.ndarray], athletic: bool = False) -> None:
        """Each case has its own body, pose, heading, place, unit and up axis, none of which the fit is told."""
        if self.only not in name:
            return
        paths = [path for path, category in self.withheld.items() if (category in ATHLETIC) == athletic]
        clips, rows, failures = [avatar.read_motion(path) for path in paths], [], []
        self.fit(self.model.mesh(spacing=0.02))  # the avatar is measured once, on first use
        for case in range(cases):
            rng, body, clip = np.random.default_rng([1, case]), case % TEST_BODIES, case % len(clips)
            pose = clips[clip].poses[frame := rng.integers(len(clips[clip]))].copy()
            pose[0] = (Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)) * Rotation.from_rotvec(pose[0])).as_rotvec()
            points, place = scanner(self.bodies.posed(body, pose), rng), rng.uniform(-2, 2, 3)
            scale, turn = rng.choice([1, 100, 1000]), Rotation.from_euler("x", rng.choice([0, np.pi / 2]))
            fit, wall, processor = timed(self.fit, scale * turn.apply(points + place))
            errors = np.full(len(JOINT_NAMES), np.inf)
            if fit.success:
                found = turn.inv().apply(fit.to_scan(self.model.joints(fit.shape, fit.pose, fit.translation)) / scale)
                errors = 1000 * np.linalg.norm(
                    found - place - forward_kinematics(self.bodies.joints[body], pose)[0], axis=1
                )
            rows.append([errors.mean(), wall, processor])
            if errors.mean() > GOOD:
                worst = f"{errors.mean():.0f} mm, {JOINT_NAMES[errors.argmax()]} {errors.max():.0f}"
                failures.append(f"    body {body}, {paths[clip].name} frame {frame}: {fit.reason or worst}")
        means, walls, processors = np.transpose(rows)
        print(
            f"{name:<34}{cases} cases: {np.mean(means <= GOOD):4.0%} within {GOOD:g} mm, "
            f"median {np.median(means):.1f}, "
            f"90% under {np.quantile(means, 0.9, method='higher'):.1f}; {walls.mean():.2f} s "
            f"({processors.mean():.2f}), slowest {walls.max():.2f} ({processors.max():.2f})",
            *failures,
            sep="\n",
            flush=True,
        )

    def curve(self) -> None:
        for count in (250, 500, 1000):
            self.score(f"{count} points", self.cases, lambda mesh, rng, count=count: sample(mesh, count, rng))

    def conditions(self) -> None:
        def cluttered(mesh: trimesh.Trimesh, rng: np.random.Generator) -> np.ndarray:
            low, high = mesh.bounds
            floor = rng.uniform([-1, low[1], -1], [1, low[1], 1], (1000, 3))
            points = rng.normal(np.vstack([sample(mesh, 1000, rng), floor]), 0.005)
            return np.vstack([points, rng.uniform(low - 0.25, high + 0.25, (200, 3))])

        def viewed(widest: float) -> Callable[..., np.ndarray]:
            def scanner(mesh: trimesh.Trimesh, rng: np.random.Generator) -> np.ndarray:
                left = np.subtract(*(self.bodies.weights[:, 13:15].T @ mesh.vertices))  # across the collars
                bearing = np.arctan2(-left[2], left[0]) + rng.uniform(-widest, widest)
                camera = 2.8 * np.array([np.sin(bearing), 0.15, np.cos(bearing)])
                return rng.normal(depth_scan(mesh, camera, 2000, rng), 0.003)

            return scanner

        cases = self.cases // 2
        self.score("athletic poses", cases, lambda mesh, rng: sample(mesh, 500, rng), athletic=True)
        self.score("10 mm of noise", cases, lambda mesh, rng: rng.normal(sample(mesh, 1000, rng), 0.01))
        self.score("floor, outliers, 5 mm of noise", cases, cluttered)
        self.score("one view, within 45° of the front", cases, viewed(np.pi / 4))
        self.score("one view, from any side", cases, viewed(np.pi))

    def kinect(self) -> None:
        """One clothed person in a simulated frame of a room, picked by a box as a detector would give it."""
        clips = [avatar.read_motion(path).poses for path, kind in self.withheld.items() if kind not in ATHLETIC]
        rows, times = [], []
        for case in range(-1, self.frames):  # the first is not counted: it measures the avatar
            rng = np.random.default_rng([2, case + 1])
            poses = [rng.choice(clips[(case + 5 * person) % len(clips)]) for person in range(3)]
            frame = scene(self.bodies, case % TEST_BODIES, poses, rng)
            fit, *seconds = timed(
                partial(avatar.fit, model=self.model, intrinsics=INTRINSICS, box=frame.box), frame.depth
            )
            if case < 0:
                continue
            times.append(seconds)
            if not fit.success:
                print(f"    frame {case}: {fit.reason}", flush=True)
                continue
            joints = fit.to_scan(self.model.joints(fit.shape, fit.pose, fit.translation))
            errors, angles = np.linalg.norm(joints - 1000 * frame.joints, axis=1), fit.pose[1:].ravel()
            beyond = np.abs(angles - angles.clip(ANATOMICAL.lower, ANATOMICAL.upper)).max() > 1e-5
            sizes = (fit.height, frame.height), (fit.weight, frame.weight)
            rows.append([errors[fit.seen].mean(), errors[fit.seen].max(), errors.mean(), fit.seen.sum(), beyond])
            rows[-1] += [found.value - truth for found, truth in sizes]
            rows[-1] += [found.low <= truth <= found.high for found, truth in sizes]
            if rows[-1][0] > GOOD_KINECT:
                print(
                    f"    frame {case}: {rows[-1][0]:.0f} mm, {JOINT_NAMES[(errors * fit.seen).argmax()]}", flush=True
                )
        seen, worst, every, count, beyond, height, weight, height_held, weight_held = np.transpose(rows)
        wall, processor = np.median(times, axis=0)
        print(
            f"{len(rows)} of {self.frames} Kinect frames accepted; of those, {(seen <= GOOD_KINECT).sum()} within "
            f"{GOOD_KINECT:g} mm on the seen joints, and {beyond.sum():.0f} with a joint beyond its limits",
            f"median error {np.median(seen):.1f} mm on the {np.median(count):.0f} seen joints, {np.median(worst):.1f} "
            f"on the worst of them, and {np.median(every):.1f} on all",
            f"height: median error {100 * np.median(np.abs(height)):.1f} cm, bias {100 * height.mean():+.1f}, "
            f"{height_held.mean():.1%} in the interval",
            f"weight: median error {np.median(np.abs(weight)):.1f} kg, bias {weight.mean():+.1f}, "
            f"{weight_held.mean():.1%} in the interval",
            f"median {wall:.2f} s ({processor:.2f}), 90% under ({np.quantile(times, 0.9, axis=0)[1]:.2f})",
            sep="\n",
        )

    def meshes(self) -> None:
        import igl

        for path in self.scans:
            fit, wall, processor = timed(self.fit, path)
            scan, body = trimesh.load_mesh(path), self.model.mesh(fit.shape, fit.pose, fit.translation)
            scan.vertices, rng = fit.from_scan(scan.vertices), np.random.default_rng(1)
            there, back = (
                1000 * np.sqrt(igl.point_mesh_squared_distance(sample(a, 20_000, rng), b.vertices, b.faces)[0]).mean()
                for a, b in ((scan, body), (body, scan))
            )
            print(
                f"{path.name:<24}scan to body {there:.1f} mm, body to scan {back:.1f}; {wall:.1f} s ({processor:.1f})"
            )

    def impostors(self) -> None:
        rng, accepted, count = np.random.default_rng(1), [], 0
        for points, view in ((300, False), (1000, False), (5000, False), (2000, True)):
            camera = np.array([1.5, 1.2, 2.2])
            clouds = {k: depth_scan(m, camera, points, rng) if view else sample(m, points, rng) for k, m in things(rng)}
            clouds["uniform noise"] = rng.uniform(0, [0.5, 1.7, 0.3], (points, 3))
            clouds["normal noise"] = rng.normal(0, [0.12, 0.4, 0.08], (points, 3))
            accepted += [f"{name}, {points} points" for name, cloud in clouds.items() if self.fit(cloud).success]
            count += len(clouds)
        print(f"{count - len(accepted)} of {count} clouds of other things were refused", *accepted, sep="\n    ")

    def tracking(self) -> None:
        dances = self.dances or [path for path, category in self.withheld.items() if category == "dance"]
        for body, path in enumerate(dances):
            motion, rng = avatar.read_motion(path).resample(30), np.random.default_rng(body)
            last = len(motion) - 1
            order = last - np.abs(np.arange(round(30 * self.seconds)) % (2 * last) - last)
            poses, places = motion.poses[order], motion.translations[order]
            clouds = [sample(self.bodies.posed(body, a), 1000, rng) + b for a, b in zip(poses, places, strict=True)]
            track, wall, processor = timed(lambda clouds: avatar.track(clouds, model=avatar.load()), clouds)
            found, truth = (
                track.fit().to_scan(track.motion.joints()),
                forward_kinematics(self.bodies.joints[body], poses, places)[0],
            )
            errors = 1000 * np.linalg.norm(found - truth, axis=2).mean(axis=1)
            jerks = [30**3 * np.linalg.norm(np.diff(joints, 3, axis=0), axis=2).mean() for joints in (found, truth)]
            print(
                f"{path.name:<24}{errors.mean():.1f} mm, worst frame {errors.max():.0f}, {track.lost.sum()} lost; jerk "
                f"{jerks[0]:.0f} m/s^3, captured {jerks[1]:.0f}; "
                f"{len(order) / wall:.1f} fps ({len(order) / processor:.1f})",
                flush=True,
            )

    def memory(self) -> None:
        """The whole command in a new process, on a small scan and on ten million points."""
        rng, mesh = np.random.default_rng(1), self.model.mesh(spacing=0.01)
        points = np.concatenate([sample(mesh, 500_000, rng).astype(np.float32) for _ in range(20)])
        # The kernel's own high-water mark, since getrusage would report this process's if that were larger.
        program = (
            "from avatar.cli import main; main(); print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        )
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/500.npy", points[:500])
            np.save(f"{folder}/10M.npy", points)
            trimesh.PointCloud(points).export(f"{folder}/10M.ply")
            for name in ("500.npy", "10M.npy", "10M.ply"):
                command = [sys.executable, "-c", program, "fit", name]
                output, wall, _ = timed(lambda command: subprocess.check_output(command, cwd=folder), command)
                print(f"avatar fit {name:<10}{wall:.1f} s, peak {int(output.split()[-1]) / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    benchmark = tyro.cli(Benchmark, description=__doc__)
    for part in benchmark.parts:
        getattr(benchmark, part)()
