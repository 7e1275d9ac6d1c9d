"""Training VJointer and the pose prior."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from avatar.networks.autoencoder import Autoencoder
from avatar.networks.kinematics import rotation_matrices
from avatar.support import distributed
from avatar.training.bodies.meshes import principal_axes
from avatar.training.loop import Round, run_round
from avatar.training.sampling import Sampler

_BATCH = 256


def initial_autoencoder(examples: Tensor, noise: float) -> Autoencoder:
    """A new autoencoder in the principal components of `examples` (N, 24, 3), ignoring variation below `noise`."""
    rows = examples.flatten(1).double().cpu().numpy()
    axes, deviations = principal_axes(rows, rows.shape[1])
    network = Autoencoder()
    network.mean.copy_(torch.from_numpy(rows.mean(axis=0)))
    network.to_components.copy_(torch.from_numpy(axes * deviations / (deviations**2 + noise**2)))
    network.from_components.copy_(torch.from_numpy(np.ascontiguousarray((axes * deviations).T)))
    return network.to(examples.device)


def train_vjointer(network: Autoencoder, sampler: Sampler, plan: Round) -> None:
    """The supplement's recipe: KL plus 400 times the L1 error of the joints in metres, by Adam at 0.0001."""
    mean = sampler.joints.mean(dim=0)

    def joints() -> Tensor:
        # A few thousand skeletons can be memorised. Mixing two at a time keeps their mean and covariance.
        first, second = sampler.joints[torch.randint(len(sampler.joints), (2, _BATCH), device=mean.device)] - mean
        angles = torch.rand(_BATCH, 1, 1, device=mean.device) * torch.pi / 2
        return mean + angles.cos() * first + angles.sin() * second

    _train(network, joints, lambda made, true: 400 * (made - true).abs(), 1e-4, plan)


def train_pose_prior(network: Autoencoder, sampler: Sampler, plan: Round) -> None:
    """VPoser's recipe, on the rotation matrices of the augmented poses: the clips alone are too few to generalise."""

    def poses() -> Tensor:
        pose = sampler.mixed_poses(_BATCH)
        return (pose + 0.03 * torch.randn_like(pose)) * (torch.arange(24, device=pose.device) > 0)[:, None]

    _train(
        network, poses, lambda made, true: 25 * (rotation_matrices(made) - rotation_matrices(true)).square(), 1e-3, plan
    )


def _train(
    network: Autoencoder,
    draw: Callable[[], Tensor],
    error: Callable[[Tensor, Tensor], Tensor],
    rate: float,
    plan: Round,
) -> None:
    current = torch.tensor(rate, device=network.mean.device)
    optimiser = torch.optim.Adam(network.parameters(), lr=current, fused=True, capturable=current.is_cuda)

    def step() -> dict[str, Tensor]:
        values = draw()
        mean, deviation = network.encode(values)
        reconstruction = error(network.decode(mean + deviation * torch.randn_like(mean)), values).sum() / _BATCH
        divergence = ((mean.square() + deviation.square() - 1) / 2 - (deviation + 1e-8).log()).sum() / _BATCH
        optimiser.zero_grad()
        (reconstruction + divergence).backward()
        distributed.average([*(parameter.grad for parameter in network.parameters()), *network.encoder.buffers()])
        optimiser.step()
        return {"reconstruction": reconstruction.detach(), "kl": divergence.detach()}

    for _, progress in run_round(network, step, plan):
        # Dropout and batch statistics leave a bias of millimetres when they are switched off, so training ends without.
        network.train(not plan.history and progress < 0.5)
        current.fill_(rate * min(1, 3 * (1 - progress)))
    network.eval()
