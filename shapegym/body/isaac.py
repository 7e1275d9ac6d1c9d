"""A body as the plain MJCF that the importer of Isaac Sim and Isaac Lab reads."""

import xml.etree.ElementTree as ET
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from shapegym.body import geometry
from shapegym.body.anatomy import JOINTS
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape


def _add(parent: ET.Element, tag: str, **attributes: Any) -> ET.Element:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else " ".join(f"{x:.12g}" for x in np.ravel(value).round(14) + 0.0)

    return ET.SubElement(parent, tag, {name: text(value) for name, value in attributes.items()})


def _frame(link: str) -> Rotation:
    """The turn of a link's frame that puts each of its hinges on a positive axis.

    Isaac Sim merges a link's hinges into one joint in the first one's frame, which reverses any on a negative axis.
    Turning the frame, unlike negating the axis, keeps the sign of the angle.
    """
    axes = [joint.axis for joint in JOINTS if joint.link == link]
    if len(axes) < 3:
        y, z = axes[0] if axes else (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
        return Rotation.from_matrix(np.column_stack([np.cross(y, z), y, z]))
    columns = np.column_stack(axes)
    return Rotation.from_matrix(columns if np.linalg.det(columns) > 0 else columns[:, [1, 0, 2]])


def isaac_mjcf(shape: BodyShape) -> str:
    """The body alone, with no defaults to inherit.

    The importer makes a drive only from a position actuator that has both `kp` and `kv`, so the damping is there.
    """
    model = build_body(shape).model
    root = ET.Element("mujoco", model=f"shapegym_{shape.label}".replace("-", "_").replace(".", "_"))
    _add(root, "compiler", angle="degree", inertiafromgeom="false")
    elements: dict[str | None, ET.Element] = {None: _add(root, "worldbody")}
    servos = _add(root, "actuator")
    for link in geometry.links(shape):
        compiled, into_link = model.body(link.name), _frame(link.name).inv()
        into_parent = _frame(link.parent or link.name).inv()
        turn = into_parent * Rotation.from_quat(compiled.quat, scalar_first=True) * into_link.inv()
        quat = turn.as_quat(canonical=True, scalar_first=True)
        body = _add(elements[link.parent], "body", name=link.name, pos=into_parent.apply(compiled.pos), quat=quat)
        elements[link.name] = body
        # Every link's principal axes are its frame's, in some order.
        inertia = (
            into_link * Rotation.from_quat(compiled.iquat, scalar_first=True)
        ).as_matrix() ** 2 @ compiled.inertia
        _add(body, "inertial", pos=into_link.apply(compiled.ipos), mass=compiled.mass, diaginertia=inertia)
        if link.parent is None:
            _add(body, "freejoint", name="root")
        for joint in (joint for joint in JOINTS if joint.link == link.name):
            hinge, servo = model.joint(joint.name), model.actuator(joint.name)
            limits = {"limited": "true", "range": np.degrees(hinge.range)}
            axis = into_link.apply(joint.axis)
            _add(body, "joint", name=joint.name, type="hinge", axis=axis, **limits, armature=hinge.armature)
            gains = {
                "kp": servo.gainprm[0],
                "kv": hinge.damping,
                "forcelimited": "true",
                "forcerange": servo.forcerange,
            }
            _add(servos, "position", name=joint.name, joint=joint.name, **gains)
        for index, solid in enumerate(link.solids):
            centre = into_link.apply(solid.centre)
            place = {"size": solid.size, "pos": centre}
            if solid.kind == "box":
                place["quat"] = into_link.as_quat(canonical=True, scalar_first=True)
            elif solid.kind == "capsule":
                half = solid.size[1] * into_link.apply(solid.axis)
                place = {"size": solid.size[:1], "fromto": (centre - half, centre + half)}
            _add(body, "geom", name=f"{link.name}{index or ''}", type=solid.kind, **place)
    ET.indent(root)
    return ET.tostring(root, encoding="unicode") + "\n"
