"""What a body that follows a clip is told about it.

Vectors are in the heading frame: Z is up, and X is where the pelvis faces. Lengths are in units that grow with the
body's stature, a metre on the base body, and speeds in units that grow with its square root.
"""

import numpy as np

from shapegym.body import mirror
from shapegym.body.anatomy import CONTROL_HZ, PELVIS, TORSO
from shapegym.body.geometry import stature
from shapegym.body.shape import BodyShape
from shapegym.motions.table import FEET, FrameTable
from shapegym.sim.state import State
from shapegym.tasks.observation import EXTREMITIES, EXTREMITY_VECTORS

BASE_STATURE = stature(BodyShape())
AHEAD = (4, 8, 13, 20, 30)  # frames
_FRAMES = np.array([0, 1, 2, *AHEAD])
_EXTREMITIES = np.array(EXTREMITIES)
# A reference that is further off, or turned further, is shown as if it were only this far. A body that has fallen
# behind then sees nothing unfamiliar, and keeps closing the gap.
_MOST_DISTANCE, _MOST_TURN = 0.5, 1.2
#: How the blocks of `observe_reference` mirror.
TRACK_MIRRORS = {
    **dict.fromkeys(("reference_offset", "travel_velocity", "next_travel_velocity"), mirror.VECTOR),
    **dict.fromkeys(("pelvis_axes", "torso_axes", "next_pelvis_axes", "ahead_pelvis_axes"), mirror.VECTOR),
    "ahead_travel_vector_list": mirror.VECTOR,
    **dict.fromkeys(("toe_vector_pairs", "sole_vector_pairs", "next_toe_vector_pairs"), mirror.pair(mirror.VECTOR)),
    **dict.fromkeys(("foot_velocity_vector_pairs", "ahead_foot_vector_pairs"), mirror.pair(mirror.VECTOR)),
    **dict.fromkeys(("balance_extremity_positions", "next_balance_extremity_positions"), EXTREMITY_VECTORS),
    **dict.fromkeys(("corner_number_pairs", "clearance_number_pairs"), mirror.pair()),
    "next_angular_velocity": mirror.ANGULAR,
    **dict.fromkeys(("next_joint_angles", "next_joint_speeds", "soon_joint_angles"), mirror.HINGES),
    **dict.fromkeys(("time_left", "rising"), mirror.SCALAR),
}


def _about_z(angle: np.ndarray) -> np.ndarray:
    rotation = np.zeros((len(angle), 3, 3), np.float32)
    cos, sin = np.cos(angle), np.sin(angle)
    rotation[:, 0, 0] = rotation[:, 1, 1] = cos
    rotation[:, 0, 1], rotation[:, 1, 0], rotation[:, 2, 2] = -sin, sin, 1.0
    return rotation


def _yaw(rotation: np.ndarray) -> np.ndarray:
    """The twist about Z of (N, 3, 3) rotations, which is defined for a lying body too."""
    return np.arctan2(rotation[:, 1, 0] - rotation[:, 0, 1], rotation[:, 0, 0] + rotation[:, 1, 1])


def _turned(vectors: dict[str, np.ndarray], rotation: np.ndarray) -> dict[str, np.ndarray]:
    """Named world vectors (N, k, 3) as (N, 3 k) in the frames `rotation`, with one matrix product."""
    local = (np.concatenate(list(vectors.values()), axis=1, dtype=np.float32) @ rotation).reshape(len(rotation), -1)
    blocks, end = {}, 0
    for name, block in vectors.items():
        start, end = end, end + 3 * block.shape[1]
        blocks[name] = local[:, start:end]
    return blocks


def observe_reference(state: State, table: FrameTable) -> dict[str, np.ndarray]:
    memory, count = state.memory, len(state.qpos)
    run, frame = memory["run"], memory["frame"]
    frames = table(run[:, None], frame[:, None] + _FRAMES)
    now, following, ahead = frames[:, 0], frames[:, 1], frames[:, 3:]
    left = table.last[run] - frame
    per_length = (BASE_STATURE / memory["stature"]).astype(np.float32)[:, None, None]
    per_speed, com, rotations = np.sqrt(per_length), state.com[:, None], state.link_rotation

    heading, turn = _yaw(rotations[:, PELVIS]), _yaw(now["rotation"] @ rotations[:, PELVIS].mT)
    gap = (now["com"][:, None] - com) * per_length
    gap[..., :2] *= _MOST_DISTANCE / np.maximum(state.norm(gap[..., :2]), _MOST_DISTANCE)[..., None]
    own = _turned(
        {
            "reference_offset": gap,
            "travel_velocity": state.com_velocity[:, None] * per_speed,
            "pelvis_axes": rotations[:, PELVIS].mT[:, ::2],
            "torso_axes": rotations[:, TORSO].mT[:, ::2],
            "toe_vector_pairs": rotations[:, FEET, :, 0],
            "sole_vector_pairs": rotations[:, FEET, :, 2],
            "foot_velocity_vector_pairs": memory["link_velocity"][:, FEET] * per_speed,
            "balance_extremity_positions": (state.link_position[:, _EXTREMITIES] - com) * per_length,
        },
        _about_z(heading),
    )
    # The mean velocity from now to each frame, which does not fall to nothing where a clip is cut off.
    seconds = np.minimum(_FRAMES[1:], np.maximum(left, 1)[:, None]).astype(np.float32) / CONTROL_HZ
    travel = (frames["com"][:, 1:] - now["com"][:, None]) * (per_speed / seconds[..., None])
    feet = (ahead["links"][:, :, FEET] - ahead["com"][:, :, None]).reshape(count, -1, 3) * per_length
    shown = _turned(
        {
            "next_travel_velocity": travel[:, :1],
            "next_pelvis_axes": following["rotation"].mT[:, ::2],
            "next_toe_vector_pairs": following["toes"],
            "next_balance_extremity_positions": (following["links"][:, _EXTREMITIES] - following["com"][:, None])
            * per_length,
            "ahead_travel_vector_list": travel[:, 2:],
            "ahead_pelvis_axes": ahead["rotation"].mT[:, :, ::2].reshape(count, -1, 3),
            "ahead_foot_vector_pairs": feet,
        },
        _about_z(heading + turn - turn.clip(-_MOST_TURN, _MOST_TURN)),
    )
    for name in own.keys() & {name.removeprefix("next_") for name in shown}:
        shown[f"next_{name}"] -= own[name]
    clearance = frames["clearance"][:, 1:] / (0.03 * state.body.legs[:, None, None])
    return {
        **own,
        **shown,
        "corner_number_pairs": state.touching[:, FEET],
        "clearance_number_pairs": (clearance / (1 + np.abs(clearance))).reshape(count, -1),
        "next_angular_velocity": frames["qvel"][:, 2, 3:6] - state.qvel[:, 3:6],
        "next_joint_angles": following["qpos"][:, 7:] - state.angles,
        "next_joint_speeds": frames["qvel"][:, 2, 6:],
        "soon_joint_angles": ahead["qpos"][:, 0, 7:] - following["qpos"][:, 7:],
        "time_left": left.clip(0, AHEAD[-1])[:, None] / CONTROL_HZ,
        "rising": memory["rising"][:, None] > 0,
    }
