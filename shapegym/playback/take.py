"""A take is one body's movement, recorded so that it can be shown."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt
from pathlib import Path
from typing import TYPE_CHECKING

import mujoco
import numpy as np

import avatar
from avatar.motion import Motion
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.model import build_body
from shapegym.body.motion import as_motion
from shapegym.body.shape import BodyShape
from shapegym.envs.policy import Policy
from shapegym.evaluation.imitation import follow
from shapegym.evaluation.rollout import PolicyLike, Recorder, finish_episodes, resolve_policy, start_episodes
from shapegym.motions.clips import Clip
from shapegym.policies.skills import Skills
from shapegym.render.scene import Figure
from shapegym.render.scenery import terrain_size
from shapegym.sim.dynamics import Dynamics
from shapegym.sim.scene import Scenery, is_aloft

if TYPE_CHECKING:
    from avatar.gltf.character import Character
    from avatar.runtime.skin import Skin

_MOST_ABREAST = 7


@dataclass(frozen=True)
class Take:
    shape: BodyShape
    qpos: np.ndarray  # (T, 35) at 30 Hz
    goal: np.ndarray | None = None  # (3,)
    reached: np.ndarray | None = None  # (T,) whether the goal condition held
    outcome: str = ""
    skin: "Skin | None" = None  # drawn in place of the mannequin
    character: "Character | None" = None  # the rig that `skin` came from
    scenery: Sequence[Scenery] = ()  # (T,) for a task with a scene
    arrows: Sequence[np.ndarray] = ()  # (T,) of (K, 3), for a task with commands

    def dressed(self, character: "Character | None" = None, among: int = 1) -> "Take":
        """The same take in a rigged character's skin, or in the body's own, which is coarser `among` many bodies."""
        from shapegym.body.skin import DRAWN, body_skin, character_skin

        spacing = DRAWN * min(max(among / _MOST_ABREAST, 1), 2)
        skin = body_skin(self.shape, spacing) if character is None else character_skin(character, self.shape)
        return replace(self, skin=skin, character=character)

    def motion(self) -> Motion:
        """The movement on the avatar's skeleton, with this body's proportions."""
        return as_motion(self.shape, self.qpos)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the motion (.bvh, .npz), or the skin or character performing it (.glb)."""
        if Path(path).suffix.lower() != ".glb":
            avatar.write_motion(self.motion(), path)
        elif self.character is not None:
            avatar.write_animation(self.character, self.character.retarget(self.motion()), path)
        else:
            from shapegym.body.skin import body_skin

            avatar.write_animation(body_skin(self.shape), self.motion(), path)

    def figure(self, frame: int, colour: int = 0) -> Figure:
        """The body at `frame`, or as it ended."""
        frame = min(frame, len(self.qpos) - 1)
        reached = self.reached is not None and bool(self.reached[frame])
        around = self._scenery(frame), self.arrows[frame] if self.arrows else None
        return Figure(self.shape, self.qpos[frame], self.goal, reached, colour, self.skin, *around)

    def _scenery(self, frame: int) -> Scenery | None:
        return self.scenery[frame] if self.scenery else None

    def moved(self, turn: float, x: float = 0.0, y: float = 0.0) -> "Take":
        """The same take, turned by `turn` radians about the vertical through the origin and then shifted."""
        cos, sin = np.cos(turn), np.sin(turn)
        rotation, shift = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), np.array([x, y, 0])
        qpos = self.qpos.copy()
        qpos[:, :3] = qpos[:, :3] @ rotation + shift
        for before, after in zip(self.qpos, qpos, strict=True):
            mujoco.mju_mulQuat(after[3:7], [np.cos(turn / 2), 0, 0, np.sin(turn / 2)], before[3:7])
        goal = None if self.goal is None else self.goal @ rotation + shift
        scenery = [each.moved(rotation.T, shift) for each in self.scenery]
        return replace(self, qpos=qpos, goal=goal, scenery=scenery, arrows=[each @ rotation for each in self.arrows])

    def along_x(self) -> "Take":
        """Turned so that a goal on the ground, or else the first prop, lies along +X. Terrain stays as it was built."""
        scenery = self._scenery(0)
        aim = next(iter(scenery.props), None) if scenery and self.goal is None else self.goal
        if aim is None or (self.goal is not None and is_aloft(aim, scenery)) or self.terrain_size.any():
            return self
        return self.moved(-np.arctan2(aim[1], aim[0]))

    @property
    def terrain_size(self) -> np.ndarray:
        """(2,) metres along X and Y."""
        return terrain_size(self.scenery[0].scene) if self.scenery else np.zeros(2)


