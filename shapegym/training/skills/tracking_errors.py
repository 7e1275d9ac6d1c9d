"""How far bodies are from their clips: the measures behind the tracking reward, and behind losing a clip."""

from typing import NamedTuple

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, HEAD, LEFT_FOOT, PELVIS, RIGHT_FOOT, TORSO
from shapegym.body.model import Sizes
from shapegym.body.solids import HEAD_TOP
from shapegym.sim.state import Array, State
from shapegym.tasks.reference import Reference
from shapegym.training.skills.playlist import of_hinges

_TRUNK, _FEET = [PELVIS, TORSO, HEAD], [LEFT_FOOT, RIGHT_FOOT]
_BASE_STATURE = 1.65


def relative_size(body: Sizes) -> Array:
    """(N,) about the body's stature over the base body's."""
    return (body.pelvis_height + HEAD_TOP) / _BASE_STATURE


class Errors(NamedTuple):
    """The simulation's value less the clip's, for N bodies in their clips' coordinates."""

    pose: np.ndarray  # (N, 15, 3) of the links, relative to the pelvis
    joint_angles: np.ndarray  # (N, 28)
    pelvis: np.ndarray  # (N, 3)
    heights: np.ndarray  # (N, 15)
    orientation: np.ndarray  # (N, 3, 3) of the pelvis's rotation matrix
    link_velocity: np.ndarray  # (N, 15, 3)
    foot_slip: np.ndarray  # (N, 2, 2) the horizontal velocity of feet that have more than one contact
    correction: np.ndarray  # (N, 28) of the PD targets

    @classmethod
    def of(cls, state: State, link_velocity: np.ndarray, reference: Reference, frames: np.ndarray) -> "Errors":
        """`link_velocity` (N, 15, 3) is over the step that has just ended, at `frames` (N,)."""
        qpos, links = reference.qpos[frames], reference.links[frames]
        pelvis = state.pelvis_position - qpos[:, :3]
        pose = state.link_position - state.pelvis_position[:, None] - links
        wanted_velocity = (links - reference.links[frames - 1]) * CONTROL_HZ + reference.qvel[frames, None, :3]
        return cls(
            pose=pose,
            joint_angles=state.angles - of_hinges(qpos),
            pelvis=pelvis,
            heights=pose[:, :, 2] + pelvis[:, 2:],
            orientation=state.link_rotation[:, PELVIS] - reference.rotation[frames],
            link_velocity=link_velocity - wanted_velocity,
            foot_slip=link_velocity[:, _FEET, :2] * (state.touching[:, _FEET, None] > 1),
            correction=state.target - of_hinges(qpos),
        )

    @property
    def mean_link_error(self) -> np.ndarray:
        """(N,) metres, relative to the pelvis."""
        return np.linalg.norm(self.pose, axis=-1).mean(axis=1)

    def reward_terms(self, body: Sizes, previous_correction: np.ndarray) -> dict[str, np.ndarray]:
        """Each is 1 for no error, and 1/2 when the error's root mean square is at its scale here."""
        size = relative_size(body)
        scaled = {
            "pose": (self.pose, 0.035 * size),
            "joint_angles": (self.joint_angles, 0.17),
            "ground_position": (self.pelvis[:, :2], 0.1 * size),
            "trunk_height": (self.heights[:, _TRUNK], 0.04 * size),
            "foot_height": (self.heights[:, _FEET], 0.02 * body.legs),
            "orientation": (self.orientation, 0.1),
            "link_velocity": (self.link_velocity, 0.2 * np.sqrt(size)),
            "foot_slip": (self.foot_slip, 0.15),
            "smoothness": (self.correction - previous_correction, 0.15),
        }
        return {name: 1 / (1 + _mean_square(error) / scale**2) for name, (error, scale) in scaled.items()}

    def lost(self, slack: np.ndarray) -> np.ndarray:
        """(N,) bool: too far off to find the clip again. `slack` (N,) is a factor on every distance allowed."""
        return (
            (self.mean_link_error > 0.25 * slack)
            | (np.linalg.norm(self.pelvis, axis=1) > 0.55 * slack)
            | (np.abs(self.heights[:, _TRUNK]).max(axis=1) > 0.23 * slack)
            | (np.abs(self.orientation).max(axis=(1, 2)) > 1.3)  # facing the wrong way
        )


def _mean_square(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    return np.vecdot(flat, flat) / flat.shape[1]
