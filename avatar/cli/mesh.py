"""avatar mesh: one body in one pose, as a mesh or a picture."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import tyro

from avatar.cli.body import BodyOptions
from avatar.motion import read_motion
from avatar.runtime.inputs import read_array
from avatar.runtime.meshing import write_mesh
from avatar.runtime.picture import picture
from avatar.skeleton import NUM_JOINTS
from avatar.support.files import OutputGuard, atomic_path, check_output


@dataclass(frozen=True)
class Mesh:
    """Write a body as a watertight mesh in metres, Y up with the pelvis at the origin, or as a picture."""

    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """An .obj, .ply, .stl, .glb or .png file. By default avatar.glb."""
    body: tyro.conf.OmitArgPrefixes[BodyOptions] = field(default_factory=BodyOptions)
    pose: Path | None = None
    """A motion file, or a .npy file of (24, 3) axis-angle rotations. By default the fit's pose, or the T-pose."""
    t_pose: bool = False
    """Leave a fitted body in the T-pose."""
    in_scan: bool = False
    """Put a fitted body where it was in its scan, in the scan's frame and unit."""
    frame: int = 0
    """The frame of the motion file, counted from 0."""
    spacing: float = 0.005
    """Of the grid, in metres. 0.0025 shows the face and fingers in full."""
    template: bool = False
    """Write the template instead: the same vertices and triangles for every body, with texture coordinates."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Mesh, args=args, prog=prog)
    output, inputs = settings.output or Path("avatar.glb"), [settings.pose, *settings.body.files]
    check_output(output, (".obj", ".ply", ".stl", ".glb", ".png"), inputs)
    guard = OutputGuard(output, prog, inputs, named=settings.output is not None)
    pose, fit = _read_pose(settings.pose, settings.frame), settings.body.fitted()
    if settings.t_pose and settings.pose is not None:
        raise ValueError("--t-pose and --pose each choose a pose; give one of them")
    if settings.in_scan and fit is None:
        raise ValueError("--in-scan places a fitted body, so it needs --fit")
    if fit is not None and settings.pose is None and not settings.t_pose:
        pose = fit.pose
    model, shape = settings.body.build()
    surface = (
        model.template(shape).posed(pose) if settings.template else model.mesh(shape, pose, spacing=settings.spacing)
    )
    litres = 1000 * surface.volume
    if fit is not None and settings.in_scan:
        surface.apply_translation(fit.translation).apply_transform(fit.transform)
    with guard, atomic_path(output) as scratch:
        if scratch.suffix.lower() == ".png":
            picture(surface).save(scratch)
        else:
            write_mesh(surface, scratch)
    print(f"wrote {output}: {len(surface.faces):,} triangles, {litres:.1f} litres")


def _read_pose(path: Path | None, frame: int) -> np.ndarray:
    if path is None:
        poses = np.zeros((1, NUM_JOINTS, 3))
    else:
        poses = read_array(path, NUM_JOINTS, 3)[None] if path.suffix.lower() == ".npy" else read_motion(path).poses
    if not 0 <= frame < len(poses):
        raise ValueError(f"--frame {frame} does not exist: {path or 'the T-pose'} has frames 0 to {len(poses) - 1}")
    return poses[frame]
