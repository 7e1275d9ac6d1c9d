"""The task of ASE's objective: bodies act out random latents, with no clip to follow."""

from collections import Counter
from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, PELVIS
from shapegym.body.mirror import ANGULAR, HINGES, SCALAR, VECTOR
from shapegym.envs.transition import Transition
from shapegym.sim.state import Array, Memory, State
from shapegym.tasks.draws import Noise, Random
from shapegym.tasks.observation import conditioning_vector
from shapegym.tasks.task import Bodies, Start, Task
from shapegym.training.mirror import joined
from shapegym.training.skills.layouts import decoder_layout
from shapegym.training.skills.playlist import of_hinges
from shapegym.training.skills.starts import Starts

FRAMES = 10  # that the discriminator and the skill encoder see at once
#: A frame is the pelvis's height, up, velocity and angular velocity, then the hinges' angles.
MOTION_MIRROR = joined([SCALAR, VECTOR, VECTOR, ANGULAR, HINGES] * FRAMES)
_LONGEST_HOLD, _RECOVERY_STEPS = 150, 210
_FALL_CHANCE = 0.1


def random_latents_layout(latent_size: int) -> dict[str, int]:
    """`motion` is the body's last frames, and `captured` as many from a random place in its clips."""
    window = len(MOTION_MIRROR.order)
    return decoder_layout("universal") | {"latent": latent_size, "motion": window, "captured": window}


def _features(qpos: np.ndarray, qvel: np.ndarray, rotation: np.ndarray, height: np.ndarray) -> np.ndarray:
    velocity = (qvel[:, None, :3] @ rotation)[:, 0]
    parts = qpos[:, 2:3] / height[:, None], rotation[:, 2], velocity, qvel[:, 3:6], of_hinges(qpos)
    return np.hstack(parts, dtype=np.float32)


def _sensed(state: State) -> np.ndarray:
    return _features(state.qpos, state.qvel, state.link_rotation[:, PELVIS], state.body.pelvis_height)


class RandomLatents(Task):
    """An episode fails when the body falls, unless it began on the ground and still has time to get up.

    The learner replaces its reward with the scores that the discriminator and the skill encoder give `motion`.
    """

    usual_steps = 10 * CONTROL_HZ
    episode_seconds = usual_steps / CONTROL_HZ
    reward_weights = MappingProxyType({"standing": 1.0})

    def __init__(self, starts: Starts, latent_size: int) -> None:
        self._starts, self._playlist, self._generator = starts, starts.playlist, starts.generator
        reference, heights = self._playlist.reference, np.array([body.sizes.pelvis_height for body in starts.bodies])
        self._captured = _features(reference.qpos, reference.qvel, reference.rotation, heights[self._playlist.body])
        self.memory = {
            "row": np.array(0),
            "latent": np.zeros(latent_size, np.float32),
            "hold": np.array(0),  # steps until the next latent
            "grace": np.array(0),  # and for which it cannot fail
            "motion": np.zeros((FRAMES, self._captured.shape[1]), np.float32),
            "captured_frame": np.array(0),
        }

    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        rows, reference = body.rows, self._playlist.reference
        frames, captured = (self._starts.frames(rows, evenly=True) for _ in range(2))
        qpos, qvel, motion = reference.qpos[frames].astype(float), reference.qvel[frames], self._windows(frames)
        falls = self._generator.random(len(rows)) < _FALL_CHANCE
        if falls.any():
            fallen = self._starts.fallen(rows[falls])
            qpos[falls], qvel[falls], motion[falls] = fallen.qpos, 0.0, _sensed(fallen)[:, None]
        latent, hold = self._latents(len(rows))
        memory = {"row": rows, "latent": latent, "hold": hold, "motion": motion, "captured_frame": captured}
        grace = _RECOVERY_STEPS * (falls | self._playlist.on_ground[frames])
        return Start(qpos, qvel=qvel, memory=memory | {"grace": grace})

    def _latents(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points of the unit sphere, and the steps for which each holds."""
        latents = self._generator.normal(size=(count, len(self.memory["latent"])))
        holds = self._generator.integers(1, _LONGEST_HOLD + 1, count)
        return latents / np.linalg.norm(latents, axis=1, keepdims=True), holds

    def _windows(self, frames: np.ndarray) -> np.ndarray:
        first = self._playlist.first[self._playlist.segment[frames], None]
        return self._captured[np.maximum(frames[:, None] + np.arange(1 - FRAMES, 1), first)]

    def advance(self, state: State, noise: Noise) -> Memory:
        memory = state.memory
        latent, hold = memory["latent"].copy(), memory["hold"] - 1
        due = np.flatnonzero(hold <= 0)
        latent[due], hold[due] = self._latents(len(due))
        return {
            "latent": latent,
            "hold": hold,
            "grace": memory["grace"] - 1,
            "motion": np.concatenate([memory["motion"][:, 1:], _sensed(state)[:, None]], axis=1),
            "captured_frame": self._starts.frames(memory["row"], evenly=True),
        }

    def observe(self, state: State) -> dict[str, Array]:
        """With the body's own blocks, these are `random_latents_layout`."""
        memory, count = state.memory, len(state.qpos)
        return {
            "measurements": conditioning_vector(state.body),
            "latent": memory["latent"],
            "motion": memory["motion"].reshape(count, -1),
            "captured": self._windows(memory["captured_frame"]).reshape(count, -1),
        }

    def reward_terms(self, state: State) -> dict[str, Array]:
        return {"standing": state.standing}

    def goal_reached(self, state: State) -> Array:
        return ~state.fallen

    def failed(self, state: State) -> Array:
        return state.fallen & (state.memory["grace"] < 0)

    def record(self, state: State, step: Transition) -> Counter[str]:
        """The sums of a step of the whole batch, for the learning curve."""
        return Counter(random=int((step.terminated | step.truncated).sum()), random_kept=int(step.truncated.sum()))
