"""Simulating a whole clip on any body, by a tracker or through a skill embedding."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from avatar.motion import Motion
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.shape import BodyShape
from shapegym.envs.policy import SHIPPED, Policy
from shapegym.envs.registry import id_of
from shapegym.evaluation.rollout import Actor, Recorder, finish_episodes, resolve_policy, start_episodes
from shapegym.motions.clips import Clip
from shapegym.policies.skills import HOLD, UNIVERSAL, Skills
from shapegym.sim.cpu import Rows
from shapegym.sim.dynamics import Dynamics
from shapegym.tasks.track import Piece, Track

TRACKER = SHIPPED / "track" / "tracker.onnx"


@dataclass(frozen=True)
class Imitation:
    """A simulated performance of T frames at 30 Hz."""

    latents: np.ndarray | None  #: (ceil((T - 1) / 5), size), each held for five steps; None from a tracker
    qpos: np.ndarray  #: (T, 35)
    reference: np.ndarray  #: (T, 35) the clip, retargeted and at this body's pace
    link_error: np.ndarray  #: (T,) mean distance in the world between the links and the reference's, in metres
    lost_at: float | None  #: the second at which that first exceeded 0.3 of the body's stature, if it did


@overload
def imitate(
    motion: Motion,
    shape: BodyShape | None = ...,
    skills: str | os.PathLike[str] | Skills | None = ...,
    *,
    tracker: str | os.PathLike[str] | Policy = ...,
) -> Imitation: ...
@overload
def imitate(
    motion: Sequence[Motion],
    shape: BodyShape | None = ...,
    skills: str | os.PathLike[str] | Skills | None = ...,
    *,
    tracker: str | os.PathLike[str] | Policy = ...,
) -> list[Imitation]: ...
def imitate(
    motion: Motion | Sequence[Motion],
    shape: BodyShape | None = None,
    skills: str | os.PathLike[str] | Skills | None = UNIVERSAL,
    *,
    tracker: str | os.PathLike[str] | Policy = TRACKER,
) -> Imitation | list[Imitation]:
    """Have a body follow `motion` in simulation, from the clip's first pose to its end, even if it is lost on the way.

    With `skills`, it acts through that embedding's latents. Each also corrects the errors so far, so the sequence
    suits this body and start only: encode again for another. With `skills=None`, `tracker` acts directly.
    Legs longer than the base body's play the clip slower, by the square root of their scale.

    A list of motions gives a list of results. They are simulated together, which is several times faster than a loop.
    """
    motions = list(motion) if isinstance(motion, list | tuple) and motion else [motion]
    clips = []
    for index, each in enumerate(motions):
        if not isinstance(each, Motion):
            raise ValueError(f"motion must be a Motion, such as avatar.read_motion gives, or a list, not {each!r}")
        clips.append(Clip.of(each, "The clip" if each is motion else f"Clip {index}"))
    if skills is not None and tracker is not TRACKER:
        raise ValueError("A tracker acts without skills: give skills=None with it")
    follower = resolve_policy(tracker, id_of(Track))[0] if skills is None else Skills.of(skills)
    results = follow([(shape or BodyShape(), clip) for clip in clips], follower)
    return results[0] if isinstance(motion, Motion) else results


def follow(
    cases: Sequence[tuple[BodyShape, Clip]], follower: Actor | Skills, dynamics: Dynamics | None = None
) -> list[Imitation]:
    """Each body's performance of its clip, simulated as one batch."""
    decisions: list[np.ndarray] = []

    def encode(observation: np.ndarray) -> np.ndarray:
        assert isinstance(follower, Skills) and isinstance(task, Track)
        rows = batch.running_rows()
        state = batch.sim.state(rows)
        decisions.append(np.zeros((batch.count, follower.latent_size), np.float32))
        decisions[-1][rows] = follower.encode(state, task)
        return decisions[-1][rows]

    actor: Actor = encode if isinstance(follower, Skills) else follower
    options = {"skills": follower} if isinstance(follower, Skills) else {}
    numbered, pieces = [(shape, 0) for shape, _ in cases], [Piece(clip) for _, clip in cases]
    batch = start_episodes(
        actor, id_of(Track), numbered, 0, dealt=pieces, ends_when_lost=False, dynamics=dynamics, **options
    )
    task, memory = batch.task, batch.sim.memory
    assert isinstance(task, Track)
    recorder = Recorder(batch, memory["last_frame"].max())
    errors = np.zeros(recorder.reached.shape)

    def watch(rows: Rows) -> None:
        recorder(rows)
        errors[np.arange(batch.count)[rows], batch.clock[rows]] = memory["link_error"][rows]

    if len(diverged := np.flatnonzero(finish_episodes(actor, batch, watch).diverged)):
        frame, (shape, clip) = batch.clock[diverged[0]] - 1, cases[diverged[0]]
        raise ValueError(f"{clip.name} on {shape}: the simulation diverged at frame {frame} of the clip")
    latents = np.stack(decisions, axis=1) if decisions else None
    return [
        Imitation(
            None if latents is None else latents[row, : -(-steps // HOLD)],
            recorder.qpos[row, : steps + 1],
            task.table(memory["run"][row], np.arange(steps + 1))["qpos"].copy(),
            errors[row, : steps + 1],
            int(memory["lost_frame"][row]) / CONTROL_HZ or None,
        )
        for row, steps in enumerate(batch.clock)
    ]
