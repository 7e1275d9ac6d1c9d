"""Measure fitting to keypoints and markers, on Anny's own bodies and on clips that training never saw.

Needs the `anny` extra and `avatar motions download`, except for the parts `speed`, `markers` and `video`. Errors are
means over the 24 joints, and times are processor time on one thread.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import trimesh
import tyro
from scipy.spatial.transform import Rotation

import avatar
from avatar.fitting.keypoints.conventions import CONVENTIONS
from avatar.fitting.keypoints.swaps import LIKELY, Sides
from avatar.fitting.result import describe_size
from avatar.motion.library import clip_paths
from avatar.skeleton import JOINT_INDEX, both, forward_kinematics, rotate, unit
from avatar.training.poses import split_clips

Part = Literal["frames", "sequences", "speed", "markers", "video"]
COCO = list(CONVENTIONS["coco"])
WITH_FEET = [*COCO, *list(CONVENTIONS["body_25"])[-6:]]
FEET = both("ankle") + both("foot")
LIMBS = {
    "thigh": ("hip", "knee"),
    "shin": ("knee", "ankle"),
    "arm": ("shoulder", "elbow"),
    "forearm": ("elbow", "wrist"),
}


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def ring(count: int, target: np.ndarray, rng: np.random.Generator, distance: float = 4.0) -> list[avatar.Camera]:
    """Full-HD cameras around `target`, a little above it, in a world with Y up. A pixel is 3.3 mm at 4 m."""
    cameras = []
    for bearing in rng.uniform(0, 2 * np.pi) + np.arange(count) * 2 * np.pi / count:
        back = unit([np.sin(bearing), rng.uniform(0, 0.3), np.cos(bearing)])
        right = unit(np.cross([0, 1, 0], back))
        turn = np.array([right, np.cross(right, back), -back])
        cameras.append(avatar.Camera((1200, 1200, 960, 540), turn, -turn @ (target + distance * back)))
    return cameras


def observe(points: np.ndarray, cameras: list[avatar.Camera], rng: np.random.Generator) -> np.ndarray:
    """(C, ..., K, D): with 3 px of noise on each coordinate or, without cameras, 10 mm."""
    return rng.normal([camera.project(points) for camera in cameras], 3) if cameras else rng.normal([points], 0.01)


def spoil(keypoints: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """COCO's `keypoints` (C, T, 17, D) with 10% missing, 2% wild, and swaps of 1 to 10 frames in about 10% of them."""
    keypoints, sides = keypoints.copy(), Sides.of(tuple(CONVENTIONS["coco"].values()))
    for view in keypoints:
        for start in rng.integers(len(view), size=len(view) // 55):
            run, moved = view[start : start + rng.integers(1, 11)], sides.groups @ rng.choice(LIKELY)
            run[:, moved] = run[:, sides.partners][:, moved]
    wild = rng.random(keypoints.shape[:3]) < 0.02
    keypoints[wild] += rng.normal(0, 0.3 if keypoints.shape[3] == 3 else 90, keypoints[wild].shape)
    keypoints[rng.random(keypoints.shape[:3]) < 0.1] = np.nan
    return keypoints


def aligned(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """`found` (..., N, 3) after Procrustes alignment: the rotation, scale and shift that best match `truth`."""
    own, wanted = (points - points.mean(axis=-2, keepdims=True) for points in (found, truth))
    left, _, right = np.linalg.svd(own.mT @ wanted)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    own = own @ left @ right
    scale = (own * wanted).sum(axis=(-2, -1), keepdims=True) / (own * own).sum(axis=(-2, -1), keepdims=True)
    return scale * own + truth.mean(axis=-2, keepdims=True)


def millimetres(found: np.ndarray, truth: np.ndarray) -> float:
    return float(1000 * np.linalg.norm(found - truth, axis=-1).mean())


def describe_sizes(sizes: list[Any]) -> str:
    (height, weight), held = np.median(sizes, axis=0)[:, 0], np.mean(sizes, axis=0)[:, 1]
    return f"median {100 * height:.1f} cm and {weight:.1f} kg off, intervals hold in {held[0]:.0%} and {held[1]:.0%}"


def world_joints(track: Any) -> np.ndarray:
    return track.fit().to_scan(track.motion.joints())


@dataclass(frozen=True)
class Benchmark:
    parts: tuple[Part, ...] = ("frames", "sequences", "speed")
    cases: int = 100
    """Single frames for each condition."""
    seed: int = 2
    """Draws the bodies, frames and noise. The avatar was trained on the bodies of seed 0."""
    clips: int = 6
    """Sequences for each condition, of at most 5 s."""
    c3d: Path | None = None
    """For the part `markers`: a CMU take's markers, such as 05_13.c3d, whose .amc is in the library."""
    detections: Path | None = None
    """For the part `video`: the folder that detect_keypoints.py wrote for several calibrated videos at 60 fps."""
    calibration: Path | None = None
    """Their cameras."""

    @cached_property
    def model(self) -> avatar.Avatar:
        return avatar.load()

    @cached_property
    def bodies(self) -> tuple[Any, np.ndarray]:
        """The withheld bodies, and Anny's regressor (23, V) from their vertices to COCO's keypoints and the feet's."""
        import anny
        from anny.keypoints import KeypointsRegressor

        from avatar.training.bodies.anny import _closed_topology, anny_bodies
        from avatar.training.dataset import TEST_BODIES

        source = anny.Anny(
            local_changes="default", phenotypes="all", extrapolate_phenotypes=True, skinning_method="lbs"
        )
        weights = KeypointsRegressor.coco(source, WITH_FEET).regression_weights.numpy() @ _closed_topology(source)[1].T
        return anny_bodies(TEST_BODIES, self.seed), weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def withheld(self) -> list[avatar.Motion]:
        paths = split_clips([*clip_paths("poses").values(), *clip_paths("skills").values()])[1]
        return [avatar.read_motion(path).resample(30) for path in sorted(paths)]

    def truth(self, body: int, poses: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joints (T, 24, 3), and the keypoints (T, 23, 3) as regressed from the skinned mesh."""
        bodies, regressor = self.bodies
        rest, vertices = bodies.joints[body % len(bodies.joints)], bodies.vertices[body % len(bodies.joints)]
        joints, turns = forward_kinematics(rest, poses, places)
        shares = regressor @ bodies.weights
        arms = bodies.weights.T @ (regressor[..., None] * vertices) - shares[..., None] * rest
        return joints, shares @ joints + rotate(turns[:, None], arms).sum(axis=2)

    def size_errors(self, body: int, result: Any) -> list[tuple[float, bool]]:
        """For height and for weight, the error of a fit or track, and whether its interval holds the truth."""
        bodies = self.bodies[0]
        mesh = trimesh.Trimesh(bodies.vertices[body % len(bodies.joints)], bodies.faces, process=False)
        pairs = (result.height, mesh.extents[1]), (result.weight, 1000 * mesh.volume)
        return [(abs(found.value - truth), found.low <= truth <= found.high) for found, truth in pairs]

    def fit(self, points: np.ndarray, convention: Any, cameras: list[avatar.Camera]) -> avatar.Fit:
        return avatar.fit_keypoints(
            points if cameras else points[0], convention, cameras=cameras or None, model=self.model
        )

    def track(self, points: np.ndarray, convention: str, cameras: list[avatar.Camera], **options: Any) -> Any:
        source = points if cameras else points[0]
        return avatar.track_keypoints(source, convention, cameras=cameras or None, model=self.model, **options)

    def frames(self) -> None:
        names = {"avatar": "avatar", "coco": "coco", "coco with feet": WITH_FEET}
        for convention, count in (*((name, 0) for name in names), ("coco", 4), ("coco", 1)):
            errors, seen, sizes, times = [], [], [], []
            for case in range(self.cases):
                rng, clip = np.random.default_rng([self.seed, 1, case]), self.withheld[case % len(self.withheld)]
                pose = clip.poses[rng.integers(len(clip))].copy()
                pose[0] = (Rotation.from_euler("y", rng.uniform(0, 7)) * Rotation.from_rotvec(pose[0])).as_rotvec()
                (joints,), (coco,) = self.truth(case, pose[None], rng.uniform(-2, 2, (1, 3)))
                cameras = ring(count, joints[0], rng)
                points = observe({"avatar": joints, "coco": coco[:17]}.get(convention, coco), cameras, rng)
                fit, seconds = timed(self.fit, points, names[convention], cameras)
                if fit.success:
                    found = fit.to_scan(self.model.joints(fit.shape, fit.pose, fit.translation))
                    found = aligned(found, joints) if count == 1 else found
                    errors.append(millimetres(found, joints))
                    seen.append(millimetres(found[fit.seen], joints[fit.seen]))
                    sizes.append(self.size_errors(case, fit))
                times.append(seconds)
            print(
                f"{convention}, {count} cameras: mean {np.mean(errors):.1f} mm, median {np.median(errors):.1f}, "
                "90% under "
                f"{np.quantile(errors, 0.9):.1f}, seen joints {np.mean(seen):.1f}, "
                f"{self.cases - len(errors)} of {self.cases} refused; "
                f"median {1000 * np.median(times):.0f} ms, 90% under {1000 * np.quantile(times, 0.9):.0f}; "
                + describe_sizes(sizes),
                flush=True,
            )

    def sequences(self) -> None:
        """Sliding is the mean speed of ankles and toes in the frames in which the true ones move under 5 cm/s."""
        clips = self.withheld[:: max(1, len(self.withheld) // self.clips)][: self.clips]
        for count, spoiled in ((0, False), (0, True), (4, True), (1, False), (1, True)):
            errors, slides, sizes, frames, total = [], [], [], 0, 0.0
            for case, clip in enumerate(clips):
                rng, clip = np.random.default_rng([self.seed, 2, case]), clip.trim(0, 5)
                rest = self.bodies[0].joints[case]
                legs = np.ptp(rest[[1, 7], 1]) / np.ptp(clip.rest_joints[[1, 7], 1])
                joints, coco = self.truth(case, clip.poses, legs * clip.translations)
                cameras = ring(count, joints[:, 0].mean(axis=0), rng, 4 + np.ptp(joints[:, 0], axis=0).max() / 2)
                points = observe(coco[:, :17], cameras, rng)
                track, seconds = timed(self.track, spoil(points, rng) if spoiled else points, "coco", cameras)
                found = world_joints(track)
                errors.append(millimetres(aligned(found, joints) if count == 1 else found, joints))
                true, own = (30 * np.linalg.norm(np.diff(each[:, FEET], axis=0), axis=2) for each in (joints, found))
                sizes.append(self.size_errors(case, track))
                slides.extend(own[true < 0.05])
                frames, total = frames + len(clip), total + seconds
            print(
                f"{count} cameras{', spoiled' * spoiled}: mean {np.mean(errors):.1f} mm, worst clip {max(errors):.1f}; "
                f"sliding {100 * np.mean(slides):.1f} cm/s; {frames / total:.0f} fps; {describe_sizes(sizes)}",
                flush=True,
            )

    def speed(self) -> None:
        """On the avatar's own joints in a sample dance."""
        clip, rng = avatar.read_motion("dance").resample(30), np.random.default_rng(0)
        last = len(clip) - 1
        order = last - np.abs(np.arange(600) % (2 * last) - last)
        joints = forward_kinematics(self.model.joints(), clip.poses[order], clip.translations[order])[0]
        print(f"the first fit in a process: {timed(self.fit, joints[None, 0], 'avatar', [])[1]:.1f} s")
        for count in (0, 4, 1):
            cameras = ring(count, joints[:, 0].mean(axis=0), rng, 6)
            points = observe(joints, cameras, rng)
            times = [timed(self.fit, points[:, frame], "avatar", cameras)[1] for frame in range(0, 600, 30)]
            rates = [n / timed(self.track, points[:, :n], "avatar", cameras)[1] for n in (100, 600)]
            print(
                f"{count} cameras: one set in {1000 * np.median(times):.0f} ms (slowest {1000 * max(times):.0f}); "
                f"100 frames at {rates[0]:.0f} fps, 600 at {rates[1]:.0f}",
                flush=True,
            )

    def markers(self) -> None:
        assert self.c3d, "give --c3d"
        avatar.fit_keypoints(self.model.joints(), model=self.model)  # the avatar is measured once, on first use
        track, seconds = timed(avatar.track_keypoints, self.c3d, model=self.model)
        (path,) = (path for path in clip_paths("library").values() if path.name == f"{self.c3d.stem}.amc")
        theirs = avatar.read_motion(path)
        own = track.motion.joints()[theirs.source_frames.astype(int)]
        own, wanted = own - own[:, :1].mean(axis=0), theirs.joints() - theirs.translations.mean(axis=0)
        # The two files' floors are the same, but not their headings.
        turn = Rotation.align_vectors(*((each * [1, 0, 1]).reshape(-1, 3) for each in (wanted, own)))[0].as_matrix()
        angles = {}
        for limb, ends in LIMBS.items():
            first, second = (unit(each[:, both(ends[1])] - each[:, both(ends[0])]) for each in (own @ turn.T, wanted))
            angles[limb] = np.degrees(np.arccos(np.vecdot(first, second).clip(-1, 1))).mean()
        print(
            f"{self.c3d.name}: markers {1000 * np.nanmean(track.residuals):.1f} mm, worst frame "
            f"{1000 * np.nanmax(track.residuals):.1f}; limbs {np.mean([*angles.values()]):.1f} degrees "
            f"({', '.join(f'{limb} {angle:.1f}' for limb, angle in angles.items())}); "
            f"{describe_size(track.height, track.weight)}; {len(track.motion) / seconds:.0f} fps"
        )

    def video(self) -> None:
        """Reprojection errors are of the keypoints whose confidence is over a half."""
        assert self.detections and self.calibration, "give --detections and --calibration"
        cameras = avatar.read_cameras(self.calibration)
        points = np.array([np.load(path) for path in sorted(self.detections.glob("*.npy"))])
        together = self.track(points, "mediapipe", cameras, fps=60)
        partners = Sides.of(tuple(CONVENTIONS["mediapipe"].values())).partners
        mended = np.where(together.swapped[..., None], points[:, :, partners], points)
        errors = np.where(mended[..., 2] > 0.5, np.linalg.norm(together.keypoints - mended[..., :2], axis=3), np.nan)
        print(
            f"all cameras: median {np.nanmedian(errors):.1f} px, mean {np.nanmean(errors):.1f}, which is "
            f"{1000 * np.nanmean(together.residuals):.0f} mm; {self.model.measure(together.shape).height:.2f} m tall"
        )
        truth, trunk = world_joints(together), [JOINT_INDEX["pelvis"]]
        for view, camera in enumerate(cameras):
            lens = avatar.Camera(camera.matrix, distortion=camera.distortion)
            alone = self.track(points[[view]], "mediapipe", [lens], fps=60)
            found, up = (
                world_joints(alone) @ camera.extrinsics[:, :3],
                camera.extrinsics[:, :3] @ together.transform[:3, 1],
            )
            print(
                f"camera {view + 1}: median {np.nanmedian(errors[view]):.1f} px, swapped in "
                f"{together.swapped[view].any(axis=1).mean():.0%} of frames. Alone: "
                f"{millimetres(aligned(found, truth), truth):.0f} mm after Procrustes alignment, "
                f"{millimetres(found - found[:, trunk], truth - truth[:, trunk]):.0f} from the pelvis, "
                f"up {np.degrees(np.arccos(unit(up) @ unit(alone.transform[:3, 1]))):.1f} degrees off"
            )


if __name__ == "__main__":
    benchmark = tyro.cli(Benchmark, description=__doc__)
    for part in benchmark.parts:
        getattr(benchmark, part)()
