"""A motion for a body to follow, and what a follower is told about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco.batch import Batch

from shapegym.body import mirror
from shapegym.body.anatomy import CONTROL_HZ, PELVIS
from shapegym.body.model import Body
from shapegym.body.shape import BodyShape
from shapegym.sim.state import State
from shapegym.tasks.observation import EXTREMITIES, EXTREMITY_VECTORS

# Frames ahead that a follower sees.
LOOKAHEAD = {"next": 1, "soon": 5, "later": 12}
_AHEAD = np.array(list(LOOKAHEAD.values()))
#: How the blocks of `Reference.observe` mirror.
REFERENCE_MIRRORS = {
    "next_velocity": mirror.VECTOR,
    **{f"{when}_{name}": mirror.VECTOR for when in LOOKAHEAD for name in ("position", "forward", "up")},
    **{f"{when}_extremity_positions": EXTREMITY_VECTORS for when in LOOKAHEAD},
    **dict.fromkeys(("next_joint_angles", "soon_joint_angles"), mirror.HINGES),
}


@dataclass(frozen=True)
class Reference:
    """F frames at 30 Hz, as float32."""

    qpos: np.ndarray  # (F, 35)
    qvel: np.ndarray  # (F, 34) over the step that ends at each frame
    rotation: np.ndarray  # (F, 3, 3) of the pelvis
    links: np.ndarray  # (F, 15, 3) link positions minus the pelvis's, in world axes

    @classmethod
    def of(cls, body: Body, qpos: np.ndarray) -> "Reference":
        batch = Batch(body.model, len(qpos), 1)
        position, rotation = batch.bind("xpos")[:, 1:], batch.bind("xmat")[:, 1 + PELVIS].reshape(-1, 3, 3)
        batch.qpos[:] = qpos
        batch.forward(stage=mujoco.mjtStage.mjSTAGE_POS.value)
        turn = rotation[:-1].mT @ rotation[1:]
        spin = (turn - turn.mT)[:, (2, 0, 1), (1, 2, 0)] / 2
        change = np.diff(qpos, axis=0)
        qvel = CONTROL_HZ * np.hstack([change[:, :3], spin, change[:, 7:]])
        arrays = qpos, np.vstack([qvel[:1], qvel]), rotation, position - qpos[:, None, :3]
        return cls(*(array.astype(np.float32) for array in arrays))

    @classmethod
    def joined(cls, parts: Sequence["Reference"]) -> "Reference":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def observe(self, state: State, frames: np.ndarray) -> dict[str, np.ndarray]:
        """How the frames after `frames` (N,) differ from `state`: named blocks, with vectors in the pelvis's frame."""
        ahead = np.minimum(frames[:, None] + _AHEAD, len(self.qpos) - 1)
        qpos, origin = self.qpos[ahead], state.pelvis_position[:, None]
        vectors = np.empty((*ahead.shape, 3 + len(EXTREMITIES), 3), np.float32)
        vectors[:, :, 0] = qpos[..., :3] - origin
        vectors[:, :, 1:3] = self.rotation[ahead].mT[:, :, ::2]
        own = state.link_position[:, EXTREMITIES] - origin
        vectors[:, :, 3:] = self.links[ahead[..., None], EXTREMITIES] - own[:, None]
        local = state.in_pelvis_frame(vectors.reshape(len(frames), -1, 3)).reshape(vectors.shape)
        blocks = {"next_velocity": state.in_pelvis_frame(self.qvel[ahead[:, 0], :3] - state.qvel[:, :3])}
        for index, when in enumerate(LOOKAHEAD):
            for row, name in enumerate(("position", "forward", "up")):
                blocks[f"{when}_{name}"] = local[:, index, row]
            blocks[f"{when}_extremity_positions"] = local[:, index, 3:].reshape(len(frames), -1)
            if when != "later":
                blocks[f"{when}_joint_angles"] = qpos[:, index, 7:] - state.angles
        return blocks


def natural_pace(shape: BodyShape) -> float:
    """Long legs swing slowly, as a pendulum does. Short ones keep the captured pace, which their torso sets."""
    return min(1.0, shape.legs**-0.5)


def retimed(qpos: np.ndarray, rate: float) -> np.ndarray:
    """Played at `rate` times its speed, with the capture's frame-to-frame noise smoothed away."""
    from scipy.interpolate import CubicSpline  # slow to import, and only clips need it
    from scipy.ndimage import gaussian_filter1d

    mirrored_ends = np.pad(qpos, ((4, 4), (0, 0)), "reflect", reflect_type="odd")
    smooth = gaussian_filter1d(mirrored_ends, 1.0, axis=0)[4:-4]
    result = CubicSpline(np.arange(len(qpos)), smooth)(np.arange(0, len(qpos) - 1, rate))
    result[:, 3:7] /= np.linalg.norm(result[:, 3:7], axis=1, keepdims=True)
    return result
