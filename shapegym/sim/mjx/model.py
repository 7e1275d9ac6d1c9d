"""The bodies as MJX simulates them: one structure, and a row of numbers for each shape."""

from functools import lru_cache
from itertools import product
from typing import Any

import mujoco
import numpy as np

from shapegym.body.anatomy import SIDES
from shapegym.body.mjcf import body_mjcf
from shapegym.body.shape import BodyShape
from shapegym.sim.dynamics import NOMINAL, Factors, scaled
from shapegym.sim.layout import Layout

# What differs between shapes and bears on the motion.
VARYING = (
    *(f"body_{name}" for name in ("pos", "quat", "ipos", "iquat", "mass", "subtreemass", "inertia", "invweight0")),
    "jnt_range",
    *(f"dof_{name}" for name in ("armature", "damping", "invweight0")),
    *(f"geom_{name}" for name in ("pos", "size", "rbound", "aabb", "friction")),
    *(f"actuator_{name}" for name in ("gainprm", "biasprm", "forcerange")),
)
# The JAX implementation solves for this many of the deepest floor contacts, and as many between links.
MOST_CONTACTS = 12
_LINKS, FLOOR = 1, 2  # bits of `contype`: what a geom can touch
_POINT = 1e-6


def compile_model(shape: BodyShape, integrator: str) -> mujoco.MjModel:
    """The body without sensors or boxes.

    MJX's boxes are slow, and keep only the corners within a millimetre of the deepest. Here a foot meets the floor
    with its eight corners, exactly as a box does in MuJoCo, and other links with two capsules that fill the box.
    """
    spec = mujoco.MjSpec.from_string(body_mjcf(shape, integrator))
    for sensor in spec.sensors:
        spec.delete(sensor)
    spec.add_numeric(name="max_contact_points", data=[MOST_CONTACTS], size=1)
    for geom in spec.geoms:
        geom.contype = _LINKS | FLOOR
    spec.geom("floor").contype, spec.geom("floor").conaffinity = 0, FLOOR
    for side in SIDES:
        foot, box = spec.body(f"{side}_foot"), spec.geom(f"{side}_foot")
        box.contype = box.conaffinity = 0  # it still gives the mass
        length, width, radius = box.size
        for signs in product((-1, 1), repeat=3):
            foot.add_geom(size=[_POINT] * 3, pos=box.pos + box.size * signs, contype=FLOOR, conaffinity=0, density=0)
        for across in (radius - width, width - radius):
            ends = [box.pos + np.array([along, across, 0]) for along in (radius - length, length - radius)]
            foot.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=[radius] * 3, fromto=np.ravel(ends), density=0)
    model = spec.compile()
    model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE, 1] = 0.0  # a capsule of no length
    return model


_nominal_model = lru_cache(maxsize=256)(compile_model)


@lru_cache(maxsize=256)
def body_row(shape: BodyShape, integrator: str, factors: Factors = NOMINAL) -> np.ndarray:
    """The `VARYING` fields of `shape` under `factors`, end to end."""
    model = _nominal_model(shape, integrator)
    model = scaled(model, factors, Layout.of(model))
    return np.concatenate([getattr(model, name).ravel() for name in VARYING], dtype=np.float32)


def with_body(template: Any, row: Any) -> Any:
    """The MJX model `template`, given the body in `row`."""
    fields = [getattr(template, name) for name in VARYING]
    ends = np.cumsum([field.size for field in fields])
    parts = (row[end - field.size : end].reshape(field.shape) for field, end in zip(fields, ends, strict=True))
    return template.replace(**dict(zip(VARYING, parts, strict=True)))
