"""Playing a captured clip on any body through a skill embedding."""

import os
from dataclasses import dataclass

import numpy as np

from avatar.motion import Motion
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.policies.skills import HOLD, Skills
from shapegym.sim.cpu import ALL, Simulations
from shapegym.tasks.reference import Reference, natural_pace, retimed


@dataclass(frozen=True)
class Imitation:
    """A simulated performance of T frames at 30 Hz."""

    latents: np.ndarray  # (ceil((T - 1) / 5), size), each held for five steps
    qpos: np.ndarray  # (T, 35)
    reference: np.ndarray  # (T, 35) the clip, retargeted and at this body's pace
    link_error: np.ndarray  # (T,) mean distance in the world between the links and the reference's, in metres


def imitate(
    motion: Motion, shape: BodyShape | None = None, skills: str | os.PathLike[str] | Skills = "universal"
) -> Imitation:
    """Encode `motion` into latents as a body follows it in simulation, from the clip's first pose.

    Each latent also corrects the errors so far, so the sequence suits this body and start only: encode again for
    another. Legs longer than the base body's play the clip slower, by the square root of their scale.
    """
    from shapegym.body.retarget import retarget  # brings in scipy

    embedding, body = Skills.of(skills), build_body(shape or BodyShape())
    if motion.duration < 0.5:
        raise ValueError(f"The clip lasts {motion.duration:.2f} s; it must last at least 0.5 s")
    reference = Reference.of(body, retimed(retarget(motion, body.shape), natural_pace(body.shape)))
    sim = Simulations([body])
    sim.place(np.arange(1), reference.qpos[:1], reference.qvel[:1])
    latents, qpos, links = [], [sim.qpos[0].copy()], [sim.state().link_position[0].copy()]
    for frame in range(len(reference.qpos) - 1):
        if frame % HOLD == 0:
            latents.append(embedding.encode(sim.state(), reference, np.array([frame])))
        if sim.step(ALL, STANDING_POSE + ACTION_SCALE * embedding.decode(sim.state(), latents[-1]))[0]:
            raise ValueError(f"The simulation diverged at frame {frame} of the clip")
        qpos.append(sim.qpos[0].copy())
        links.append(sim.state().link_position[0].copy())
    error = np.linalg.norm(links - (reference.links + reference.qpos[:, None, :3]), axis=2).mean(axis=1)
    return Imitation(np.concatenate(latents), np.array(qpos), reference.qpos, error)
