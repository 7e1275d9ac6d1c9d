"""Measure the avatar's speed, memory, priors and invariants. `avatar evaluate` measures its accuracy.

Needs the `train` extra, and a test set: pass a training run as --data, or install the `anny` extra and run
`avatar motions download`. Times are the median wall-clock time of repeated calls.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import igl
import numpy as np
import onnxruntime
import trimesh
import tyro
from igl.predicates import find_self_intersections
from scipy.spatial import ConvexHull

import avatar
from avatar.runtime.meshing import mesh_body
from avatar.skeleton import JOINT_INDEX, MIRROR, PARENTS, axis_angle_to_matrix, unit
from avatar.training.bodies.meshes import Bodies
from avatar.training.dataset import Source, load_test_set, withheld_set

Part = Literal["speed", "calls", "memory", "priors", "invariants", "parity", "template", "girths"]


@dataclass(frozen=True)
class Settings:
    parts: tuple[Part, ...] = get_args(Part)
    model: Path | None = None
    """An exported avatar, instead of the shipped one."""
    data: Path | None = None
    """A training run, for its test set."""


def milliseconds(function: Callable[[], Any], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def speed(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    """Both sides start from a newly posed body: the graph conditions its parts, and libigl builds its tree."""
    rng, pose = np.random.default_rng(0), poses[len(poses) // 2]
    mesh, shape = bodies.posed(0, pose), model.shape_from_surface(bodies.vertices[0], bodies.joints[0])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = model.threads
    session = onnxruntime.InferenceSession(model.path, options)
    # Its fastest sign test that survives self-intersection; the default, an exact winding number, is slower.
    libigl = partial(
        igl.signed_distance, V=mesh.vertices, F=mesh.faces, sign_type=igl.SIGNED_DISTANCE_TYPE_FAST_WINDING_NUMBER
    )
    normals = partial(libigl, sign_type=igl.SIGNED_DISTANCE_TYPE_PSEUDONORMAL)
    print(f"{model.threads} threads, ms: points, where, Avatar.sdf, bare session, libigl winding, libigl pseudonormal")
    for count in (1000, 100_000):
        near = trimesh.sample.sample_surface(mesh, count, seed=0)[0] + rng.normal(0, 0.01, (count, 3))
        for name, points in (("near", near), ("box", rng.uniform(*mesh.bounds, (count, 3)))):
            inputs = {
                "points": points.astype(np.float32),
                "shape": shape,
                "pose": pose,
                "translation": np.zeros(3, np.float32),
            }
            times = [
                milliseconds(call, 9) for call in (partial(model.sdf, **inputs), partial(session.run, None, inputs))
            ]
            times += [milliseconds(partial(call, points), 3) for call in (libigl, normals)]
            print(
                f"{count:>8} {name:<5}",
                *(f"{value:8.1f}" for value in times),
                *(f"{value / times[0]:5.1f}x" for value in times[2:]),
            )


def calls(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    shape, pose = model.sample_shape(0), poses[len(poses) // 2]
    skin = model.skin(shape)
    functions = {
        "load": partial(avatar.load, model.path),
        "joints": partial(model.joints, shape, pose),
        "gradient at 1,000 points": partial(model.gradient, skin.vertices[:1000], shape),
        "mesh at 5 mm": partial(model.mesh, shape, pose),
        "skin": partial(model.skin, shape),
        "template": partial(model.template, shape),
        "Template.posed_vertices": partial(model.template(shape).posed_vertices, pose),
        "measure": partial(model.measure, shape),
        "shape_from_measurements": partial(model.shape_from_measurements, height=1.8, weight=85),
        "  with three girths": partial(model.shape_from_measurements, height=1.8, chest=1.05, waist=0.85, hips=1.0),
        "shape_from_surface": partial(model.shape_from_surface, bodies.vertices[0], bodies.joints[0]),
    }
    for name, function in functions.items():
        print(f"{name:<28}{milliseconds(function, 3):8.1f} ms")


def memory(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    """The peak of a whole new process, the points included."""
    path = str(model.path)
    zeros = "dict(points=points, shape=np.zeros(96, 'f'), pose=np.zeros((24, 3), 'f'), translation=np.zeros(3, 'f'))"
    for name, call in {
        "Avatar.sdf": f"import avatar; avatar.load({path!r}).sdf(points)",
        "bare session": f"import onnxruntime; onnxruntime.InferenceSession({path!r}).run(None, {zeros})",
    }.items():
        script = f"""import re, time, numpy as np
