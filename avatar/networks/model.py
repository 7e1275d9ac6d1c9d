"""The whole avatar as one torch module, and loading it from the shipped ONNX files."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from avatar.networks.autoencoder import Autoencoder
from avatar.networks.field import Conditioned, PartField
from avatar.runtime.contract import CONTRACTS, SHAPE_SIZE, SKELETON_SIZE, check_file
from avatar.skeleton import NUM_JOINTS
from avatar.support.extras import require_extra
from avatar.support.files import EXPORTED

#: One entry for each round of training that a network has had.
History = list[dict[str, Any]]
NETWORKS = ("vjointer", "pose_prior", "sdf")
_CHUNK = 8192  # points evaluated at once, over all bodies, which bounds the memory of inference


class TorchAvatar(nn.Module):
    """The avatar, differentiable in points, shape, pose, translation and weights.

    Methods take one body, `shape` (96,) and `pose` (24, 3), or B of them with a leading axis on every argument.
    """

    def __init__(self, vjointer: Autoencoder, pose_prior: Autoencoder, sdf: PartField) -> None:
        super().__init__()
        self.vjointer, self.pose_prior, self.sdf = vjointer, pose_prior, sdf

    def condition(self, shape: Tensor, pose: Tensor) -> Conditioned:
        """The parts of these bodies, to query with `self.sdf` at points relative to the pelvis."""
        if shape.shape[-1:] != (SHAPE_SIZE,) or shape.ndim > 2 or pose.shape != (*shape.shape[:-1], NUM_JOINTS, 3):
            raise ValueError(
                f"shape and pose must be (96,) and (24, 3), or (B, 96) and (B, 24, 3), "
                f"not {tuple(shape.shape)} and {tuple(pose.shape)}"
            )
        skeleton, surface = shape.reshape(-1, SHAPE_SIZE).tensor_split([SKELETON_SIZE], dim=1)
        return self.sdf.condition(self.vjointer.decode(skeleton), surface, pose.reshape(-1, NUM_JOINTS, 3))

    def joints(self, shape: Tensor, pose: Tensor, translation: Tensor | None = None) -> Tensor:
        """(24, 3) or (B, 24, 3) positions in metres."""
        rest = self.vjointer.decode(shape.reshape(-1, SHAPE_SIZE)[:, :SKELETON_SIZE])
        joints = self.sdf.kinematics(rest, pose.reshape(-1, NUM_JOINTS, 3))[0].reshape(pose.shape)
        return joints if translation is None else joints + translation[..., None, :]

    def query(
        self, points: Tensor, shape: Tensor, pose: Tensor, translation: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Signed distances and part labels, each (N,) or (B, N), at `points` (N, 3) or (B, N, 3)."""
        body = self.condition(shape, pose)
        if points.ndim != shape.ndim + 1 or points.shape[:-2] != shape.shape[:-1] or points.shape[-1] != 3:
            raise ValueError(f"points must be (N, 3) for one body or (B, N, 3) for B, not {tuple(points.shape)}")
        local = points if translation is None else points - translation[..., None, :]
        local = local if shape.ndim == 2 else local[None]
        chunks = [self.sdf(body, chunk) for chunk in local.split(max(_CHUNK // len(local), 512), dim=1)]
        distances, parts = (torch.cat(values, dim=1).reshape(points.shape[:-1]) for values in zip(*chunks, strict=True))
        return distances, parts

    def forward(self, points: Tensor, shape: Tensor, pose: Tensor, translation: Tensor | None = None) -> Tensor:
        """Signed distances in metres, negative inside."""
        return self.query(points, shape, pose, translation)[0]


def stored(name: str, value: Tensor) -> Tensor:
    """`value` as it is saved: weight matrices in half precision, which moves the surface by about 0.01 mm."""
    return value.half() if name.endswith(".weight") and value.ndim > 1 else value


def restore(name: str, state: dict[str, Tensor]) -> Any:
    """The network called `name` with the weights `state`, in evaluation mode."""
    try:
        with torch.random.fork_rng(devices=[]):  # the discarded initial weights must not use up the caller's seed
            network = PartField(state["last.weight"].shape[1]) if name == "sdf" else Autoencoder()
        network.load_state_dict({key: state[key] for key in network.state_dict() if "num_batches" not in key})
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"these are not the weights of the avatar's {name}: {error}") from None
    return network.eval()


def read_exported(folder: Path) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
    """Each network's weights, and the record of its training, from the ONNX files in `folder`."""
    require_extra("train", "onnx")
    import onnx
    from google.protobuf.message import DecodeError

    states: dict[str, dict[str, Tensor]] = {name: {} for name in NETWORKS}
    histories = {}
    for kind in CONTRACTS:
        path, network = folder / f"{kind}.onnx", next(name for name in NETWORKS if kind.startswith(name))
        content = path.read_bytes()
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError as error:
            raise ValueError(f"{path} is corrupt: {error}") from None
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        check_file(path, hashlib.sha256(content).hexdigest(), metadata, kind)
        histories[network] = json.loads(metadata.get("training", "[]"))
        for tensor in model.graph.initializer:
            owner, _, name = tensor.name.removesuffix(".half").partition(".")
            if owner == network and not tensor.external_data:
                states[network][name] = torch.tensor(onnx.numpy_helper.to_array(tensor))
    return states, histories


def load_torch(folder: str | os.PathLike[str] | None = None, device: str | torch.device = "cpu") -> TorchAvatar:
    """The shipped avatar, or the one exported to `folder`, as a torch module with the ONNX files' own weights.

    The weights are frozen, which makes fitting faster; call `.requires_grad_()` to train them.
    """
    states = read_exported(EXPORTED / "avatar" if folder is None else Path(folder))[0]
    return TorchAvatar(*(restore(name, states[name]) for name in NETWORKS)).to(device).eval().requires_grad_(False)
