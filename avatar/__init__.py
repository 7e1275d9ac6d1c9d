"""A learned, poseable signed distance field of the human body."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from avatar.motion import Motion, read_motion, write_motion
from avatar.skeleton import JOINT_NAMES
from avatar.support.extras import require_extra

if TYPE_CHECKING:
    from avatar.fitting.collision import scene_collision, self_intersection
    from avatar.fitting.fit import fit, fit_people
    from avatar.fitting.inputs.cameras import Camera, read_cameras
    from avatar.fitting.inputs.keypoints import read_keypoints
    from avatar.fitting.inputs.scans import read_scan
    from avatar.fitting.keypoints.fit import fit_keypoints
    from avatar.fitting.keypoints.track import track_keypoints
    from avatar.fitting.personal.finetune import finetune
    from avatar.fitting.result import Fit, load_fit
    from avatar.fitting.tracking.track import Track, track
    from avatar.gltf.character import read_character
    from avatar.gltf.writer import write_animation
    from avatar.networks.model import load_torch
    from avatar.runtime.model import Avatar, load
    from avatar.training.bodies.smpl_conversion import from_smpl, to_smpl

#: Names that are imported on first use, because onnxruntime, trimesh and torch are slow to import.
_LAZY = {
    "Avatar": "runtime.model",
    "load": "runtime.model",
    "read_character": "gltf.character",
    "write_animation": "gltf.writer",
    "finetune": "fitting.personal.finetune",
    "fit": "fitting.fit",
    "fit_people": "fitting.fit",
    "track": "fitting.tracking.track",
    "Track": "fitting.tracking.track",
    "Fit": "fitting.result",
    "load_fit": "fitting.result",
    "read_scan": "fitting.inputs.scans",
    "fit_keypoints": "fitting.keypoints.fit",
    "track_keypoints": "fitting.keypoints.track",
    "read_keypoints": "fitting.inputs.keypoints",
    "Camera": "fitting.inputs.cameras",
    "read_cameras": "fitting.inputs.cameras",
    "scene_collision": "fitting.collision",
    "self_intersection": "fitting.collision",
    "load_torch": "networks.model",
    "from_smpl": "training.bodies.smpl_conversion",
    "to_smpl": "training.bodies.smpl_conversion",
}

__all__ = [
    "JOINT_NAMES",
    "Avatar",
    "Camera",
    "Fit",
    "Motion",
    "Track",
    "finetune",
    "fit",
    "fit_keypoints",
    "fit_people",
    "from_smpl",
    "load",
    "load_fit",
    "load_torch",
    "read_cameras",
    "read_character",
    "read_keypoints",
    "read_motion",
    "read_scan",
    "scene_collision",
    "self_intersection",
    "to_smpl",
    "track",
    "track_keypoints",
    "write_animation",
    "write_motion",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'avatar' has no attribute {name!r}")
    if _LAZY[name] in ("networks.model", "fitting.collision"):
        require_extra("train", "torch")
    return getattr(import_module(f"avatar.{_LAZY[name]}"), name)
