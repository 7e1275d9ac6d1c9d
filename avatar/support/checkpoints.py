"""Tensors and a JSON record in one safetensors file, which is written atomically and runs no code when loaded."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from avatar.support.files import atomic_path, reading

FORMAT_VERSION = 1
_RECORD_KEY = "shapegym"

Parts = Mapping[str, nn.Module | torch.optim.Optimizer]


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Replace `path`, unless a tensor holds a NaN or an infinity."""
    copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}  # none may be shared
    for name, value in copies.items():
        if not value.isfinite().all():
            raise ValueError(
                f"training diverged ({name} is not finite), so {path} is left as it was; try a lower learning rate"
            )
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(copies, {_RECORD_KEY: json.dumps({**record, "format_version": FORMAT_VERSION})}))


def read_record(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint at {path}")
    with reading(path, "a readable checkpoint"), safe_open(path, "pt") as file:
        header = file.metadata()
        if _RECORD_KEY in header:
            record = json.loads(header[_RECORD_KEY])
        else:  # the first release gave each entry of an avatar's record a key of its own
            record = {key: json.loads(header[key]) for key in ("format_version", "history")}
        version = record["format_version"]
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, but this shapegym reads {FORMAT_VERSION}: upgrade it")
    return record


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """What `write_tensors` was given."""
    record = read_record(path)
    return load_file(path), record


def _tensors(part: nn.Module | torch.optim.Optimizer) -> dict[str, Tensor]:
    if isinstance(part, nn.Module):
        return part.state_dict()
    states = part.state_dict()["state"]
    return {f"{index}/{key}": value for index, state in states.items() for key, value in state.items()}


def save_checkpoint(path: Path, parts: Parts, record: Mapping[str, Any], dtype: torch.dtype = torch.float32) -> None:
    """Store named modules and optimisers. `dtype` is that of weight matrices."""
    tensors = {
        f"{name}/{key}": value.to(dtype) if value.ndim == 2 else value
        for name, part in parts.items()
        for key, value in _tensors(part).items()
    }
    write_tensors(path, tensors, record)


def load_checkpoint(path: Path, parts: Parts, new: str | None = None) -> dict[str, Any]:
    """Fill `parts` from the file and return its record.

    An optimiser that the file lacks starts afresh, and so does a submodule named `new`.
    """
    stored, record = read_tensors(path)
    for name, part in parts.items():
        own = {key.removeprefix(f"{name}/"): value for key, value in stored.items() if key.startswith(f"{name}/")}
        if isinstance(part, nn.Module):
            try:
                part.load_state_dict(
                    {key: old for key, old in part.state_dict().items() if new in key.split(".")} | own
                )
            except RuntimeError as error:
                raise ValueError(f"The {name} in {path} has other layers than this run's: {error}") from error
            continue
        states: dict[int, dict[str, Tensor]] = {}
        for key, value in own.items():
            index, _, field = key.partition("/")
            states.setdefault(int(index), {})[field] = value
        part.load_state_dict({"state": states, "param_groups": part.state_dict()["param_groups"]})
    return record
