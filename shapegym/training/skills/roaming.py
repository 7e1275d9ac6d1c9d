"""The environment of ASE's objective: bodies act out random latents, with no clip to follow. It resets itself."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from shapegym.body.anatomy import PELVIS
from shapegym.body.mirror import ANGULAR, HINGES, SCALAR, VECTOR
from shapegym.body.model import Body
from shapegym.policies.skills import decoder_blocks
from shapegym.sim.simulators import MUJOCO, Engine
from shapegym.training.mirror import joined
from shapegym.training.skills.layouts import decoder_layout
from shapegym.training.skills.playlist import Playlist
from shapegym.training.skills.tracking import knock_down, servo

FRAMES = 10  # that the discriminator and the skill encoder see at once
#: A frame is the pelvis's height, up, velocity and angular velocity, then the hinges' angles.
MOTION_MIRROR = joined([SCALAR, VECTOR, VECTOR, ANGULAR, HINGES] * FRAMES)
_EPISODE_STEPS, _LONGEST_HOLD, _RECOVERY_STEPS = 300, 150, 210
_FALL_CHANCE = 0.1


def roaming_layout(latent_size: int) -> dict[str, int]:
    """`motion` is the body's last frames, and `captured` as many from a random place in its clips."""
    window = len(MOTION_MIRROR.order)
    return decoder_layout("universal") | {"latent": latent_size, "motion": window, "captured": window}


def _features(qpos: np.ndarray, qvel: np.ndarray, rotation: np.ndarray, height: np.ndarray) -> np.ndarray:
    velocity = (qvel[:, None, :3] @ rotation)[:, 0]
    return np.hstack([qpos[:, 2:3] / height[:, None], rotation[:, 2], velocity, qvel[:, 3:6], qpos[:, 7:]], dtype="f4")


class Roaming:
    """One simulation for each of `dealt`, an index into `bodies` and into the repertoires of `playlist`."""

    def __init__(
        self,
        bodies: Sequence[Body],
        dealt: np.ndarray,
        playlist: Playlist,
        latent_size: int,
        random: np.random.Generator,
        engine: Engine = MUJOCO,
    ) -> None:
        self._body, self._playlist, self._random = dealt, playlist, random
        self.sim = engine.simulate([bodies[index] for index in dealt], threads=1)
        reference, heights = playlist.reference, np.array([body.sizes.pelvis_height for body in bodies])
        self._captured = _features(reference.qpos, reference.qvel, reference.rotation, heights[playlist.body])
        self._motion = np.zeros((len(dealt), FRAMES, self._captured.shape[1]), np.float32)
        self._latent = np.zeros((len(dealt), latent_size), np.float32)
        self._age, self._hold, self._grace = np.zeros((3, len(dealt)), dtype=int)
        self.tally: Counter[str] = Counter()
        self._start(np.arange(len(dealt)))
        self._age[:] = random.integers(_EPISODE_STEPS, size=len(dealt))
        self._renew_latents()

    def observe(self) -> np.ndarray:
        captured = self._windows(self._playlist.draw(self._body, 1, rises=True, evenly=True)[:, 0])
        windows = (window.reshape(len(window), -1) for window in (self._motion, captured))
        return np.hstack([*decoder_blocks(self.sim.state()).values(), self._latent, *windows], dtype=np.float32)

    def step(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Apply PD targets (N, 28). Returns no rewards, which the learner gives, then as `Tracking.step`."""
        servo(self.sim, target)
        self._motion[:, :-1], self._motion[:, -1] = self._motion[:, 1:], self._sensed()
        self._age += 1
        self._hold -= 1
        failed = self.sim.state().fallen & (self._age > self._grace)
        truncated = (self._age >= _EPISODE_STEPS) & ~failed
        if (ended := failed | truncated).any():
            self.tally.update(roam=int(ended.sum()), roam_kept=int(truncated.sum()))
            self._start(np.flatnonzero(ended))
        self._renew_latents()
        return np.zeros(len(target)), failed, truncated

    def _sensed(self) -> np.ndarray:
        state = self.sim.state()
        return _features(state.qpos, state.qvel, state.link_rotation[:, PELVIS], state.body.pelvis_height)

    def _windows(self, frames: np.ndarray) -> np.ndarray:
        first = self._playlist.first[self._playlist.segment[frames], None]
        return self._captured[np.maximum(frames[:, None] + np.arange(1 - FRAMES, 1), first)]

    def _renew_latents(self) -> None:
        due = np.flatnonzero(self._hold <= 0)
        latents = self._random.normal(size=self._latent[due].shape)
        self._latent[due] = latents / np.linalg.norm(latents, axis=1, keepdims=True)
        self._hold[due] = self._random.integers(1, _LONGEST_HOLD + 1, len(due))

    def _start(self, rows: np.ndarray) -> None:
        playlist, reference = self._playlist, self._playlist.reference
        frames = playlist.draw(self._body[rows], 1, rises=True, evenly=True)[:, 0]
        self.sim.place(rows, reference.qpos[frames], reference.qvel[frames])
        self._motion[rows] = self._windows(frames)
        falls = self._random.random(len(rows)) < _FALL_CHANCE
        if falls.any():
            knock_down(self.sim, rows[falls], self._random)
            self._motion[rows[falls]] = self._sensed()[rows[falls], None]
        self._age[rows] = self._hold[rows] = 0
        self._grace[rows] = _RECOVERY_STEPS * (falls | playlist.on_ground[frames])
