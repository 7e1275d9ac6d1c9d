"""Everything one body is to learn: the clips retargeted onto it, and generated rolling and reaching."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avatar.motion import Motion, read_motion
from avatar.motion.formats import motion_files
from avatar.motion.library import clip_paths
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.model import Body
from shapegym.body.retarget import retarget
from shapegym.tasks.reference import Reference, natural_pace, retimed
from shapegym.training.skills.postures import reaching
from shapegym.training.skills.rolling import faces_floor, rolled_into, simulated_roll

HELD_OUT = ("16_32.bvh", "35_02.bvh", "Male1_B3_Walk.bvh", "Female1_B13_WalkTurnRight45.bvh")
_SHORTEST, _LONGEST = 1.0, 10.0  # seconds; each body gets its own excerpt of a longer clip
_LYING = 0.25  # pelvis height in metres
_PAUSES = (15, 30)  # frames added before and after getting up
_LONGEST_ROLLING_LEGS = 1.4  # longer ones flip the body over its head
_REACHES, _REACH_SECONDS = 8, 9.0


@dataclass(frozen=True)
class Segment:
    """A run of frames for one body. `kind` is "rise" (from the ground), "reach" or "move"."""

    reference: Reference
    kind: str
    weight: float


def read_clips(folder: Path | None) -> list[Motion]:
    """The clips in `folder`, or the downloaded library without `HELD_OUT`. Those that end lying down are left out."""
    if folder is None:
        paths = [path for path in clip_paths("skills").values() if path.name not in HELD_OUT]
    else:
        paths = motion_files(folder)
    clips = [read_motion(path).resample(CONTROL_HZ) for path in paths]
    usable = [clip for clip in clips if clip.duration >= _SHORTEST and clip.translations[-1, 1] > _LYING]
    if not usable:
        raise ValueError(f"{folder} holds no motion file that lasts a second and does not end lying down")
    return usable


def repertoire(body: Body, clips: Sequence[Motion], random: np.random.Generator) -> list[Segment]:
    pace = natural_pace(body.shape)
    segments, rises = [], []
    for clip in clips:
        if clip.translations[0, 1] < _LYING:
            rises.append(retimed(retarget(clip, body.shape), pace * random.uniform(0.85, 1.0)))
            continue
        start = random.uniform(0, max(0.0, clip.duration - _LONGEST))
        excerpt = clip.trim(start, start + _LONGEST)
        qpos = retimed(retarget(excerpt, body.shape), pace * random.uniform(0.85, 1.05))
        speed = np.linalg.norm(np.diff(excerpt.translations, axis=0), axis=1).mean() * CONTROL_HZ
        # Walking counts most: standing about is quickly learned, and running is seldom needed.
        weight = len(qpos) * np.interp(speed, (0.1, 0.5, 1.3, 2.0), (0.35, 1.0, 1.0, 0.5))
        segments.append(Segment(Reference.of(body, qpos), "move", float(weight)))
    if from_front := [rise for rise in rises if faces_floor(rise[0])]:
        rise = min(from_front, key=len)
        if body.shape.legs < _LONGEST_ROLLING_LEGS and faces_floor((roll := simulated_roll(body))[-1]):
            rise = rolled_into(roll, rise)
        rises.append(rise)  # rolled into or not, so that every body has as many segments
    segments += [Segment(Reference.of(body, np.pad(qpos, (_PAUSES, (0, 0)), "edge")), "rise", 1.0) for qpos in rises]
    reaches = (reaching(body, _REACH_SECONDS, random) for _ in range(_REACHES))
    return segments + [Segment(Reference.of(body, qpos), "reach", 1.0) for qpos in reaches]
