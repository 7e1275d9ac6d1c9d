"""Accuracy and time of `avatar.finetune`, with libigl's distances between whole meshes.

python scripts/benchmark_finetune.py FOLDER    # holds VH_M_Skin.glb, mhr_body.ply and quaternius_male.glb
"""

import tempfile
import time
from pathlib import Path

import igl
import numpy as np
import trimesh
import tyro
from PIL import Image

import avatar
from avatar.fitting.result import unclothed
from avatar.runtime.picture import picture
from shapegym.body import geometry
from shapegym.body.shape import BodyShape

MESHES = ("VH_M_Skin.glb", "mhr_body.ply", "quaternius_male.glb")


def distances(first, second):
    """Mean millimetres from 20,000 points on each mesh to the other."""
    return [
        1000
        * np.sqrt(
            igl.point_mesh_squared_distance(sample(a, 20_000)[0], np.array(b.vertices), np.array(b.faces))[0]
        ).mean()
        for a, b in ((first, second), (second, first))
    ]


def sample(mesh, count):
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=1)
    return points, mesh.face_normals[faces]


def score(model, fit, truth):
    """Both `distances` between a fit and the mesh `truth`, which is in the scan's frame."""
    if not fit.success:
        return [np.nan, np.nan]
    moved = trimesh.Trimesh(fit.from_scan(truth.vertices), truth.faces, process=False)
    return distances(moved, model.mesh(fit.shape, fit.pose, fit.translation))


def dressed(mesh):
    """A standing `mesh` in metres, in a padded jacket with a rucksack, and in baggy, creased trousers."""
    low, high = mesh.bounds
    x, y, z = ((mesh.vertices - [(low[0] + high[0]) / 2, low[1], 0]) / (high[1] - low[1])).T
    normals = trimesh.smoothing.filter_laplacian(mesh.copy(), 0.5, 30, volume_constraint=False).vertex_normals

    def between(values, start, end):
        return np.clip(np.minimum(values - start, end - values) / 0.015, 0, 1)

    jacket = between(y, 0.5, 0.84) * between(x, -0.25, 0.25) * (0.025 + 0.006 * np.sin(130 * y))
    trousers = between(y, 0.05, 0.51) * between(x, -0.16, 0.16) * (0.015 + 0.005 * np.sin(90 * (x + y + z)))
    rucksack = 0.08 * between(y, 0.62, 0.78) * between(x, -0.07, 0.07) * (normals[:, 2] < -0.3)
    offsets = normals * np.maximum(jacket, trousers)[:, None] - rucksack[:, None] * [0, 0, 1]
    return trimesh.Trimesh(mesh.vertices + offsets, mesh.faces, process=False)


def raw_scan(mesh, rng):
    """A cloud with 2 mm of noise, no soles, eight holes 10 cm across, a floor and stray points."""
    points, floor = sample(mesh, 60_000)[0], mesh.bounds[0, 1]
    kept = (np.linalg.norm(points[:, None] - points[:8], axis=2) > 0.05).all(axis=1) & (points[:, 1] > floor + 0.005)
    ground = rng.uniform([-0.7, floor, -0.7], [0.7, floor, 0.7], (30_000, 3))
    cloud = np.vstack([points[kept], ground, rng.uniform(*mesh.bounds, (600, 3))])
    return cloud + rng.normal(0, 0.002, cloud.shape)


def cases(folder, model):
    """Each case's name, scans, and the true mesh of the first."""
    rng = np.random.default_rng(0)
    for name in MESHES:
        yield name, [folder / name], trimesh.load(folder / name, force="mesh")
    body = trimesh.load(folder / MESHES[1]).apply_scale(0.01)
    yield "raw", [raw_scan(body, rng)], body
    yield "clothed", [raw_scan(dressed(body), rng)], dressed(body)
    character = avatar.read_character(folder / MESHES[2])
    meshes = [character.posed(model.sample_pose(seed, spread=0.7)) for seed in range(3)]
    yield "three poses", [raw_scan(mesh, rng) for mesh in meshes], meshes[0]


def weighed(folder, own):
    """Lines on what the product says of the person in the personal avatar `own`, and on the truth."""
    truth = trimesh.load(folder / MESHES[1]).apply_scale(0.01)
    model, shape = unclothed(own, np.zeros(96))
    bare = avatar.fit(truth)
    for label, size in (
        ("bare mesh's fit", avatar.load().measure(bare.shape)),
        ("personal avatar", model.measure(shape)),
        ("its outside", own.measure()),
    ):
        yield f"  {label}: {size.height:.3f} m, {size.weight:.1f} kg, chest {size.chest:.3f} m, waist {size.waist:.3f}"
    simulated = geometry.mass(BodyShape.from_avatar(own))
    yield f"  simulated {simulated:.1f} kg; truly {truth.extents[1]:.3f} m and {1000 * truth.volume:.1f} kg"


def main(folder: tyro.conf.Positional[Path], only: tuple[str, ...] = (), picture_file: Path | None = None):
    model, rows = avatar.load(), []
    character = avatar.read_character(folder / MESHES[2])
    for name, scans, truth in cases(folder, model):
        if only and name not in only:
            continue
        fit = avatar.fit(scans[0], model=model, clothes=False)
        with tempfile.TemporaryDirectory() as output:
            started = time.process_time()
            personal = avatar.finetune(scans, output, model=model)
            seconds, own, first = time.process_time() - started, personal.model, personal.fits[0]
            print(
                "{}: fitted {:.1f} and {:.1f} mm, fine-tuned {:.1f} and {:.1f} mm, {:.0f} s".format(
                    name, *score(model, fit, truth), *score(own, first, truth), seconds
                ),
                flush=True,
            )
            if name in ("raw", "clothed"):
                print(*weighed(folder, own), sep="\n", flush=True)
            if name in (MESHES[2], "three poses"):
                unseen = [character.posed(model.sample_pose(seed, spread=0.7)) for seed in range(100, 104)]
                for label, each, shape in (("fitted", model, fit.shape), ("fine-tuned", own, first.shape)):
                    errors = [score(each, avatar.fit(mesh, model=each, shape=shape), mesh) for mesh in unseen]
                    print(f"  in four unseen poses, {label}: {np.mean(errors, axis=0).round(1)} mm", flush=True)
            if picture_file:
                meshes = [truth, own.mesh(None, first.pose), own.mesh(None, model.sample_pose(6, spread=1.2))]
                rows.append(np.hstack([picture(mesh, (35,), 500) for mesh in meshes]))
    if picture_file:
        Image.fromarray(np.hstack(rows)).save(picture_file)


if __name__ == "__main__":
    tyro.cli(main)
