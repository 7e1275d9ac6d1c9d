"""What a policy's file says about the environment it acts in. docs/export.md explains each entry."""

from collections.abc import Iterable
from typing import Any

from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, JOINT_NAMES, LINKS, STANDING_POSE
from shapegym.body.model import CONDITIONING_SIZE, Sizes, build_body
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.shapes import Continuous
from shapegym.policies.residual import residual_of
from shapegym.policies.skills import HOLD, Skills


def policy_contract(env_id: str, episodes: Episodes) -> dict[str, Any]:
    """The contract of a policy that maps the observations of `episodes` to its actions."""
    base = build_body(BodyShape(), episodes.integrator).model
    return {
        "kind": "policy",
        "env_id": env_id,
        "integrator": episodes.integrator,
        "conditioning": episodes.conditioning,
        "skills": skills_entry(episodes.skills),
        "observation_layout": episodes.observation_layout,
        "shape_layout": list(Sizes._fields[:CONDITIONING_SIZE]),
        **trained_on(episodes.visited | episodes.distribution.support),
        "control_hz": CONTROL_HZ,
        "link_names": list(LINKS),
        "joint_names": list(JOINT_NAMES),
        "action_to_target": "target = target_offset + target_scale * action, in radians",
        "target_offset": STANDING_POSE.tolist(),
        "target_scale": ACTION_SCALE.tolist(),
        "servo": "torque = clip(stiffness * (target - angle), -torque_limit, torque_limit) - damping * speed",
        # Every other body's gains are in its MJCF.
        "base_body_gains": {
            "stiffness": base.actuator_gainprm[:, 0].tolist(),
            "damping": base.dof_damping[6:].tolist(),
            "armature": base.dof_armature[6:].tolist(),
            "torque_limit": base.actuator_forcerange[:, 1].tolist(),
        },
    }


def skills_entry(skills: Skills | None) -> dict[str, Any] | None:
    if skills is None:
        return None
    entry = {"name": skills.name, "fingerprint": skills.fingerprint, "hold_steps": HOLD}
    return entry | {"residual": residual} if (residual := residual_of(skills)) else entry


def shapes_of_stages(*stages: Iterable[Any]) -> list[Any]:
    """The `trained_shapes` of all these stages of training, each once."""
    return list({str(shape): shape for stage in stages for shape in stage}.values())


def trained_on(support: Iterable[BodyShape | Continuous]) -> dict[str, Any]:
    """`trained_shapes`, and `trained_ranges` as the smallest ranges that hold all the continuous ones."""
    shapes = sorted(each for each in support if isinstance(each, BodyShape))
    ends = [end for each in support if isinstance(each, Continuous) for end in (each.low, each.high)]
    ranges = {name: list(bounds) for name, bounds in Continuous.around(ends).ranges.items()} if ends else None
    return {
        "trained_shapes": [shape.to_json() for shape in shapes],
        "trained_ranges": ranges,
    }
