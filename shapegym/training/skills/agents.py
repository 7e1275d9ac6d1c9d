"""The two networks that follow a reference: the tracker, and the student that does so through a latent."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.policies.skills import HOLD, decoder_blocks, follower_blocks
from shapegym.sim.cpu import Simulations
from shapegym.tasks.reference import Reference
from shapegym.training import mirror
from shapegym.training.networks import Normalizer, block_slices, perceptron

LATENT_DEVIATIONS = 3.0  # a latent of 1, as users give it, is this many deviations of the prior
_RADIANS_AN_OUTPUT = 0.5


@cache
def layouts() -> tuple[dict[str, int], dict[str, int]]:
    """What the decoder observes, and what the encoder does. The first is the start of the second."""
    body = build_body(BodyShape())
    state, reference = Simulations([body]).state(), Reference.of(body, body.model.key_qpos[[0, 0]])
    decoder, encoder = (
        {name: block.shape[1] for name, block in blocks.items()}
        for blocks in (decoder_blocks(state), follower_blocks(state, reference, np.zeros(1, dtype=int)))
    )
    return decoder, encoder


def tracker_layout() -> dict[str, int]:
    return layouts()[1] | {"lift": 1}


class Tracker(nn.Module):
    """From an observation to PD targets: the reference's next pose plus a correction."""

    def __init__(self, hidden: Sequence[int], noise: float) -> None:
        super().__init__()
        inputs, self._blocks = mirror.of_layout(tracker_layout()), block_slices(tracker_layout())
        self.normalizer = Normalizer(len(inputs.order), inputs)
        self.network = perceptron(
            len(inputs.order), hidden, len(ACTION_SCALE), mirrors=(inputs, mirror.ACTION), gain=0.02
        )
        self.log_noise = nn.Parameter(torch.full((len(ACTION_SCALE),), float(np.log(noise))))

    def forward(self, observation: Tensor) -> Tensor:
        next_pose = observation[:, self._blocks["joint_angles"]] + observation[:, self._blocks["next_joint_angles"]]
        return next_pose + _RADIANS_AN_OUTPUT * self.network(self.normalizer(observation))

    def log_probability(self, observation: Tensor, target: Tensor) -> Tensor:
        return self._log_density((target - self(observation)) / self.log_noise.exp())

    def _log_density(self, noise: Tensor) -> Tensor:
        return -(noise.square() / 2 + self.log_noise).sum(dim=1)

    def act(self, observation: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Sampled targets and their log-probabilities."""
        noise = torch.randn(len(observation), len(self.log_noise))
        return self(observation) + noise * self.log_noise.exp(), self._log_density(noise)


class Decoder(nn.Module):
    """From the body's observation and a latent in [-1, 1] to an action."""

    standing: Tensor
    scale: Tensor

    def __init__(self, hidden: Sequence[int], latent_size: int) -> None:
        super().__init__()
        layout = layouts()[0]
        self.width, self._angles = sum(layout.values()), block_slices(layout)["joint_angles"]
        self.normalizer = Normalizer(self.width, mirror.of_layout(layout))
        mirrors = mirror.of_layout(layout | {"latent": latent_size}), mirror.ACTION
        self.network = perceptron(self.width + latent_size, hidden, len(ACTION_SCALE), mirrors=mirrors, gain=0.1)
        self.register_buffer("standing", torch.tensor(STANDING_POSE, dtype=torch.float32), persistent=False)
        self.register_buffer("scale", torch.tensor(ACTION_SCALE, dtype=torch.float32), persistent=False)

    def target(self, observation: Tensor, latent: Tensor) -> Tensor:
        """PD targets, for a `latent` in deviations of the prior."""
        offset = self.network(torch.cat([self.normalizer(observation), latent], dim=1))
        return observation[:, self._angles] + _RADIANS_AN_OUTPUT * offset

    def forward(self, observation: Tensor, latent: Tensor) -> Tensor:
        return ((self.target(observation, LATENT_DEVIATIONS * latent) - self.standing) / self.scale).clamp(-1.0, 1.0)


class Encoder(nn.Module):
    """From the body and the reference ahead of it to a latent in [-1, 1]."""

    def __init__(self, hidden: Sequence[int], latent_size: int) -> None:
        super().__init__()
        inputs = mirror.of_layout(layouts()[1])
        self.width = len(inputs.order)
        self.normalizer = Normalizer(self.width, inputs)
        outputs = mirror.of_layout({"mean_latent": latent_size, "spread_latent": latent_size})
        self.network = perceptron(self.width, hidden, 2 * latent_size, mirrors=(inputs, outputs), gain=0.5)

    def posterior(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log deviation, in deviations of the prior."""
        mean, spread = self.network(self.normalizer(observation)).chunk(2, dim=1)
        return mean, nn.functional.logsigmoid(spread - 1)

    def forward(self, observation: Tensor) -> Tensor:
        return (self.posterior(observation)[0] / LATENT_DEVIATIONS).clamp(-1.0, 1.0)


class Student(nn.Module):
    def __init__(self, hidden: Sequence[int], latent_size: int) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(hidden, latent_size), Decoder(hidden, latent_size)

    def act(self, observation: Tensor, step: int) -> tuple[Tensor, Tensor]:
        if step % HOLD == 0:
            mean, log_deviation = self.encoder.posterior(observation[:, : self.encoder.width])
            self._latent = mean + log_deviation.exp() * torch.randn_like(mean)
        return self.decoder.target(observation[:, : self.decoder.width], self._latent), torch.zeros(len(observation))
