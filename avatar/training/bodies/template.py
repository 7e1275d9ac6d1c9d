"""Deriving the shipped template from the bodies that the shipped field was trained on."""

from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE
from avatar.runtime.measuring import sizes
from avatar.runtime.model import Avatar
from avatar.runtime.skin import strongest_bones
from avatar.runtime.tape import TAPES, Tailor
from avatar.runtime.template import LEGS_APART, closed_skin
from avatar.runtime.template_space import MODE_STEP, TemplateSpace
from avatar.runtime.unfolding import face_normals
from avatar.skeleton import JOINT_INDEX, MIRROR
from avatar.support.files import atomic_path
from avatar.training.bodies.meshes import BodySpace
from avatar.training.bodies.shoulders import tune_shoulders
from avatar.training.bodies.untangling import untangle

_SAMPLES, _SPREAD = 200, 1.3  # the bodies that are untangled
_MEASURED = 1000
_SEED = 0x7E3A  # benchmarks and tests use small ones


def derive_template(bodies: BodySpace, corner_uv: np.ndarray, model: Avatar) -> TemplateSpace:
    """The template for `model`, which was trained on `bodies`. `corner_uv` is (F, 3, 2)."""
    joints = bodies.joints.mean(axis=0)
    space = halved(bodies, corner_uv, *tune_shoulders(bodies.template, joints, bodies.faces, bodies.weights))
    shapes = np.random.default_rng(_SEED).normal(0, _SPREAD, (_SAMPLES, SHAPE_SIZE))
    samples = space.coefficients(model.decode_skeletons(shapes[:, :SKELETON_SIZE]), shapes)
    space = untangle(space, samples)
    own = model.joints()
    average = closed_skin(space, space.vertices(space.coefficients(own, np.zeros(SHAPE_SIZE))), own)
    standoff = model.sdf(average.posed_vertices(LEGS_APART), pose=LEGS_APART)
    measures = np.log(list(_measured(space, bodies)))
    return replace(
        space,
        field_sha256=np.array(model.sha256),
        standoff=standoff.astype(np.float16),
        measure_mean=measures.mean(axis=0),
        measure_covariance=np.cov(measures, rowvar=False),
    )


def _measured(space: TemplateSpace, bodies: BodySpace) -> Iterator[list[float]]:
    """The `Measurements` of the first few of `bodies`."""
    for joints, code in zip(bodies.joints[:_MEASURED], bodies.codes, strict=False):
        vertices = space.vertices(space.coefficients(joints, np.pad(code, (SKELETON_SIZE, 0))))
        volume = np.vdot(vertices[space.closed_faces[:, 0]].T, face_normals(vertices, space.closed_faces)) / 6
        plain = sizes(joints, vertices[:, 1].min(), vertices[:, 1].max(), volume)
        yield [*plain.values(), *Tailor(space, vertices, joints).measure(list(TAPES)).values()]


def halved(bodies: BodySpace, corner_uv: np.ndarray, average: np.ndarray, weights: np.ndarray) -> TemplateSpace:
    """The left side of `bodies`, with this `average` (C, 3) and `weights` (C, 24), cut at the texture's seams."""
    count = len(average)
    opposite = KDTree(bodies.template).query(bodies.template * (-1, 1, 1))[1]
    sides = np.where(opposite == np.arange(count), 0, np.sign(bodies.template[:, 0])).astype(np.int8)
    left = sides >= 0
    sources = (left.cumsum() - 1)[np.where(left, np.arange(count), opposite)]
    mirrored = weights[opposite][:, MIRROR]
    bones, shares = strongest_bones(weights + (1 - sides[:, None]) / 2 * (mirrored - weights))
    stack = np.concatenate([average[None], bodies.basis], dtype=np.float32)[:, left]
    stack[:, sides[left] == 0, 0] = 0

    corners, faces = np.unique(
        np.column_stack([bodies.faces.ravel(), corner_uv.reshape(-1, 2)]), axis=0, return_inverse=True
    )
    order = np.argsort(np.diff(corners[:, 0], prepend=-1) == 0, kind="stable")  # the seams' copies go last
    return TemplateSpace(
        mean=stack[0],
        modes=stack[1:],
        sources=sources,
        sides=sides,
        mean_joints=bodies.joints.mean(axis=0),
        skeleton_axes=bodies.skeleton_axes,
        bones=bones,
        weights=shares.astype(np.float32),
        shoulder_offsets=(average - bodies.template)[left],
        arm_shares=bodies.weights[left, JOINT_INDEX["left_shoulder"] :: 2].sum(axis=1),
        welded=corners[order, 0].astype(int),
        faces=np.argsort(order)[faces].reshape(-1, 3),
        uv=corners[order, 1:].astype(np.float32),
        field_sha256=np.array(""),
        standoff=np.zeros(count),
        measure_mean=np.zeros(0),
        measure_covariance=np.zeros((0, 0)),
    )


def write_template(space: TemplateSpace, path: Path) -> None:
    """The file that `template_space` reads."""
    arrays = {field.name: getattr(space, field.name) for field in fields(space)}
    arrays["modes"] = np.rint(space.modes / MODE_STEP).astype(np.int16).transpose(0, 2, 1).copy()
    arrays |= {name: arrays[name].astype(np.uint16) for name in ("sources", "bones", "welded", "faces")}
    with atomic_path(path) as scratch:
        np.savez_compressed(scratch, **arrays)
