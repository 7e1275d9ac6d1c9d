"""A body's measurements in real units, and how they change with its shape."""

from dataclasses import dataclass

import numpy as np
import trimesh
from scipy.spatial import KDTree

from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE
from avatar.runtime.interface import BodyModel
from avatar.runtime.tape import TAPES, Tailor
from avatar.runtime.template_fitting import closed_vertices, normal_modes
from avatar.runtime.template_space import template_space
from avatar.skeleton import both

DENSITY = 1000.0  # kg/m^3: a body with air in its lungs just floats
#: The unit of each of the `Measurements`, and the range in which it can be asked for.
RANGES = {
    "height": ("m", 1.2, 2.3),
    "weight": ("kg", 25.0, 180.0),
    "leg_length": ("m", 0.5, 1.35),
    "arm_length": ("m", 0.3, 0.8),
    "shoulder_width": ("m", 0.22, 0.52),
    "chest": ("m", 0.55, 1.7),
    "waist": ("m", 0.45, 1.8),
    "hips": ("m", 0.6, 1.8),
    "thigh": ("m", 0.28, 1.1),
    "upper_arm": ("m", 0.14, 0.65),
    "neck": ("m", 0.22, 0.6),
    "inseam": ("m", 0.42, 1.25),
}
_SPACING = 0.008
_STEP = 0.05
_STRAY = 0.01  # metres by which the field's movement for one unit of shape may differ from the template's


@dataclass(frozen=True)
class Measurements:
    """Of the body in its T-pose, in metres and kilograms. From `chest` on they are a tailor's, after ISO 8559-1."""

    height: float  #: From the soles to the crown.
    weight: float  #: The volume at the density of water.
    leg_length: float  #: From the soles to the hip joints.
    arm_length: float  #: From the shoulder joint through the elbow to the wrist.
    shoulder_width: float  #: Between the shoulder joints.
    chest: float  #: The level girth through the bust points, with the arms lowered.
    waist: float  #: The level girth midway between the lowest rib and the crest of the hip bone.
    hips: float  #: The level girth where the buttocks reach farthest back.
    thigh: float  #: The level girth just below the gluteal fold.
    upper_arm: float  #: The girth midway between the shoulder and the elbow.
    neck: float  #: The least girth about the Adam's apple.
    inseam: float  #: From the soles straight up to the crotch.


def measure(model: BodyModel, shape: np.ndarray, names: list[str]) -> dict[str, float]:
    """The measurements `names`, and perhaps others."""
    surface, joints = model.mesh(shape, spacing=_SPACING), model.joints(shape)
    sole, crown = surface.bounds[:, 1]
    values = sizes(joints, sole, crown, surface.volume)
    if not set(names).isdisjoint(TAPES):
        values |= Tailor(template_space(), closed_vertices(model, shape, joints), joints).measure(names)
    return values


def sizes(joints: np.ndarray, sole: float, crown: float, volume: float) -> dict[str, float]:
    """The measurements that need no tape."""
    hips, shoulders, elbows, wrists = (joints[both(name)] for name in ("hip", "shoulder", "elbow", "wrist"))
    arms = np.linalg.norm(elbows - shoulders, axis=1) + np.linalg.norm(wrists - elbows, axis=1)
    across = np.linalg.norm(shoulders[0] - shoulders[1])
    values = crown - sole, DENSITY * volume, hips[:, 1].mean() - sole, arms.mean(), across
    return dict(zip(RANGES, map(float, values), strict=False))


def linearised(model: BodyModel, shape: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of the measurements `names`, and their derivatives (len(names), 96).

    One mesh is enough: when the shape changes, the surface moves outwards by as much as the distance there falls.
    """
    surface = model.mesh(shape, spacing=_SPACING)
    heights = surface.vertices[:, 1]
    probes = np.vstack(
        [surface.vertices[[heights.argmin(), heights.argmax()]], trimesh.sample.sample_surface(surface, 600, seed=0)[0]]
    )
    shapes = shape + _STEP * np.eye(SHAPE_SIZE + 1, SHAPE_SIZE, -1)
    joints = model.decode_skeletons(shapes[:, :SKELETON_SIZE])
    distances = np.array([model.sdf(probes, changed) for changed in shapes])
    growth = distances[0] - distances
    soles, crowns = probes[0, 1] - growth[:, 0], probes[1, 1] + growth[:, 1]
    rows = list(map(sizes, joints, soles, crowns, surface.volume + surface.area * growth[:, 2:].mean(axis=1)))
    if not set(names).isdisjoint(TAPES):
        for row, *body in zip(rows, _templates(model, shapes, joints, probes, growth), joints, strict=True):
            row |= Tailor(template_space(), *body).measure(names)
    logarithms = np.log([[row[name] for name in names] for row in rows])
    return logarithms[0], (logarithms[1:] - logarithms[0]).T / _STEP


def _templates(
    model: BodyModel, shapes: np.ndarray, joints: np.ndarray, probes: np.ndarray, growth: np.ndarray
) -> np.ndarray:
    """(N, C, 3) the template of each of `shapes`, which are near the first and outgrow it by so much at `probes`."""
    space, vertices = template_space(), closed_vertices(model, shapes[0], joints[0])
    changes = space.coefficients(joints, shapes) - space.coefficients(joints[0], shapes[0])
    if model.sha256 != space.field_sha256:  # its numbers may mean something else
        modes = normal_modes(vertices, KDTree(vertices).query(probes)[1])
        normal_equations = modes.T @ modes + _STRAY**2 * np.eye(SHAPE_SIZE)
        changes += np.linalg.solve(normal_equations, modes.T @ (growth.T - modes @ changes.T)).T
    return vertices + space.mirrored(np.tensordot(changes, space.modes, 1))
