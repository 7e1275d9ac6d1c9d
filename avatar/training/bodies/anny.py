"""Anny's bodies as closed meshes on our 24 joints, in a T-pose."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import trimesh
from scipy import sparse
from scipy.spatial import KDTree

from avatar.skeleton import MIRROR, NUM_JOINTS, PARENTS, rotate, rotation_between, unit
from avatar.support.extras import require_extra
from avatar.training.bodies.correctives import volume_correctives
from avatar.training.bodies.meshes import Bodies

#: The Anny bone whose head is each of our joints.
_JOINT_BONES = (
    *("spine05", "upperleg01.L", "upperleg01.R", "spine04", "lowerleg01.L", "lowerleg01.R"),
    *("spine02", "foot.L", "foot.R", "spine01", "toe3-1.L", "toe3-1.R"),
    *("neck01", "clavicle.L", "clavicle.R", "head", "upperarm01.L", "upperarm01.R"),
    *("lowerarm01.L", "lowerarm01.R", "wrist.L", "wrist.R", "finger3-1.L", "finger3-1.R"),
)
_FROM_ANNY = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # Anny is Z up and faces -Y
_FLIP = np.array([-1, 1, 1])
#: Local changes that vary on top of Anny's phenotypes, with their spread. `*` stands for both sides.
_LOCAL_CHANGES = {
    **dict.fromkeys(["torso-scale-horiz", "torso-scale-depth", "torso-vshape", "measure-shoulder-dist"], 0.3),
    **dict.fromkeys(["measure-waist-circ", "measure-hips-circ", "measure-bust-circ", "buttocks-volume"], 0.35),
    **dict.fromkeys(["hip-scale-horiz", "stomach-pregnant", "measure-napetowaist-dist", "torso-scale-vert"], 0.25),
    **dict.fromkeys(["measure-thigh-circ", "measure-calf-circ", "measure-upperarm-circ", "*-lowerarm-fat"], 0.35),
    **dict.fromkeys(["measure-neck-circ", "measure-neck-height", "*-hand-scale", "*-foot-scale"], 0.3),
    **dict.fromkeys(["head-scale-horiz", "head-scale-vert", "head-scale-depth"], 0.2),
}


def _model() -> Any:
    require_extra("anny", "anny")
    import anny
    import torch

    # Anny's default topology is CC0. Its SMPL topologies download non-commercial files, so they are never chosen.
    model = anny.Anny(local_changes="default", phenotypes="all", extrapolate_phenotypes=True, skinning_method="lbs")
    return model.to(dtype=torch.float32)


def anny_uv() -> np.ndarray:
    """(F, 3, 2) MakeHuman's texture coordinates at the corners of the faces of `anny_bodies`, with v upwards."""
    return _closed_topology(_model())[3]


def anny_bodies(count: int, seed: int) -> Bodies:
    """`count` random teenagers and adults of all builds, with limbs about 25% shorter to 30% longer than usual."""
    model = _model()
    import torch

    faces, to_closed, eyes, _ = _closed_topology(model)
    weights = to_closed @ model.dense_vertex_bone_weights.numpy() @ _bone_owners(model)
    weights /= weights.sum(axis=1, keepdims=True)
    template = to_closed @ model.template_vertices.numpy()
    opposite = KDTree(template).query(template * _FLIP)[1]
    bones = [model.bone_labels.index(name) for name in _JOINT_BONES]
    knuckles = [[model.bone_labels.index(f"finger{finger}-1.{side}") for side in "LR"] for finger in (2, 5)]

    rng = np.random.default_rng(seed)
    vertices = np.empty((count, len(weights), 3), np.float32)
    joints = np.empty((count, NUM_JOINTS, 3), np.float32)
    for start in range(0, count, 64):
        phenotypes, changes = (
            {name: torch.tensor(value, dtype=torch.float32) for name, value in settings.items()}
            for settings in _draw_settings(rng, min(64, count - start))
        )
        rest = model(phenotype_kwargs=phenotypes, local_changes_kwargs=changes)
        for index, (skin, heads) in enumerate(zip(rest["rest_vertices"], rest["rest_bone_heads"], strict=True), start):
            skin, heads = to_closed @ skin.numpy() @ _FROM_ANNY.T, heads.numpy() @ _FROM_ANNY.T
            skin[eyes, 2] += 0.004  # the closed eye bulges like the eyeball it replaces
            across_palms = heads[knuckles[0]] - heads[knuckles[1]]
            skin, heads = _stretch(*_t_pose(skin, heads[bones], across_palms, weights), weights, rng)
            # A few of Anny's heavier builds have one arm some millimetres longer than the other.
            vertices[index], joints[index] = (
                (skin + skin[opposite] * _FLIP) / 2,
                (heads + heads[list(MIRROR)] * _FLIP) / 2,
            )
    return Bodies(vertices, joints, faces, weights.astype(np.float32))


