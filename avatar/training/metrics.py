"""The accuracy protocol, for the avatar or any other signed distance or occupancy function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import trimesh

from avatar.runtime.meshing import Field, mesh_body, sample_grid, zero_set
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS, forward_kinematics, unit
from avatar.support.extras import require_extra
from avatar.training.bodies.meshes import Bodies

_POINTS_A_PART = 256
_BOX_ENLARGEMENT = 1.125
_NOISE = 0.01
_F_SCORE_DISTANCE = 0.005
_SURFACE_SAMPLES = 10_000
_FAR_SAMPLES = 5_000


@dataclass(frozen=True)
class Case:
    """One test body in one pose, with the pelvis at the origin. Cases of the same `body` share their rest arrays."""

    body: int
    rest_mesh: trimesh.Trimesh  #: In the T-pose.
    rest_joints: np.ndarray  #: (24, 3)
    weights: np.ndarray  #: (V, 24) skinning weights.
    pose: np.ndarray  #: (24, 3) axis-angle.
    mesh: trimesh.Trimesh  #: The posed surface, which is the truth. Methods that take a posed mesh as input may use it.


#: Given a case, returns a function from points (N, 3) to signed distances or occupancies (N,).
Method = Callable[[Case], Field]


def avatar_method(model: Avatar) -> Method:
    """The avatar, which gets each body's shape from its T-pose alone and never sees the posed mesh."""
    shapes: dict[int, np.ndarray] = {}

    def method(case: Case) -> Field:
        if case.body not in shapes:
            # Half by area and half by vertex, which favours the face, hands and feet.
            even = trimesh.sample.sample_surface(case.rest_mesh, len(case.rest_mesh.vertices), seed=0)[0]
            shapes[case.body] = model.shape_from_surface(np.vstack([even, case.rest_mesh.vertices]), case.rest_joints)
        return lambda points: model.sdf(points, shapes[case.body], case.pose)

    return method


def draw_cases(bodies: Bodies, poses: np.ndarray, count: int, seed: int = 0) -> list[Case]:
    """`count` cases: the bodies in turn, each in a random one of `poses`."""
    if count < 1:
        raise ValueError(f"there must be at least one case, not {count}")
    cases = []
    for index, pose in enumerate(np.random.default_rng(seed).choice(poses, count)):
        body = index % len(bodies.joints)
        rest = bodies.posed(body, np.zeros_like(pose))
        cases.append(Case(body, rest, bodies.joints[body], bodies.weights, pose, bodies.posed(body, pose)))
    return cases


def score(
    method: Method, case: Case, occupancy: bool = False, spacing: float = 0.005, seed: int = 0
) -> dict[str, float]:
    """One case's figures. An `occupancy` is inside above 0.5, and gets no distance figures."""
    require_extra("train", "igl")
    rng, function = np.random.default_rng(seed), method(case)

    def field(points: np.ndarray) -> np.ndarray:
        values = np.asarray(function(points.astype(np.float32)), dtype=np.float32)
        if values.shape != (len(points),) or not np.isfinite(values).all():
            raise ValueError(f"the function must return {len(points)} finite values; it returned shape {values.shape}")
        return 0.5 - values if occupancy else values

    row = {}
    for name, points in zip(("iou_uniform", "iou_surface"), _protocol_points(case, rng), strict=True):
        inside, truth = field(points) < 0, _inside(case.mesh, points)
        row[name] = 100 * (inside & truth).sum() / (inside | truth).sum()
    row["iou_mean"] = (row["iou_uniform"] + row["iou_surface"]) / 2

    if occupancy:  # it says nothing of where the surface is near, so the whole grid is evaluated
        low, high = case.mesh.bounds + np.array([[-0.03], [0.03]])
        surface = zero_set(sample_grid(field, low, high, spacing), low, spacing)
    else:
        surface = mesh_body(field, forward_kinematics(case.rest_joints, case.pose)[0], spacing)
    there, back = (
        _distances(target, trimesh.sample.sample_surface(source, _SURFACE_SAMPLES, seed=rng)[0])
        for source, target in ((surface, case.mesh), (case.mesh, surface))
    )
    precision, recall = (there < _F_SCORE_DISTANCE).mean(), (back < _F_SCORE_DISTANCE).mean()
    row["chamfer_mm"] = 1000 * (there.mean() + back.mean()) / 2
    row["to_truth_mm"] = 1000 * there.mean()  # the other direction also counts true skin buried inside the body
    row["f_score"] = 200 * precision * recall / max(precision + recall, 1e-12)
    return {name: float(value) for name, value in (row | ({} if occupancy else _far_field(field, case, rng))).items()}


