"""Push bodies out of a bench and out of themselves, and check the result on their meshes with libigl.

python scripts/examples/resolve_collisions.py [--cases 20] [--picture-file collisions.png]
"""

import time
from pathlib import Path

import igl.predicates
import numpy as np
import torch
import trimesh
import tyro
from PIL import Image

import avatar
from avatar.runtime.picture import picture

BENCH = trimesh.creation.box(bounds=[[-0.5, 0, -0.25], [0.5, 0.5, 0.15]])


def resolve(loss, pose, translation, steps=150):
    """The nearest pose and translation at which `loss` is about zero."""
    start = [torch.tensor(values, dtype=torch.float32) for values in (pose, translation)]
    pose, translation = (values.clone().requires_grad_() for values in start)
    optimiser = torch.optim.Adam([pose, translation], 0.004, betas=(0.5, 0.9))
    for _ in range(steps):
        if (collision := loss(pose, translation)) < 1e-5:
            break
        optimiser.zero_grad()
        (collision + 0.1 * (pose - start[0]).square().sum() + (translation - start[1]).square().sum()).backward()
        optimiser.step()
    return pose.detach().numpy(), translation.detach().numpy()


def bench_distance(points):
    low, high = torch.tensor(BENCH.bounds, dtype=points.dtype)
    beyond = torch.maximum(low - points, points - high)
    return beyond.relu().norm(dim=-1) + beyond.amax(dim=-1).clamp(max=0)


def depth_in_bench(mesh):
    """The deepest vertex, in millimetres."""
    distances = igl.signed_distance(np.array(mesh.vertices), np.array(BENCH.vertices), np.array(BENCH.faces))[0]
    return max(0, -1000 * distances.min())


def crossing_triangles(skin, mesh, apart=0.2):
    """How many pairs of triangles cut each other, of those so many metres `apart` in the T-pose."""
    pairs = igl.predicates.find_self_intersections(np.array(mesh.vertices), np.array(mesh.faces))[1].reshape(-1, 2)
    first, second = skin.vertices[skin.faces[pairs.T, 0]]
    return int((np.linalg.norm(first - second, axis=1) > apart).sum())


def run_case(model, module, seed):
    """For each loss: the meshes before and after, their errors, the mean turn of a joint in degrees, and seconds."""
    shape = model.sample_shape(seed)
    code, skin = torch.tensor(shape), model.skin(shape, spacing=0.01)
    sitting = np.zeros((24, 3))
    sitting[[1, 2], 0], sitting[[4, 5], 0], sitting[[16, 17], 2] = -1.4, 1.4, (-1.1, 1.1)
    points = torch.tensor(trimesh.sample.sample_surface(BENCH, 20_000, seed=0)[0], dtype=torch.float32)
    rng = np.random.default_rng(seed)
    while crossing_triangles(skin, skin.posed(tangled := model.sample_pose(rng, spread=1.3))) < 100:
        pass
    problems = {
        "bench as a function": lambda *body: (
            1e4 * avatar.scene_collision(module, bench_distance, code, *body, margin=0.003)
        ),
        "bench as points": lambda *body: avatar.scene_collision(module, points, code, *body, margin=0.003),
        "itself": lambda pose, _: 1e4 * avatar.self_intersection(module, code, pose, margin=0.005),
    }
    for name, loss in problems.items():
        before, started = (tangled if name == "itself" else sitting, [0, 0.58, 0]), time.process_time()
        after = resolve(loss, *before)
        seconds, turn = time.process_time() - started, np.linalg.norm(after[0] - before[0], axis=1).mean()
        if name == "itself":
            meshes = [skin.posed(*body) for body in (before, after)]
            errors = [crossing_triangles(skin, mesh) for mesh in meshes]
            distant = [crossing_triangles(skin, mesh, 0.4) for mesh in meshes]
            yield "itself, 40 cm apart", [], (*distant, np.degrees(turn), seconds)
        else:
            meshes = [model.mesh(shape, *body, spacing=0.01) for body in (before, after)]
            errors, meshes = (
                [depth_in_bench(mesh) for mesh in meshes],
                [mesh + BENCH.subdivide_to_size(0.03) for mesh in meshes],
            )
        yield name, meshes, (*errors, np.degrees(turn), seconds)


def main(cases: int = 1, picture_file: Path | None = None):
    model, module, rows, views = avatar.load(), avatar.load_torch(), {}, []
    for seed in range(cases):
        for name, meshes, row in run_case(model, module, seed):
            rows.setdefault(name, []).append(row)
            if picture_file and not seed and name != "bench as points":
                views += [picture(mesh, (50,), 400) for mesh in meshes]
    for name, values in rows.items():
        before, after, turn, seconds = np.transpose(values)
        print(
            f"{name}: {before.mean():.1f} -> {after.mean():.1f} {'triangle pairs' if 'itself' in name else 'mm deep'}, "
            f"none left in {(after == 0).sum()} of {cases}, at worst {after.max():.1f}; "
            f"joints turned {turn.mean():.1f} degrees in {seconds.mean():.1f} s"
        )
    if picture_file:
        Image.fromarray(np.hstack(views)).save(picture_file)


if __name__ == "__main__":
    tyro.cli(main)
