"""The clips that the tracker and the embedding distilled from it train on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from avatar.motion import library
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.motions.clips import Clip, resolve_clips
from shapegym.training.skills.postures import reaching

_REACHES, _REACH_SECONDS = 24, 8.0


class _Reaching(Clip):
    """Generated for each body, and never read from its source."""

    def retargeted(self, shape: BodyShape) -> np.ndarray:
        qpos = reaching(build_body(shape), self.seconds, np.random.default_rng(list(self.digest.encode())))
        return qpos[: round(self.seconds * CONTROL_HZ)]

    @property
    def label(self) -> str:
        return "generated reaches"


def generated_reaches() -> list[Clip]:
    return [_Reaching(f"reach {n}", "reach", Path(), None, _REACH_SECONDS, str(n)) for n in range(_REACHES)]


def training_clips(motions: Iterable[str]) -> list[Clip]:
    """As `resolve_clips`, but that `train` lacks the validation clips and gains the generated reaches."""
    aside = {clip.name for clip in library.FILES if clip.split == "validation"}
    clips = []
    for word in motions:
        listed = resolve_clips(word)
        if word == "train":
            listed = [clip for clip in listed if clip.name not in aside] + generated_reaches()
        clips += listed
    return clips