def summarise(rows: list[dict[str, float]]) -> dict[str, Any]:
    """Each figure's mean over the cases, the half-width of its 95% confidence interval, and its range."""
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return {
        name: {"mean": v.mean(), "interval": 1.96 * v.std() / max(len(v) - 1, 1) ** 0.5, "min": v.min(), "max": v.max()}
        for name, v in columns.items()
    }


def _protocol_points(case: Case, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each part, points uniform in its enlarged box in its own frame, and noisy points on its surface."""
    rotations = forward_kinematics(case.rest_joints, case.pose)[1]
    labels = case.weights[case.mesh.faces].sum(axis=1).argmax(axis=1)
    uniform, near = [], []
    for part in range(NUM_JOINTS):
        local = case.mesh.triangles[labels == part].reshape(-1, 3) @ rotations[part]
        low, high = local.min(axis=0), local.max(axis=0)
        spread = rng.uniform(-0.5, 0.5, (_POINTS_A_PART, 3)) * _BOX_ENLARGEMENT * (high - low)
        uniform.append(((low + high) / 2 + spread) @ rotations[part].T)
        areas = case.mesh.area_faces * (labels == part)
        on_surface = trimesh.sample.sample_surface(case.mesh, _POINTS_A_PART, face_weight=areas, seed=rng)[0]
        near.append(on_surface + rng.normal(0, _NOISE, on_surface.shape))
    return np.vstack(uniform), np.vstack(near)


def _far_field(field: Field, case: Case, rng: np.random.Generator) -> dict[str, float]:
    """Distance errors and gradient lengths outside the body, from its surface out to 1 m."""
    origins = trimesh.sample.sample_surface(case.mesh, _FAR_SAMPLES, seed=rng)[0]
    points = origins + unit(rng.normal(size=origins.shape)) * rng.uniform(0, 1.2, (_FAR_SAMPLES, 1))
    truth = _distances(case.mesh, points)
    kept = (truth <= 1) & ~_inside(case.mesh, points)
    points, truth = points[kept], truth[kept]
    errors = np.abs(field(points) - truth)
    allowed = np.maximum(0.01, 0.05 * truth)
    lengths = np.linalg.norm([field(points + step) - field(points - step) for step in 2e-4 * np.eye(3)], axis=0) / 4e-4
    return {
        "far_error_mm": 1000 * errors.mean(),
        "far_within_1cm_or_5pc": 100 * (errors <= allowed).mean(),
        "far_worst_over_allowed": (errors / allowed).max(),
        "gradient_norm": lengths.mean(),
        "gradient_within_10pc": 100 * (np.abs(lengths - 1) <= 0.1).mean(),
    }


def _inside(mesh: trimesh.Trimesh, points: np.ndarray) -> np.ndarray:
    import igl

    return igl.fast_winding_number(np.asarray(mesh.vertices), np.asarray(mesh.faces), points) > 0.5


def _distances(mesh: trimesh.Trimesh, points: np.ndarray) -> np.ndarray:
    import igl

    return np.sqrt(igl.point_mesh_squared_distance(points, np.asarray(mesh.vertices), np.asarray(mesh.faces))[0])
