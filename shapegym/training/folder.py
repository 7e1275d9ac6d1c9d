"""A run's folder: the names of its files, and keeping other runs out of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from avatar.support import distributed
from avatar.support.files import check_writable

CHECKPOINT_FILE, WEIGHTS_FILE = "checkpoint.safetensors", "weights.safetensors"
_LOCK_FILE = ".lock"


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
