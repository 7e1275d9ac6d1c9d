"""Keeping a decoder upright under latents that no clip needs.

Bodies act out random latents. In the second or so before each fall, the decoder is then taught to act more as it does
under the zero latent, which carries on with the likeliest movement and keeps its balance.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import HOLD, decoder_blocks
from shapegym.tasks.location import Location
from shapegym.training.skills.embedding import Decoder

_BLAMED = slice(0, -8)  # of the last `_RECALLED` steps; after those it was too late
_RECALLED = 40
_HOLDS = (1, 4, 12, 24)  # decisions
_DEVIATIONS = (0.9, 1.5)  # of the prior
_KEPT, _MINIBATCH = 20_000, 256  # steps


class Steadying:
    """`roam` may run in another thread than `remember` and `loss`."""

    def __init__(self, shapes: Sequence[BodyShape], count: int, latent_size: int, seed: Sequence[int]) -> None:
        self._random = np.random.default_rng(seed)
        self._episodes = Episodes(Location, count, shapes=shapes, randomize=True, threads=1)
        self._episodes.generators = self._random.spawn(count)
        self._episodes.reset()
        self._latent, self._hold = np.zeros((count, latent_size)), np.zeros(count, dtype=int)
        self._recent: list[Tensor] = []
        self._blamed = torch.empty(0)

    @torch.no_grad()
    def roam(self, decoder: Decoder, steps: int) -> list[Tensor]:
        """For each fall within `steps`, the observations and latents that led to it, side by side."""
        episodes, random, blamed = self._episodes, self._random, []
        for _ in range(steps):
            due = np.flatnonzero(self._hold <= 0)
            deviation = random.uniform(*_DEVIATIONS, (len(due), 1))
            self._latent[due] = deviation * random.normal(size=self._latent[due].shape)
            self._hold[due] = HOLD * random.choice(_HOLDS, len(due))
            self._hold -= 1
            seen = np.hstack([*decoder_blocks(episodes.sim.state()).values(), self._latent], dtype=np.float32)
            self._recent = [*self._recent[1 - _RECALLED :], torch.from_numpy(seen)]
            target = decoder.target(*self._split(self._recent[-1])).numpy()
            step = episodes.step((target - STANDING_POSE) / ACTION_SCALE, observe=False)
            if step.terminated.any():
                falls = torch.stack([each[step.terminated] for each in self._recent], dim=1)
                ages = episodes.clock[step.terminated]
                blamed += [fall[-age:][_BLAMED] for fall, age in zip(falls, ages, strict=True)]
            if len(ended := np.flatnonzero(step.terminated | step.truncated)):
                episodes.reset(ended)
                self._hold[ended] = 0
        return blamed

    def _split(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.tensor_split([-self._latent.shape[1]], dim=1)

    def remember(self, blamed: Sequence[Tensor]) -> None:
        self._blamed = torch.cat([self._blamed, *blamed])[-_KEPT:]

    def loss(self, decoder: Decoder) -> Tensor:
        if not len(self._blamed):
            return torch.zeros(())
        observation, latent = self._split(self._blamed[torch.randint(len(self._blamed), (_MINIBATCH,))])
        # Gradients reach both sides. With one held still, the shared weights carry the two off together.
        steady = decoder.target(observation, torch.zeros_like(latent))
        return nn.functional.smooth_l1_loss(decoder.target(observation, latent), steady, beta=0.1)