points = np.random.default_rng(0).random((10_000_000, 3), np.float32); points -= 0.5; points *= [1.8, 1.8, 0.4]
start = time.perf_counter(); {call}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
print(f"{name}: ten million points in {{time.perf_counter() - start:.1f}} s and {{peak:.0f}} MB")"""
        subprocess.run([sys.executable, "-c", script], check=True)


def bone_lengths(joints: np.ndarray) -> np.ndarray:
    return np.linalg.norm(joints - joints[..., PARENTS, :], axis=-1)[..., 1:]


def priors(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    errors = 1000 * np.linalg.norm(
        model.decode_skeletons(model.encode_skeletons(bodies.joints)) - bodies.joints, axis=2
    )
    print(f"VJointer on {len(errors)} unseen skeletons: {errors.mean():.2f} mm a joint, worst {errors.max():.2f}")
    samples = model.decode_skeletons(np.random.default_rng(0).standard_normal((10_000, 32)))
    print(f"10,000 samples: asymmetry at most {1000 * np.abs(samples - samples[:, MIRROR] * [-1, 1, 1]).max():.3f} mm")
    real, drawn = bone_lengths(bodies.joints), bone_lengths(samples)
    shift, spread = drawn.mean(axis=0) / real.mean(axis=0) - 1, drawn.std(axis=0) / real.std(axis=0)
    print(
        f"bone lengths against the unseen bodies': means within {np.abs(shift).max():.1%}, "
        f"spreads x{spread.min():.2f} to x{spread.max():.2f}"
    )
    turns = axis_angle_to_matrix(model.decode_poses(model.encode_poses(poses))).mT @ axis_angle_to_matrix(poses)
    angles = np.degrees(np.arccos(((np.trace(turns, axis1=2, axis2=3) - 1) / 2).clip(-1, 1)))[:, 1:22]
    print(f"pose prior on {len(poses)} poses of unseen clips: {angles.mean():.1f} degrees a joint")


def invariants(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    rng, rows = np.random.default_rng(0), []
    for seed, pose in enumerate(rng.choice(poses, 50)):
        shape = model.sample_shape(seed)
        joints, posed, skin = model.joints(shape, pose), model.mesh(shape, pose), model.skin(shape)
        rays = joints[:, None] + unit(rng.normal(size=(24, 1, 3))) * np.arange(0, 0.3, 1e-4)[:, None]
        whole = mesh_body(partial(model.sdf, shape=shape, pose=pose), joints, 0.005, tidy=False)
        labels = trimesh.graph.connected_component_labels(whole.edges)
        loose = np.sort(np.bincount(labels[whole.faces[:, 0]], np.linalg.det(whole.triangles) / 6))[:-1]
        row = {
            "volume change, %": 100 * abs(posed.volume / model.mesh(shape, spacing=0.006).volume - 1),
            "bone length change, mm": 1000 * np.abs(bone_lengths(joints) - bone_lengths(model.joints(shape))).max(),
            "joint moved by a swap, mm": 1000
            * np.abs(model.joints(model.swap_shapes(shape, -shape), pose) - joints).max(),
            "meshes not watertight": float(not posed.is_watertight),
            "pieces": posed.body_count,
            "specks left out, ml": 1e6 * loose.clip(0).sum(),
            "air pockets left out, ml": -1e6 * loose.clip(max=0).sum(),
            "largest change in 0.1 mm, mm": 1000
            * np.abs(np.diff(model.sdf(rays.reshape(-1, 3), shape, pose).reshape(24, -1))).max(),
            "skin from the field, mm": 1000 * np.abs(model.sdf(skin.posed_vertices(pose), shape, pose)).mean(),
        }
        rows.append(list(row.values()))
    print(f"{len(rows)} sampled bodies in unseen poses: mean, largest")
    for name, values in zip(row, np.transpose(rows), strict=True):
        print(f"{name:<32}{values.mean():10.4f}{values.max():10.4f}")


def parity(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    import torch

    module, rng, worst = avatar.load_torch(model.path.parent), np.random.default_rng(0), 0.0
    for seed, pose in enumerate(rng.choice(poses, 20)):
        shape = model.sample_shape(seed)
        offsets = rng.normal(size=(20_000, 3)) * rng.choice([0.03, 0.1, 0.5], (20_000, 1))
        points = (rng.choice(model.joints(shape, pose), 20_000) + offsets).astype(np.float32)
        expected = module(*map(torch.tensor, (points, shape, pose))).numpy()
        worst = max(worst, np.abs(model.sdf(points, shape, pose) - expected).max())
    print(f"ONNX against torch at 400,000 points on 20 bodies: at most {worst:.1e} m")


def template(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    """Distances are taken at 2,000 vertices and at 2,000 points spread evenly over the triangles."""
    rng, average, rows = np.random.default_rng(0), model.template(), []
    faces, usual = average.welded[average.faces], average.posed().face_normals
    for seed, pose in enumerate(rng.choice(poses, 50)):
        shape, start = model.sample_shape(seed), time.process_time()
        skin = model.template(shape)
        seconds, some = time.process_time() - start, rng.choice(len(skin.vertices), 2000, replace=False)
        mesh = trimesh.Trimesh(skin.vertices, faces, process=False)
        spread = np.abs(model.sdf(trimesh.sample.sample_surface(mesh, 2000, seed=seed)[0], shape))
        row = {
            "made in, ms of processor time": 1000 * seconds,
            "vertices from the field, mm": 1000 * np.abs(model.sdf(skin.vertices[some], shape)).mean(),
            "surface from the field, mm": 1000 * spread.mean(),
            "its farthest point, mm": 1000 * spread.max(),
            "vertices when posed, mm": 1000 * np.abs(model.sdf(skin.posed_vertices(pose)[some], shape, pose)).mean(),
            "pairs of crossing triangles": len(find_self_intersections(mesh.vertices, faces)[1]),
            "flipped from the average's": (np.vecdot(mesh.face_normals, usual) <= 0).sum(),
            "edges folded over 150 degrees": (mesh.face_adjacency_angles > np.radians(150)).sum(),
        }
        rows.append(list(row.values()))
    print(f"{len(rows)} sampled templates of {len(skin.vertices):,} vertices: mean, largest")
    for name, values in zip(row, np.transpose(rows), strict=True):
        print(f"{name:<32}{values.mean():10.2f}{values.max():10.2f}")
    with TemporaryDirectory() as folder:
        avatar.write_animation(skin, skin.retarget(avatar.read_motion("walk")), path := Path(folder, "walk.glb"))
        print(f"its GLB with the sample walk: {path.stat().st_size:,} bytes")


def tape(mesh: trimesh.Trimesh, through: np.ndarray, normal: Any) -> float:
    """Around the loop of trimesh's section whose middle is nearest to the point `through`."""
    loop = min(mesh.section(normal, through).discrete, key=lambda each: np.linalg.norm(each.mean(axis=0) - through))
    return ConvexHull(trimesh.transform_points(loop, trimesh.geometry.plane_transform(through, normal))[:, :2]).area


