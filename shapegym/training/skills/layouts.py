"""What each network of a skill run observes, as named blocks and their widths."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from shapegym.body.mirror import SCALAR
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import decoder_blocks, follower_blocks
from shapegym.sim.cpu import Simulations
from shapegym.tasks.observation import BODY_MIRRORS
from shapegym.tasks.reference import REFERENCE_MIRRORS, Reference
from shapegym.tasks.track import Track
from shapegym.training.networks import block_slices
from shapegym.training.skills.recipe import Method

RADIANS_AN_OUTPUT = 0.5
# On one body the hinges determine these. A decoder that leaned on them would be lost on every other body.
_LENGTHS = ("pelvis_height", "com_position", "extremity_positions", "extremity_heights")
#: How every block of these layouts mirrors.
MIRRORS = BODY_MIRRORS | REFERENCE_MIRRORS | dict(Track.mirrors) | {"lift": SCALAR}


@cache
def _layouts() -> list[dict[str, int]]:
    body = build_body(BodyShape())
    state, reference = Simulations([body]).state(), Reference.of(body, body.model.key_qpos[[0, 0]])
    return [
        {name: block.shape[1] for name, block in blocks.items()}
        for blocks in (decoder_blocks(state), follower_blocks(state, reference, np.zeros(1, dtype=int)))
    ]


def tracker_layout() -> dict[str, int]:
    """It starts with the layout of universal's decoder, and holds every other network's blocks."""
    return _layouts()[1] | {"lift": 1}


@cache
def teacher_layout(method: Method) -> dict[str, int]:
    """What the tracker that the embedding imitates observes."""
    return Episodes(Track, 1, conditioning=True).observation_layout if method == "general" else tracker_layout()


def decoder_layout(method: Method) -> dict[str, int]:
    hidden = {"universal": (), "general": (), "shape-aware": _LENGTHS}.get(method, (*_LENGTHS, "shape"))
    return {name: width for name, width in _layouts()[0].items() if name not in hidden}


def encoder_layout(method: Method) -> dict[str, int]:
    if method == "general":
        return teacher_layout(method)
    return {name: width for name, width in _layouts()[1].items() if name != "shape" or method == "universal"}


class Pick(nn.Module):
    """Takes the blocks of `layout` out of the last axis of the observation of `method`'s tracker."""

    columns: Tensor

    def __init__(self, layout: Mapping[str, int], method: Method = "universal") -> None:
        super().__init__()
        places = block_slices(teacher_layout(method))
        self.register_buffer("columns", torch.tensor(np.r_[*(places[name] for name in layout)]), persistent=False)

    def forward(self, observation: Tensor) -> Tensor:
        return observation.index_select(-1, self.columns)
