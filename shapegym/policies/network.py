"""One ONNX file that states its own contract."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from avatar.support.cores import usable_cores
from avatar.support.files import reading

FORMAT_VERSION = 1
METADATA_KEY = "shapegym"
_LARGEST_FILE = 1 << 30
_MOST_THREADS = 16


class Network:
    """`contract` is the JSON object under the metadata key "shapegym"; `kind` is what it must say the file is."""

    def __init__(self, path: str | os.PathLike[str], kind: str, threads: int | None = None) -> None:
        self.path, self._threads = Path(path), threads
        if self.path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"{self.path} is over 1 GB, too large to be a {kind}")
        self._bytes = self.path.read_bytes()
        self._open()
        metadata = self._session.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in metadata:
            raise ValueError(f"{self.path} does not say what it observes; use shapegym.sb3.export_policy")
        with reading(self.path, f"a readable {kind}"):
            self.contract: dict[str, Any] = dict(json.loads(metadata[METADATA_KEY]))
        version = self.contract.get("format_version")
        if version != FORMAT_VERSION:
            raise ValueError(f"{self.path} has format {version}, but this shapegym reads {FORMAT_VERSION}: upgrade it")
        if self.contract.get("kind") != kind:
            raise ValueError(f"{self.path} is a {self.contract.get('kind')}, not a {kind}")

    def _open(self) -> None:
        import onnxruntime  # takes longer than the rest of `import shapegym`

        options = onnxruntime.SessionOptions()
        # Left to choose, onnxruntime pins threads to cores that a job scheduler may not have given this process.
        options.intra_op_num_threads = self._threads or min(usable_cores(), _MOST_THREADS)
        # Idle threads must not spin on the cores that physics is about to use.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with reading(self.path, "a readable ONNX file"):
            self._session = onnxruntime.InferenceSession(self._bytes, options, providers=["CPUExecutionProvider"])
            self.input_widths: dict[str, int] = {node.name: node.shape[1] for node in self._session.get_inputs()}

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def run(self, **inputs: np.ndarray) -> np.ndarray:
        """The first output, for float32 (N, width) inputs."""
        return self._session.run(None, inputs)[0]
