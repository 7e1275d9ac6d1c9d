"""The variational autoencoder behind both VJointer (24 rest joints) and the pose prior (24 joint rotations)."""

import torch
from torch import Tensor, nn

from avatar.runtime.contract import SKELETON_SIZE
from avatar.skeleton import NUM_JOINTS

_FEATURES = NUM_JOINTS * 3


class Autoencoder(nn.Module):
    """VPoser's architecture between (B, 24, 3) values and (B, 32) codes, which are standard normal over the data.

    The layers work in the data's principal components (`to_components`, `from_components`, `mean`). The decoder
    therefore cannot leave the space the data spans: trained on symmetric skeletons, it only makes symmetric ones.
    """

    mean: Tensor
    to_components: Tensor
    from_components: Tensor

    def __init__(self, hidden: int = 512) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(_FEATURES))
        self.register_buffer("to_components", torch.eye(_FEATURES))
        self.register_buffer("from_components", torch.eye(_FEATURES))
        self.encoder = nn.Sequential(
            *(nn.Linear(_FEATURES, hidden), nn.LeakyReLU(0.1), nn.BatchNorm1d(hidden), nn.Dropout(0.1)),
            *(nn.Linear(hidden, hidden), nn.LeakyReLU(0.1), nn.Linear(hidden, 2 * SKELETON_SIZE)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(SKELETON_SIZE, hidden), nn.LeakyReLU(0.1), nn.Dropout(0.1)),
            *(nn.Linear(hidden, hidden), nn.LeakyReLU(0.1), nn.Linear(hidden, _FEATURES)),
        )

    def encode(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation, each (B, 32), of the codes of `values` (B, 24, 3)."""
        mean, spread = self.encoder((values.flatten(1) - self.mean) @ self.to_components).chunk(2, dim=1)
        return mean, nn.functional.softplus(spread)

    def decode(self, codes: Tensor) -> Tensor:
        """(B, 24, 3) values of `codes` (B, 32)."""
        return (self.decoder(codes) @ self.from_components + self.mean).unflatten(1, (NUM_JOINTS, 3))
