"""A network's weights and the record of its training, as safetensors: reading one cannot run code."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from avatar.runtime.contract import FORMAT_VERSION
from avatar.support.files import atomic_path

History = list[dict[str, Any]]


def stored(name: str, value: Tensor) -> Tensor:
    """`value` as it is saved: weight matrices in half precision, which moves the surface by about 0.01 mm."""
    return value.half() if name.endswith(".weight") and value.ndim > 1 else value


def save_checkpoint(path: Path, network: nn.Module, history: History) -> None:
    """Write `network` atomically, with one entry of `history` for each round of training it has had."""
    state = {name: stored(name, value).cpu().contiguous() for name, value in network.state_dict().items()}
    if not all(value.isfinite().all() for value in state.values()):
        raise ValueError(f"training diverged, so {path} is left as it was; try a lower --rate")
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(state, {"format_version": str(FORMAT_VERSION), "history": json.dumps(history)}))


def load_checkpoint(path: Path) -> tuple[dict[str, Tensor], History]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; `avatar train` writes it")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
                raise ValueError(f"{path} has format {version}, and this release reads format {FORMAT_VERSION}")
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(metadata["history"])  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged or is not a checkpoint: {error}") from None
