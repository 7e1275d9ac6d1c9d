"""A skill embedding's networks: the encoder of clips, and the decoder with its optional correction."""

import torch
from torch import Tensor, nn

from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.policies.skills import HOLD
from shapegym.training import mirror
from shapegym.training.networks import Normalizer, block_slices, perceptron
from shapegym.training.skills.layouts import MIRRORS, RADIANS_AN_OUTPUT, Pick, decoder_layout, encoder_layout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.symmetric import EvenOdd, SymmetricPerceptron

LATENT_DEVIATIONS = 3.0  # a latent of 1, as users give it, is this many deviations of the prior


def _network(
    recipe: SkillRecipe, inputs: mirror.Mirror, hidden: tuple[int, ...], output: mirror.Mirror, gain: float
) -> nn.Module:
    if recipe.method == "general":
        parts = EvenOdd(inputs)
        return nn.Sequential(parts, SymmetricPerceptron(parts.widths, hidden, output, gain))
    return perceptron(len(inputs.order), hidden, len(output.order), mirrors=(inputs, output), gain=gain)


class Correction(nn.Module):
    """Adds to a frozen network's output a function of that output and the two scale factors. It starts at zero."""

    def __init__(self, output: mirror.Mirror) -> None:
        super().__init__()
        inputs = mirror.joined([output, mirror.unchanged(2)])
        self.network = perceptron(len(inputs.order), (128, 128), len(output.order), mirrors=(inputs, output), gain=0.0)

    def forward(self, frozen: Tensor, scales: Tensor) -> Tensor:
        return frozen + RADIANS_AN_OUTPUT * self.network(torch.cat([frozen, 2 * (scales - 1)], dim=-1))


class LatentNetwork(nn.Module):
    """From the decoder's observation and a latent to `output`: the form of the actor and of ASE's critic."""

    def __init__(self, recipe: SkillRecipe, hidden: tuple[int, ...], output: mirror.Mirror, gain: float) -> None:
        super().__init__()
        self.layout, self.on_sphere = decoder_layout(recipe.method), recipe.on_sphere
        sensed = decoder_layout("baseline") if self.on_sphere else self.layout
        self._width = sum(sensed.values())
        observed = mirror.of_layout(sensed, MIRRORS)
        self.normalizer = Normalizer(self._width, observed)
        inputs = mirror.joined([observed, mirror.swapped_halves(recipe.latent_size)])
        self.network = _network(recipe, inputs, hidden, output, gain)
        self.frozen, self.correction = recipe.method == "shape-aware", None
        if self.frozen:
            self.requires_grad_(False)
            self.correction = Correction(output)

    def standardize_by(self, observation: Tensor) -> None:
        if not self.frozen:
            self.normalizer.update(observation)

    def uncorrected(self, observation: Tensor, latent: Tensor) -> Tensor:
        if self.on_sphere:
            latent = latent * torch.rsqrt(latent.square().mean(dim=-1, keepdim=True) + 1e-12)
        return self.network(torch.cat([self.normalizer(observation[..., : self._width]), latent], dim=-1))

    def corrected(self, output: Tensor, observation: Tensor) -> Tensor:
        scales = observation[..., self._width : self._width + 2]
        return output if self.correction is None else self.correction(output, scales)


class Decoder(LatentNetwork):
    """From the body's observation and a latent in [-1, 1] to an action."""

    standing: Tensor
    scale: Tensor

    def __init__(self, recipe: SkillRecipe) -> None:
        super().__init__(recipe, recipe.student_hidden, mirror.ACTION, gain=0.1)
        self._angles = block_slices(self.layout)["joint_angles"]
        self.register_buffer("standing", torch.tensor(STANDING_POSE, dtype=torch.float32), persistent=False)
        self.register_buffer("scale", torch.tensor(ACTION_SCALE, dtype=torch.float32), persistent=False)

    def target(self, observation: Tensor, latent: Tensor) -> Tensor:
        """PD targets, for a `latent` in deviations of the prior."""
        offset = RADIANS_AN_OUTPUT * self.uncorrected(observation, latent)
        return self.corrected(observation[:, self._angles] + offset, observation)

    def forward(self, observation: Tensor, latent: Tensor) -> Tensor:
        return ((self.target(observation, LATENT_DEVIATIONS * latent) - self.standing) / self.scale).clamp(-1.0, 1.0)


class Encoder(nn.Module):
    """From the body and the reference ahead of it to a latent in [-1, 1]."""

    def __init__(self, recipe: SkillRecipe) -> None:
        super().__init__()
        self.layout, size = encoder_layout(recipe.method), recipe.latent_size
        inputs = mirror.of_layout(self.layout, MIRRORS)
        self.normalizer = Normalizer(len(inputs.order), inputs)
        outputs = mirror.joined([mirror.swapped_halves(size)] * 2)  # the mean, then the spread
        self.network = _network(recipe, inputs, recipe.student_hidden, outputs, 0.5)

    def posterior(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log deviation, in deviations of the prior."""
        mean, spread = self.network(self.normalizer(observation)).chunk(2, dim=1)
        return mean, nn.functional.logsigmoid(spread - 1)

    def forward(self, observation: Tensor) -> Tensor:
        return (self.posterior(observation)[0] / LATENT_DEVIATIONS).clamp(-1.0, 1.0)


class Embedding(nn.Module):
    """Follows a reference through the latent, given the tracker's observation."""

    def __init__(self, recipe: SkillRecipe) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(recipe), Decoder(recipe)
        self.for_encoder, self.for_decoder = (Pick(each.layout, recipe.method) for each in (self.encoder, self.decoder))

    def act(self, observation: Tensor, step: int) -> tuple[Tensor, Tensor]:
        if step % HOLD == 0:
            mean, log_deviation = self.encoder.posterior(self.for_encoder(observation))
            self._latent = mean + log_deviation.exp() * torch.randn_like(mean)
        return self.decoder.target(self.for_decoder(observation), self._latent), torch.zeros(len(observation))
