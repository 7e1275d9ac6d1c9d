"""What every agent senses of its own body."""

from collections.abc import Mapping

import numpy as np

from shapegym.body import mirror
from shapegym.body.anatomy import HEAD, LEFT_FOOT, LEFT_HAND, PELVIS, RIGHT_FOOT, RIGHT_HAND
from shapegym.body.model import CONDITIONING_SIZE, Sizes
from shapegym.sim.state import Array, State

EXTREMITIES = (HEAD, LEFT_HAND, RIGHT_HAND, LEFT_FOOT, RIGHT_FOOT)
_EXTREMITY_INDICES = np.array(EXTREMITIES)
EXTREMITY_VECTORS = mirror.per_link(EXTREMITIES, mirror.VECTOR)
#: How the blocks of `observe_body`, and the conditioning vector, mirror.
BODY_MIRRORS = {
    **dict.fromkeys(("pelvis_height", "shape"), mirror.SCALAR),
    **dict.fromkeys(("up", "pelvis_velocity", "com_position", "com_velocity"), mirror.VECTOR),
    **dict.fromkeys(("joint_angles", "joint_speeds", "joint_targets"), mirror.HINGES),
    "pelvis_angular_velocity": mirror.ANGULAR,
    "extremity_positions": EXTREMITY_VECTORS,
    "extremity_heights": mirror.per_link(EXTREMITIES),
    "foot_contacts": mirror.pair(),
}


def observe_body(state: State) -> dict[str, Array]:
    """Named (N, k) blocks in SI units. Vectors are in the pelvis's frame, and positions are from its origin."""
    xp = state.xp
    origin = state.pelvis_position
    extremities = xp.take(state.link_position, xp.asarray(_EXTREMITY_INDICES), axis=1)
    motion = (state.qvel[:, None, :3], (state.com - origin)[:, None, :], state.com_velocity[:, None, :])
    local = state.in_pelvis_frame(xp.concat([*motion, extremities - origin[:, None, :]], axis=1))
    return {
        "pelvis_height": state.height[:, None],
        "up": state.link_rotation[:, PELVIS, 2, :],
        "pelvis_velocity": local[:, 0, :],
        "pelvis_angular_velocity": state.qvel[:, 3:6],
        "com_position": local[:, 1, :],
        "com_velocity": local[:, 2, :],
        "joint_angles": state.angles,
        "joint_speeds": state.speeds,
        "extremity_positions": xp.reshape(local[:, 3:, :], (origin.shape[0], 3 * len(EXTREMITIES))),
        "extremity_heights": state.height_of(extremities),
        "foot_contacts": state.touching[:, LEFT_FOOT :: RIGHT_FOOT - LEFT_FOOT] > 0,
        "joint_targets": state.target,
    }


def conditioning_vector(body: Sizes) -> Array:
    """(N, 8): legs, arms, the lengths of thigh, shin, upper arm, forearm and torso, and mass."""
    xp = body.legs.__array_namespace__()
    return xp.reshape(xp.concat(body[:CONDITIONING_SIZE]), (CONDITIONING_SIZE, body.legs.shape[0])).T


def named_blocks(observation: np.ndarray, layout: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Observations (N, size) cut into the (N, width) blocks of `layout`."""
    return dict(zip(layout, np.split(observation, np.cumsum(list(layout.values()))[:-1], axis=1), strict=True))
