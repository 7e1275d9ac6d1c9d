"""Training state in one safetensors file, so that it is written atomically and loading it runs no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from avatar.support import distributed
from avatar.support.files import atomic_path, check_writable, reading

FORMAT_VERSION = 1
CHECKPOINT_FILE, WEIGHTS_FILE = "checkpoint.safetensors", "weights.safetensors"
_LOCK_FILE = ".lock"

Parts = Mapping[str, nn.Module | torch.optim.Optimizer]


@contextmanager
def claimed(folder: Path, resume: bool, *outputs: str) -> Iterator[None]:
    """Keep other runs out of `folder` for as long as the block, or the process, lasts.

    Refuses a folder that is in use or cannot be written, or in which a new run would replace a checkpoint or
    `outputs`. Under torchrun, the first process claims it for all.
    """
    if distributed.rank():
        yield
        return
    check_writable(folder / CHECKPOINT_FILE)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is training in {folder}: stop it, or choose another --out") from None
    with held:
        if not resume and any((folder / name).exists() for name in (CHECKPOINT_FILE, *outputs)):
            raise FileExistsError(f"{folder} already holds a run: continue it with --resume, or choose another --out")
        yield


def latest_state(folder: Path) -> Path:
    """The checkpoint, or else the bare weights, from which a run resumes with fresh optimisers."""
    return folder / (CHECKPOINT_FILE if (folder / CHECKPOINT_FILE).exists() else WEIGHTS_FILE)


def _tensors(part: nn.Module | torch.optim.Optimizer) -> dict[str, Tensor]:
    if isinstance(part, nn.Module):
        return part.state_dict()
    states = part.state_dict()["state"]
    return {f"{index}/{key}": value for index, state in states.items() for key, value in state.items()}


def save_checkpoint(path: Path, parts: Parts, record: Mapping[str, Any], dtype: torch.dtype = torch.float32) -> None:
    """Store named modules and optimisers with a JSON `record`. `dtype` is that of weight matrices."""
    tensors = {
        f"{name}/{key}": value.to("cpu", dtype if value.ndim == 2 else value.dtype, copy=True).contiguous()
        for name, part in parts.items()
        for key, value in _tensors(part).items()
    }
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(tensors, {"shapegym": json.dumps({**record, "format_version": FORMAT_VERSION})}))


def read_record(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint at {path}")
    with reading(path, "a readable shapegym checkpoint"), safe_open(path, "pt") as file:
        record = json.loads(file.metadata()["shapegym"])
        version = record["format_version"]
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, but this shapegym reads {FORMAT_VERSION}: upgrade it")
    return record


def load_checkpoint(path: Path, parts: Parts, new: str | None = None) -> dict[str, Any]:
    """Fill `parts` from the file and return its record.

    An optimiser that the file lacks starts afresh, and so does a submodule named `new`.
    """
    record = read_record(path)
    with safe_open(path, "pt") as file:
        stored = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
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
