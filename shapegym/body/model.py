"""A shape's compiled MuJoCo model and the measurements that tasks need."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import mujoco

from shapegym.body import geometry
from shapegym.body.anatomy import LEFT_FOOT, RIGHT_FOOT
from shapegym.body.mjcf import body_mjcf
from shapegym.body.shape import BodyShape
from shapegym.body.solids import FOREARM, UPPER_ARM
from shapegym.body.stance import standing_height


class Sizes(NamedTuple):
    """Measurements in metres and kilograms: floats for one body, (N,) arrays for a batch.

    The first `CONDITIONING_SIZE` of them are the conditioning vector. Heights are those of the standing pose, and a
    limb's numbers are the means of the left's and the right's.
    """

    legs: Any
    arms: Any
    thigh_length: Any
    shin_length: Any
    upper_arm_length: Any
    forearm_length: Any
    torso_length: Any
    mass: Any
    pelvis_height: Any
    shoulder_height: Any
    arm_length: Any


CONDITIONING_SIZE = 8
_scratch = threading.local()


@dataclass(frozen=True)
class Body:
    """One shape, compiled. `model` is shared by everything that simulates the shape: read it, do not edit it."""

    shape: BodyShape
    model: mujoco.MjModel
    sizes: Sizes


@lru_cache(maxsize=256)
def build_body(shape: BodyShape, integrator: str = "discrete") -> Body:
    """Compile `shape`. Raises ValueError if it cannot stand clear of the ground and of itself."""
    model = mujoco.MjModel.from_xml_string(body_mjcf(shape, integrator))
    _check_clearance(model, shape)
    height = standing_height(shape)
    rise = {link.name: float(link.offset[2]) for link in geometry.links(shape)}
    torso = rise["torso"] + rise["left_upper_arm"]

    def bone_above(link: str) -> float:
        return -(rise[f"left_{link}"] + rise[f"right_{link}"]) / 2

    sizes = Sizes(
        legs=shape.legs,
        arms=shape.arms,
        thigh_length=bone_above("shin"),
        shin_length=bone_above("foot"),
        upper_arm_length=bone_above("forearm"),
        forearm_length=bone_above("hand"),
        torso_length=torso,
        mass=float(model.body_mass.sum()),
        pelvis_height=height,
        shoulder_height=height + torso,
        arm_length=(UPPER_ARM + FOREARM) * shape.arms,
    )
    return Body(shape, model, sizes)


def _check_clearance(model: mujoco.MjModel, shape: BodyShape) -> None:
    if not hasattr(_scratch, "data"):  # all bodies have one layout, and a new MjData costs a sixth of building one
        _scratch.data = mujoco.MjData(model)
    data = _scratch.data
    data.qpos = model.key_qpos[0]
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    for first, second in model.geom_bodyid[data.contact.geom]:
        if first != 0 or second - 1 not in (LEFT_FOOT, RIGHT_FOOT):
            other = model.body(first).name if first else "ground"
            raise ValueError(f"A body with {shape} cannot stand: its {model.body(second).name} is in the {other}")
