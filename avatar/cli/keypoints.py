"""avatar keypoints: a shape and a motion from a pose detector's keypoints, or from markers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from avatar.cli.scan import KnownOptions, describe_frame
from avatar.fitting.inputs.cameras import Camera, read_cameras
from avatar.fitting.inputs.keypoints import Keypoints, gather_keypoints, read_keypoints
from avatar.fitting.keypoints.fit import fit_keypoints
from avatar.fitting.keypoints.track import track_keypoints
from avatar.fitting.result import Fit
from avatar.gltf.writer import write_animation
from avatar.motion import Motion, write_motion
from avatar.support.files import OutputGuard, check_output, reading


@dataclass(frozen=True)
class KeypointsCommand:
    """Fit a body to keypoints or markers, and write its motion or, for a single frame, its fit."""

    inputs: tyro.conf.Positional[tuple[Path, ...]]
    """A C3D, TRC, JSON or NPY file, or a folder of OpenPose's frames. With several cameras, one for each, in order."""
    output: Annotated[tuple[Path, ...], tyro.conf.arg(aliases=["-o"])] = ()
    """Files to write: the motion as .bvh or .npz, the moving body as .glb, its shape as a .json fit.
    By default NAME.bvh, or NAME.fit.json for a single frame, in the current folder."""
    convention: str | None = None
    """coco, body_25, halpe, mediapipe, smpl, avatar, or a .json file of your own. By default as their number says."""
    cameras: Path | None = None
    """For keypoints in pixels: a calibration, as Anipose's or Pose2Sim's .toml, .json, or Qualisys's .qca.txt."""
    image_size: tuple[int, int] | None = None
    """Or the width and height of one video whose lens is not known."""
    fps: float | None = None
    """The rate at which the frames were recorded. By default the file's own, or else 30."""
    subject: str | None = None
    """Whose markers to take, if the file has several people's."""
    smoothing: float = 1.0
    """How strongly acceleration is resisted."""
    plant_feet: bool = True
    """Hold each heel and ball still while it is on the ground and nearly still."""
    known: tyro.conf.OmitArgPrefixes[KnownOptions] = field(default_factory=KnownOptions)


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(KeypointsCommand, args=args, prog=prog)
    given, cameras = _read(settings)
    first, single = settings.inputs[0], given.points.shape[1] == 1
    own = Path(str(settings.convention)) if str(settings.convention).lower().endswith(".json") else None
    inputs = [*settings.inputs, settings.cameras, own]
    outputs = settings.output or (Path(first.resolve().stem + (".fit.json" if single else ".bvh")),)
    frames = [file for folder in settings.inputs for file in folder.rglob("*.json")]
    for output in outputs:
        check_output(output, (".bvh", ".npz", ".glb", ".json"), [*inputs, *frames, *settings.known.body.files])
    guard = OutputGuard(outputs[0], prog, inputs, named=bool(settings.output))
    convention, (model, known) = _convention(own) if own else settings.convention, settings.known.build()
    known |= {"cameras": cameras or None, "model": model}
    if single:
        fit: Fit = fit_keypoints(given, convention, **known)
        if not fit.success:
            raise ValueError(f"no person was found in {first}: {fit.reason}")
        skin = model.skin(fit.shape, spacing=0.03)
        motion = Motion(fit.pose[None], fit.translation[None], 30, skin.joints - [0, skin.vertices[:, 1].min(), 0])
        print(f"{first}: {fit.points} keypoints, mean distance {1000 * fit.residual:.1f} mm")
        seen = fit.seen
    else:
        options: dict[str, Any] = {name: getattr(settings, name) for name in ("fps", "smoothing", "plant_feet")}
        track = track_keypoints(given, convention, **known, **options)
        fit, motion, used = track.fit(), track.motion, np.isfinite(track.keypoints[0, 0, :, 0])
        print(f"{first}: {len(motion):,} frames at {motion.fps:.4g} fps, {describe_frame(track.transform)}")
        print(f"used {used.sum()} of {len(used)} points, mean distance {1000 * np.nanmean(track.residuals):.1f} mm")
        seen = np.asarray(track.seen.any(axis=0))
        if swapped := track.swapped.any(axis=(0, 2)).sum():
            print(f"left and right were exchanged in {swapped:,} frames")
        if lost := track.lost.sum():
            print(f"no person was found in {lost:,} frames, which are filled in from those around them")
    print(*replace(fit, seen=seen).summary()[1:], sep="\n")
    with guard:
        for output in outputs:
            if output.suffix.lower() == ".json":
                fit.save(output)
            elif output.suffix.lower() == ".glb":
                write_animation(skin := model.template(fit.shape), skin.retarget(motion), output)
            else:
                write_motion(motion, output)
            print(f"wrote {output}")


def _read(settings: KeypointsCommand) -> tuple[Keypoints, list[Camera]]:
    if not settings.inputs:
        raise ValueError("give a file or folder of keypoints")
    if settings.cameras and settings.image_size:
        raise ValueError("give either --cameras or --image-size, not both")
    cameras = [Camera.guess(*settings.image_size)] if settings.image_size else []
    cameras = read_cameras(settings.cameras) if settings.cameras else cameras
    sources: Any = settings.inputs if len(settings.inputs) > 1 else settings.inputs[0]
    if settings.subject is not None:
        sources = [read_keypoints(path, subject=settings.subject) for path in settings.inputs]
    return gather_keypoints(sources, len(cameras)), cameras


def _convention(path: Path) -> Any:
    with reading(path, "a convention"):
        if not isinstance(content := json.loads(path.read_bytes()), list | dict):
            raise ValueError("it must hold a list or an object")
    return content