def true_measures(bodies: Bodies, index: int) -> dict[str, float]:
    """Of a true mesh, with no code or landmark of the product's: levels come from its joints and its outline."""
    arms_down = np.zeros((24, 3))
    arms_down[[16, 17], 2] = -0.8, 0.8
    mesh, lowered = bodies.posed(index, 0 * arms_down), bodies.posed(index, arms_down)
    at = dict(zip(JOINT_INDEX, bodies.joints[index], strict=True))
    (_, y, z), (across, up, ahead) = mesh.vertices.T, bodies.vertices.mean(axis=0).T
    nipple = np.where((np.abs(up - 0.33) < 0.05) & (np.abs(across) > 0.04), ahead, -1).argmax()
    crotch = y[np.abs(across) < 1e-5].min()
    seat = y[np.where((y > crotch) & (y < at["spine1"][1]), z, 1).argmin()]
    neck = at["head"] - at["neck"]
    tilts = axis_angle_to_matrix(np.outer([0, 0.15, 0.3, 0.45], (1, 0, 0))) @ unit(neck)
    return {
        "chest": tape(lowered, lowered.vertices[nipple] * (0, 1, 0), (0, 1, 0)),
        "waist": tape(mesh, (at["spine1"] + at["spine2"]) / 2, (0, 1, 0)),
        "hips": tape(mesh, np.array([0, seat, 0]), (0, 1, 0)),
        "thigh": tape(mesh, np.array([at["left_hip"][0], crotch - 0.02, 0]), (0, 1, 0)),
        "upper_arm": tape(mesh, (at["left_shoulder"] + at["left_elbow"]) / 2, (1, 0, 0)),
        "neck": min(tape(mesh, at["neck"] + share * neck, tilt) for share in np.arange(1, 8) / 10 for tilt in tilts),
        "inseam": crotch - y.min(),
    }


def girths(model: avatar.Avatar, bodies: Bodies, poses: np.ndarray) -> None:
    errors = []
    for index in range(70, 100):
        points = trimesh.sample.sample_surface(bodies.posed(index, np.zeros((24, 3))), 3000, seed=0)[0]
        measured, truth = (
            model.measure(model.shape_from_surface(points, bodies.joints[index])),
            true_measures(bodies, index),
        )
        errors.append([1000 * abs(getattr(measured, name) - value) for name, value in truth.items()])
    print(f"{len(errors)} unseen bodies against their true meshes, mm: mean, largest, bodies over 10")
    for name, values in zip(truth, np.transpose(errors), strict=True):
        print(f"{name:<32}{values.mean():10.1f}{values.max():10.1f}{(values > 10).sum():10}")


if __name__ == "__main__":
    settings = tyro.cli(Settings, description=__doc__)
    test_set = load_test_set(settings.data) if settings.data else withheld_set(Source())
    for part in settings.parts:
        globals()[part](avatar.load(settings.model), *test_set)
