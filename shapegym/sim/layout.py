"""Where the body and the props are in a compiled model's arrays."""

from dataclasses import dataclass

import mujoco

from shapegym.body.anatomy import JOINT_NAMES, LINKS


@dataclass(frozen=True)
class PropLayout:
    body: int
    qpos: slice | None  # of its free joint, if it has one
    velocity: slice  # the rest are in `sensordata`
    angular_velocity: slice
    touching: slice
    on_ground: slice


@dataclass(frozen=True)
class Layout:
    """Slices, so that they give views. Links, hinges and their sensors are consecutive, in `anatomy`'s order."""

    links: slice  # among the bodies
    qpos: slice  # the root's, then the hinges'
    qvel: slice
    props: dict[str, PropLayout]

    @classmethod
    def of(cls, model: mujoco.MjModel) -> "Layout":
        pelvis, last = model.body(LINKS[0]), model.joint(JOINT_NAMES[-1])
        root = model.joint(pelvis.jntadr[0])
        tops = [model.body(index) for index in range(1, model.nbody) if model.body_parentid[index] == 0]
        return cls(
            slice(pelvis.id, model.body(LINKS[-1]).id + 1),
            slice(int(root.qposadr[0]), int(last.qposadr[0]) + 1),
            slice(int(root.dofadr[0]), int(last.dofadr[0]) + 1),
            {body.name: _prop(model, body.name) for body in tops if body.id != pelvis.id},
        )


def sensor_span(model: mujoco.MjModel, first: str, last: str | None = None) -> slice:
    """The part of `sensordata` from the sensor `first` to the end of `last`, or of `first`."""
    end = model.sensor(last or first)
    return slice(int(model.sensor(first).adr[0]), int(end.adr[0] + end.dim[0]))


def contact_span(model: mujoco.MjModel, thing: str) -> slice:
    """The part of `sensordata` that counts each link's contacts with a prop, or with the "floor"."""
    return sensor_span(model, f"{LINKS[0]}_on_{thing}", f"{LINKS[-1]}_on_{thing}")


def _prop(model: mujoco.MjModel, name: str) -> PropLayout:
    body, qpos = model.body(name), None
    if body.jntnum[0] and model.jnt_type[body.jntadr[0]] == mujoco.mjtJoint.mjJNT_FREE:
        first = int(model.jnt_qposadr[body.jntadr[0]])
        qpos = slice(first, first + 7)
    linear, angular, ground = (
        sensor_span(model, f"{name}_{what}") for what in ("velocity", "angular_velocity", "on_floor")
    )
    return PropLayout(body.id, qpos, linear, angular, contact_span(model, name), ground)
