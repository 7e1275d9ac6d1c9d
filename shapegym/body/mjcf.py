"""A shape as self-contained MJCF: the body on a floor, with its PD servos and sensors."""

from collections.abc import Iterable
from html import escape
from math import sqrt

import numpy as np

from shapegym.body import geometry
from shapegym.body.anatomy import CONTROL_HZ, JOINTS, LINKS, SIDES, STANDING_POSE, SUBSTEPS, Joint
from shapegym.body.shape import BodyShape
from shapegym.body.solids import DENSITY, LEG_HEIGHT, Link, Vector
from shapegym.body.stance import crouch, greatest_bends, standing_height

_DAMPING_SECONDS = 0.04  # damping over stiffness, on the base body
_ARMATURE_SECONDS_SQUARED = 5e-5  # armature over stiffness
# A crouched leg carries the body on longer levers, and would sag until it toppled. Its hinges gain their own
# strength again for each this many degrees of the knee's crouch.
_BRACING = 25
_BASE_MASS, _BASE_STATURE = geometry.mass(BodyShape()), geometry.stature(BodyShape())


def _gains(joint: Joint, shape: BodyShape, weight: float, stature: float) -> tuple[float, float]:
    """A hinge's strength and its time scale, both relative to the base body's.

    Strength is the weight a hinge moves times the lever it moves it on. Time goes as a pendulum's period.
    """
    if joint.link == "head":
        return shape.girth**3, 1.0
    if joint.link == "torso":
        return weight * shape.torso, sqrt(shape.torso)
    side = SIDES.index(joint.link.partition("_")[0])
    if "arm" in joint.link:
        arm = shape.arm_scales[side]
        return weight * arm, sqrt(arm)
    legs = shape.leg_scales
    on_this_leg = stature + LEG_HEIGHT * (legs[side] - min(legs))
    return weight * (on_this_leg / _BASE_STATURE), sqrt(legs[side])


def _numbers(values: Iterable[float]) -> str:
    return " ".join(map("{:.12g}".format, values))


def body_mjcf(shape: BodyShape, integrator: str = "discrete") -> str:
    """The MJCF text that every environment simulates for `shape`."""
    if integrator not in SUBSTEPS:
        raise ValueError(f"integrator must be one of {', '.join(SUBSTEPS)}, not {integrator!r}")
    links = geometry.links(shape)
    weight, stature = geometry.mass(shape) / _BASE_MASS, geometry.stature(shape)
    hinges: dict[str, list[str]] = {link: [] for link in LINKS} | {"pelvis": ['<freejoint name="root"/>']}
    servos, turns = [], dict.fromkeys(LINKS, "")
    bends = np.degrees(crouch(shape)).tolist()
    for joint, bend, most in zip(JOINTS, bends, np.degrees(greatest_bends(shape)), strict=True):
        strength, slowness = _gains(joint, shape, weight, stature)
        low, high = joint.low, joint.high
        if bend:  # only ever a link's first hinge, so turning the link's frame comes to the same
            turns[joint.link] = f' axisangle="{_numbers((*joint.axis, bend))}"'
            low, high = low - bend, most - bend
            strength *= 1 + max(bends) / _BRACING
        stiffness, torque = joint.stiffness * strength, joint.torque * strength
        # Damping sits on the hinge, outside the torque limit: inside it, a saturated servo is unstable at 60 Hz.
        hinges[joint.link].append(
            f'<joint name="{joint.name}" axis="{_numbers(joint.axis)}" range="{low:.12g} {high:.12g}"'
            f' damping="{stiffness * _DAMPING_SECONDS * slowness:.12g}"'
            f' armature="{stiffness * _ARMATURE_SECONDS_SQUARED * slowness**2:.12g}"/>'
        )
        servos.append(
            f'<position name="{joint.name}" joint="{joint.name}" kp="{stiffness:.12g}"'
            f' forcerange="{_numbers((-torque, torque))}"/>'
        )

    def element(link: Link, offset: Vector) -> list[str]:
        solids = [
            f'<geom name="{link.name}{index or ""}" type="{solid.kind}" size="{_numbers(solid.size)}"'
            f' pos="{_numbers(solid.centre)}" zaxis="{_numbers(solid.axis)}"'
            + (f' mass="{solid.mass:.12g}"/>' if solid.mass else "/>")
            for index, solid in enumerate(link.solids)
        ]
        children = [line for child in links if child.parent == link.name for line in element(child, child.offset)]
        inside = [f"  {line}" for line in (*hinges[link.name], *solids, *children)]
        return [f'<body name="{link.name}" pos="{_numbers(offset)}"{turns[link.name]}>', *inside, "</body>"]

    contacts = [f'<contact name="{link}_on_floor" geom1="floor" body2="{link}" data="found"/>' for link in LINKS]
    line = "\n    "
    return f"""<mujoco model="shapegym humanoid: {escape(str(shape))}">
  <option timestep="{1 / (CONTROL_HZ * SUBSTEPS[integrator])!r}" integrator="{integrator}" tolerance="1e-4">
    <flag island="disable" midphase="disable"/>
  </option>
  <size memory="512K"/>
  <default>
    <geom density="{DENSITY:g}" condim="1" solimp="0.95 0.99 0.001" rgba="0.85 0.62 0.38 1"/>
    <joint solimplimit="0.95 0.99 0.001"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" condim="3" rgba="0.5 0.55 0.6 1"/>
    <light directional="true" pos="0 0 5" dir="-0.3 0.3 -1"/>
    {line.join(element(links[0], (0, 0, geometry.hip_height(shape))))}
  </worldbody>
  <actuator>
    {line.join(servos)}
  </actuator>
  <sensor>
    {line.join(contacts)}
    <subtreelinvel name="com_velocity" body="pelvis"/>
  </sensor>
  <keyframe>
    <key name="standing" qpos="{_numbers((0, 0, standing_height(shape), 1, 0, 0, 0, *STANDING_POSE))}"
         ctrl="{_numbers(STANDING_POSE)}"/>
  </keyframe>
</mujoco>
"""
