"""What the avatar's ONNX files promise, shared by the code that writes them and the code that reads them."""

import json
from pathlib import Path

FORMAT_VERSION = 1
SKELETON_SIZE = 32
SURFACE_SIZE = 64
SHAPE_SIZE = SKELETON_SIZE + SURFACE_SIZE
POSE_CODE_SIZE = 32
MODEL_CARD = "model_card.json"
#: The fit inside a personal avatar's folder: the body that the folder stands for.
PERSONAL_FIT = "fit.json"
PERSONAL_BODY = "body.json"  # the fit of the person under the clothes, if there are any
#: The colours of the scans that a personal avatar was made from, if they had any, in the template's layout.
PERSONAL_TEXTURE = "texture.jpg"

_FRAME = "SMPL's 24 joints, Y up, facing +Z, left at +X, metres"
#: Each file's inputs and outputs, by the file's stem. The same text is in its metadata.
CONTRACTS = {
    "sdf": {
        "inputs": {
            "points": "(N, 3) float32 positions",
            "shape": "(96,) float32: 32 skeleton and 64 surface numbers; zeros is the average body",
            "pose": "(24, 3) float32 axis-angle rotations in radians, each relative to its parent; zeros is the T-pose",
            "translation": "(3,) float32 position of the pelvis",
        },
        "outputs": {
            "sdf": "(N,) float32 signed distances, negative inside",
            "part": "(N,) int64 joint that moves the nearest surface",
            "joints": "(24, 3) float32 positions",
        },
        "frame": _FRAME,
    },
    "vjointer_encoder": {
        "inputs": {"joints": "(N, 24, 3) float32 T-pose joints with the pelvis at the origin"},
        "outputs": {"code": "(N, 32) float32 skeleton codes", "deviation": "(N, 32) float32 their uncertainty"},
        "frame": _FRAME,
    },
    "vjointer_decoder": {
        "inputs": {"code": "(N, 32) float32 skeleton codes, standard normal"},
        "outputs": {"joints": "(N, 24, 3) float32 T-pose joints with the pelvis at the origin"},
        "frame": _FRAME,
    },
    "pose_prior_encoder": {
        "inputs": {"pose": "(N, 24, 3) float32 axis-angle rotations; the pelvis's is ignored"},
        "outputs": {"code": "(N, 32) float32 pose codes", "deviation": "(N, 32) float32 their uncertainty"},
        "frame": _FRAME,
    },
    "pose_prior_decoder": {
        "inputs": {"code": "(N, 32) float32 pose codes, standard normal"},
        "outputs": {"pose": "(N, 24, 3) float32 axis-angle rotations; the pelvis's is zero"},
        "frame": _FRAME,
    },
}


def check_file(path: Path, sha256: str, metadata: dict[str, str], kind: str) -> None:
    """Raise ValueError unless the ONNX file `path` is an intact `kind` in the format that this release reads."""
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, newer than this release's {FORMAT_VERSION}: upgrade shapegym")
    if version != str(FORMAT_VERSION) or metadata.get("kind") != f"avatar/{kind}":
        raise ValueError(f"{path} is not an avatar's {kind}.onnx in format {FORMAT_VERSION}")
    # Damage inside the weights still parses. A file that was renamed or moved away from its card cannot be checked.
    card = path.with_name(MODEL_CARD)
    if card.exists():
        try:
            entry = json.loads(card.read_bytes())["files"].get(path.name)
            intact = entry is None or entry["sha256"] == sha256
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{card} is damaged") from None
        if not intact:
            raise ValueError(f"{path} is corrupt or was edited: its checksum is not the one in {MODEL_CARD}")
