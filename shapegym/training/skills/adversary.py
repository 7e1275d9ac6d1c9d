"""ASE's three terms (Peng et al. 2022): the discriminator, the skill encoder and the diversity loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from shapegym.training import mirror
from shapegym.training.networks import Normalizer, perceptron

_GRADIENT_PENALTY, _ENCODER_WEIGHT = 5.0, 5.0
_HIDDEN = (256, 128)


class Adversary(nn.Module):
    """One network with two heads: whether a motion was captured, and which unit latent made it."""

    def __init__(self, motion: mirror.Mirror, latent_size: int) -> None:
        super().__init__()
        self.normalizer = Normalizer(len(motion.order), motion)
        outputs = mirror.joined([mirror.unchanged(1), mirror.swapped_halves(latent_size)])
        self.network = perceptron(len(motion.order), _HIDDEN, 1 + latent_size, mirrors=(motion, outputs), gain=0.5)

    def forward(self, motion: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The discriminator's logit, and the cosine between `latent` and the encoder's guess at it."""
        output = self.network(self.normalizer(motion))
        return output[..., 0], nn.functional.cosine_similarity(output[..., 1:], latent, dim=-1)

    @torch.no_grad()
    def rewards(self, motion: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        """-2 log(1 - D) for style, and max(0, encoder . z) for skill."""
        logit, cosine = self(motion, latent)
        return 2 * nn.functional.softplus(logit), cosine.clamp(min=0)

    def loss(self, motion: Tensor, latent: Tensor, captured: Tensor) -> Tensor:
        logit, cosine = self(motion, latent)
        real = self.normalizer(captured).requires_grad_()
        real_logit = self.network(real)[:, 0]
        (slope,) = torch.autograd.grad(real_logit.sum(), real, create_graph=True)
        mistakes = (nn.functional.softplus(logit).mean() + nn.functional.softplus(-real_logit).mean()) / 2
        return mistakes + _GRADIENT_PENALTY * slope.square().sum(dim=1).mean() - _ENCODER_WEIGHT * cosine.mean()


def diversity_loss(act: Callable[[Tensor], Tensor], latent: Tensor) -> Tensor:
    """Zero when the mean squared difference of two latents' actions is (1 - z . z') / 2, for unit `latent` (N, k)."""
    other = nn.functional.normalize(torch.randn_like(latent), dim=1)
    apart = (1 - (latent * other).sum(dim=1)) / 2
    return (1 - (act(latent) - act(other)).square().mean(dim=1) / (apart + 1e-5)).square().mean()