def record(
    policy: PolicyLike,
    shapes: Sequence[BodyShape],
    env_id: str | None = None,
    *,
    seed: int = 0,
    episode: int = 0,
    **options: object,
) -> list[Take]:
    """One episode on each shape, with the start and goal that `evaluate` gives that seed and episode number."""
    if episode < 0:
        raise ValueError(f"Episodes are numbered from 0, not {episode}")
    actor, env_id = resolve_policy(policy, env_id)
    batch = start_episodes(actor, env_id, [(shape, episode) for shape in shapes], seed, **options)
    recorder = Recorder(batch, batch.length)
    ends, qpos, reached = finish_episodes(actor, batch, recorder), recorder.qpos, recorder.reached
    outcomes = np.select([ends.success, ends.fell, ends.diverged], ["succeeded", "fell", "diverged"], "failed")
    return [
        Take(
            shape,
            qpos[row, :frames],
            batch.goal(row),
            reached[row, :frames],
            str(outcomes[row]),
            scenery=recorder.scenery[row],
            arrows=recorder.arrows[row],
        )
        for row, (shape, frames) in enumerate(zip(shapes, batch.clock + 1, strict=True))
    ]


def posed(motion: Motion, shapes: Sequence[BodyShape]) -> list[Take]:
    """`motion` retargeted to each shape, without physics."""
    from shapegym.body.retarget import Retargeter

    retargeter = Retargeter(motion)
    return [Take(shape, retargeter(shape)) for shape in shapes]


def simulated(
    clip: Clip, shapes: Sequence[BodyShape], follower: Policy | Skills, dynamics: Dynamics | None = None
) -> list[Take]:
    """`clip` followed under physics on each shape, by a tracker or through an embedding."""
    takes = []
    for shape, result in zip(shapes, follow([(shape, clip) for shape in shapes], follower, dynamics), strict=True):
        outcome = "followed" if result.lost_at is None else f"lost at {result.lost_at:.2f} s"
        takes.append(Take(shape, result.qpos, outcome=outcome))
    return takes


def side_by_side(takes: Sequence[Take]) -> list[Take]:
    """The takes on one floor: abreast along Y, in several ranks if there are many, and all heading along +X."""
    if len(takes) == 1:
        return list(takes)
    abreast = len(takes) if len(takes) <= _MOST_ABREAST else ceil(sqrt(1.4 * len(takes)))
    spacing = 1.1 + 0.55 * max(build_body(take.shape).sizes.pelvis_height for take in takes)
    depth, width = np.maximum((1.6 * spacing, spacing), np.max([take.terrain_size for take in takes], axis=0))
    places = (divmod(index, abreast) for index in range(len(takes)))
    return [
        take.along_x().moved(0.0, -depth * rank, width * (file + rank % 2 / 2))
        for take, (rank, file) in zip(takes, places, strict=True)
    ]


def frame_range(takes: Sequence[Take], start: float = 0.0, stop: float | None = None) -> range:
    """The frames from `start` to `stop` seconds, or to the end of the longest take."""
    last = max(len(take.qpos) for take in takes) - 1
    end = last / CONTROL_HZ
    if not 0 <= start <= end or not (stop is None or start < stop):
        raise ValueError(f"start must be from 0 to {end:.2f} s and before stop, but they are {start} and {stop}")
    return range(round(start * CONTROL_HZ), 1 + (last if stop is None else round(min(stop, end) * CONTROL_HZ)))