@cache
def anny_correctives() -> np.ndarray:
    """Pose correctives that keep the volume of an average body; Anny has none of its own."""
    bodies = anny_bodies(32, seed=3)
    vertices, joints = (values.mean(axis=0, keepdims=True) for values in (bodies.vertices, bodies.joints))
    return volume_correctives(replace(bodies, vertices=vertices, joints=joints))


def _draw_settings(rng: np.random.Generator, count: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Anny's phenotypes and local changes for `count` bodies."""
    teenager = rng.random(count) < 0.15
    muscle = rng.beta(2, 2, count)
    phenotypes = {
        "gender": rng.beta(0.5, 0.5, count),
        "age": np.where(teenager, rng.uniform(0.52, 0.77, count), rng.uniform(0.77, 0.92, count)),  # 13 to 85 years
        "height": rng.normal(0.37, 0.09, count).clip(0.14, 0.58),
        # Anny's own range, 0 to 1, ends short of obesity; past it, the least muscular bodies fold over themselves.
        "weight": (1.25 + 0.7 * muscle) * rng.beta(1.8, 2, count),
        "muscle": muscle,
        "proportions": rng.beta(2, 2, count),
        "cupsize": rng.beta(4, 4, count),
        "firmness": rng.beta(4, 4, count),
        **dict(zip(("african", "asian", "caucasian"), rng.dirichlet([0.7] * 3, count).T, strict=True)),
    }
    changes: dict[str, np.ndarray] = {}
    for name, spread in _LOCAL_CHANGES.items():
        amount = rng.normal(0, spread, count).clip(-1, 1)
        changes |= {f"{name.replace('*', side)}-incr": amount for side in "lr"}
    return phenotypes, changes


def _closed_topology(model: Any) -> tuple[np.ndarray, Any, np.ndarray, np.ndarray]:
    """Drop the eyeballs, tongue and cavities, and cap the three holes that leaves.

    Returns the faces, the sparse matrix from Anny's vertices to the new ones, the new vertices in the eyes, and the
    texture coordinates of the faces' corners.
    """
    from anny.face_segmentation import get_face_segmentation_mask

    cavities = get_face_segmentation_mask(model, ["eye_cavity.L", "eye_cavity.R", "mouth_cavity"]).numpy()
    opened = trimesh.Trimesh(model.template_vertices.numpy(), model.faces.numpy()[~cavities], process=False)
    body = max(trimesh.graph.connected_components(opened.face_adjacency), key=len)
    faces = opened.faces[body]
    uv = model.texture_coordinates[model.face_texture_coordinate_indices].numpy()[~cavities][body]
    edges = trimesh.geometry.faces_to_edges(faces)
    unpaired = trimesh.grouping.group_rows(np.sort(edges), require_count=1)
    rim, rim_uv = edges[unpaired], uv[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2, 2)[unpaired]
    holes = sorted(trimesh.graph.connected_components(rim), key=lambda hole: opened.vertices[hole, 2].mean())

    count = len(opened.vertices)
    centres = np.array([np.isin(np.arange(count), hole) / len(hole) for hole in holes])
    caps = np.column_stack([rim[:, ::-1], count + centres[:, rim[:, 0]].argmax(axis=0)])
    used, faces = np.unique(np.concatenate([faces, caps]), return_inverse=True)
    centre_uv = (centres[:, rim[:, 0]] @ rim_uv[:, 0])[caps[:, 2:] - count]
    uv = np.concatenate([uv, np.hstack([rim_uv[:, ::-1], centre_uv])])
    return faces, sparse.vstack([sparse.eye(count), centres]).tocsr()[used], np.flatnonzero(used > count), uv


def _bone_owners(model: Any) -> np.ndarray:
    """(bones, 24) one-hot: the joint that moves each of Anny's bones."""
    owners: list[int] = []
    for name, parent in zip(model.bone_labels, model.bone_parents, strict=True):
        if name.startswith(("toe", "finger")) and not name.startswith("finger1"):  # the thumb stays with the wrist
            name = f"{name.split('-')[0][:-1]}3-1{name[-2:]}"
        owners.append(_JOINT_BONES.index(name) if name in _JOINT_BONES else owners[parent] if owners else 0)
    return np.eye(NUM_JOINTS)[owners]


def _frame(along: np.ndarray, forward: np.ndarray) -> np.ndarray:
    """The rotation that takes +X to `along`, and +Z as near to `forward` as it can."""
    x = unit(along)
    y = unit(np.cross(forward, x))
    return np.column_stack([x, y, np.cross(x, y)])


def _t_pose(
    skin: np.ndarray, joints: np.ndarray, across_palms: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The T-posed vertices and joints, with the pelvis at the origin, of a body in Anny's A-pose.

    Skinning is inverted rather than applied, so that posing the result gives back Anny's own surface exactly.
    """
    rotations = np.tile(np.eye(3), (NUM_JOINTS, 1, 1))  # from the T-pose to the A-pose
    for side, sign in enumerate((1, -1)):
        hip, knee, ankle, shoulder, elbow, wrist, hand = np.array([1, 4, 7, 16, 18, 20, 22]) + side
        leg = joints[ankle] - joints[hip]
        rotations[[hip, knee]] = rotation_between([0, -1, 0], leg * [1, 1, 0])
        upper_arm, forearm = joints[elbow] - joints[shoulder], joints[wrist] - joints[elbow]
        rotations[shoulder] = _frame(sign * upper_arm, forearm)
        rotations[elbow] = _frame(sign * forearm, -upper_arm)
        rotations[[wrist, hand]] = _frame(sign * (joints[hand] - joints[wrist]), across_palms[side])
    rest = np.zeros_like(joints)
    for joint, parent in enumerate(PARENTS[1:], start=1):
        rest[joint] = rest[parent] + (joints[joint] - joints[parent]) @ rotations[parent]
    blended = (weights @ rotations.reshape(-1, 9)).reshape(-1, 3, 3)
    shifted = skin - weights @ (joints - rotate(rotations, rest))
    return np.linalg.solve(blended, shifted[..., None])[..., 0], rest


def _stretch(
    skin: np.ndarray, joints: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lengthen or shorten the legs and arms of a T-posed body at random, a few of them a lot."""
    scales = np.ones((NUM_JOINTS, 3))
    legs, arms = np.exp(rng.normal(0, 0.12 if rng.random() < 0.25 else 0.04, 2).clip(-0.27, 0.27))
    for bones, axis, scale in (([1, 2], 1, legs), ([4, 5], 1, legs), ([16, 17], 0, arms), ([18, 19], 0, arms)):
        scales[bones, axis] = scale * np.exp(rng.normal(0, 0.035))
    moved = np.zeros_like(joints)
    for joint, parent in enumerate(PARENTS[1:], start=1):
        moved[joint] = moved[parent] + (joints[joint] - joints[parent]) * scales[parent]
    return skin * (weights @ scales) + weights @ (moved - joints * scales), moved
