"""NumPy's files, opened without being read."""

from pathlib import Path

import numpy as np


def open_npy(path: Path) -> np.ndarray:
    """A read-only map of the array. Unlike `np.load`, this takes neither an archive nor a pickle for one."""
    with path.open("rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            raise ValueError("this is not a .npy file")
    try:
        return np.lib.format.open_memmap(path, "r")
    except Exception as error:  # the header is parsed as Python
        cause = "it is cut short" if "file size" in str(error) else f"{error!s:.100}"
        raise ValueError(f"this is not a readable .npy file: {cause}") from None
