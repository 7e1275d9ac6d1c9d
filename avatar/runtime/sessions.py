"""Opening the avatar's ONNX files."""

import hashlib
from pathlib import Path

import onnxruntime

from avatar.runtime.contract import check_file


def open_session(path: Path, kind: str) -> tuple[onnxruntime.InferenceSession, str]:
    """A single-threaded session, which several threads may run at once, and the file's SHA-256."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; an avatar is a folder that `avatar export` wrote")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    content = path.read_bytes()
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base class
        raise ValueError(f"{path} is corrupt, or too new for this onnxruntime: {error}") from None
    sha256 = hashlib.sha256(content).hexdigest()
    check_file(path, sha256, session.get_modelmeta().custom_metadata_map, kind)
    return session, sha256
