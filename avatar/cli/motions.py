"""`avatar motions`: inspect, convert and draw motion files, and download the training clips."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import tyro

from avatar.motion import Motion, library, read_motion, write_motion
from avatar.motion.formats import clips_in, motion_files
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES
from avatar.support.files import OutputGuard, atomic_path, check_output


def parse_joint_map(pairs: Sequence[str]) -> dict[str, str]:
    """The value of --joints as a mapping from our joints' names to a file's."""
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise ValueError(f"--joints takes pairs such as left_knee=Bone.012, not {malformed[0]!r}")
    return {ours: theirs for ours, _, theirs in (pair.partition("=") for pair in pairs)}


@dataclass(frozen=True)
class _Reading:
    file: tyro.conf.Positional[Path]
    """A BVH, FBX, glTF, AMC, AMASS npz or DeepMimic file."""
    animation: str | None = None
    """Which of an FBX or glTF file's to read. FILE#NAME says the same, in every command."""
    travel: bool = False
    """Move an FBX or glTF clip that walks or runs in place along the floor."""
    joints: tuple[str, ...] = ()
    """Joints that are inferred wrongly, each as ours=theirs, such as left_knee=Bone.012."""
    up: str | None = None
    """The file's up axis, such as Z."""
    unit: float | None = None
    """Metres in one of the file's units."""
    source_fps: float | None = None
    """The rate at which the file was recorded. AMC files state none, and are taken to be 120."""
    asf: Path | None = None
    """The skeleton of an AMC file, if it is not beside it."""

    def read(self) -> Motion:
        joint_map = parse_joint_map(self.joints)
        return read_motion(
            self.file,
            animation=self.animation,
            joint_map=joint_map,
            up=self.up,
            unit=self.unit,
            fps=self.source_fps,
            asf=self.asf,
            travel=self.travel,
        )


@dataclass(frozen=True)
class Info(_Reading):
    """Print what is inferred about a file, or list its animations if it has several."""

    def run(self) -> None:
        if self.animation is None and len(clips := clips_in(self.file)) > 1:
            print(f"{len(clips)} animations", *(f"  {shlex.quote(str(clip))}" for clip in clips), sep="\n")
            return
        motion = self.read()
        assert motion.origin is not None
        origin, head = motion.origin, motion.rest_joints[JOINT_INDEX["head"], 1]
        travel = np.linalg.norm((motion.translations[-1] - motion.translations[0])[::2])
        facts = {
            "format": origin.format + (f", animation {origin.animation!r}" if origin.animation else ""),
            "frames": f"{len(motion)} at {motion.fps:g} fps ({motion.duration:.2f} s)",
            "dropped": f"{origin.dropped_frames} leading calibration frames",
            "up axis": origin.up,
            "unit": f"{origin.unit:.6g} m",
            "floor": f"{origin.floor:+.3f} m",
            "size": f"head joint at {head:.2f} m in the T-pose",
            "travel": f"{travel:.2f} m from start to end",
        }
        if motion.betas is not None:
            facts["betas"] = f"{motion.betas.size} SMPL shape coefficients"
        print(*(f"{label:<9}{fact}" for label, fact in facts.items()), sep="\n")
        for note in origin.notes:
            print(f"note     {note}")
        if origin.joint_map:
            print("joints   (- is carried by its parent)")
            print(*(f"  {name:<16}{origin.joint_map.get(name, '-')}" for name in JOINT_NAMES), sep="\n")


@dataclass(frozen=True, kw_only=True)
class Convert(_Reading):
    """Write a file on the 24-joint skeleton, Y up, as BVH or SMPL-style npz."""

    output: Annotated[Path, tyro.conf.arg(aliases=["-o"])]
    """A .bvh or .npz file."""
    start: float = 0.0
    """Seconds to leave out at the start."""
    end: float | None = None
    """The second at which to stop."""
    fps: float | None = None
    """Resample to this frame rate."""
    mirror: bool = False
    """Exchange left and right."""

    def run(self) -> None:
        check_output(self.output, (".bvh", ".npz"), [self.file])
        motion = self.read().trim(self.start, self.end)
        motion = motion if self.fps is None else motion.resample(self.fps)
        write_motion(motion.mirror() if self.mirror else motion, self.output)
        print(f"Wrote {len(motion)} frames at {motion.fps:g} fps to {self.output}")


@dataclass(frozen=True)
class Sheet:
    """Draw four frames of each clip as stick figures, with the left limbs red."""

    paths: tyro.conf.Positional[tuple[Path, ...]]
    """Motion files, or folders of them."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """A .png or .jpg file. By default motions.png."""

    def run(self) -> None:
        from avatar.motion.sheet import contact_sheet

        output = self.output or Path("motions.png")
        check_output(output, (".png", ".jpg", ".jpeg"))
        motions: dict[Path, Motion] = {}
        for path in self.paths:
            if not path.is_dir():
                motions |= {clip: read_motion(clip) for clip in clips_in(path) or [path]}
                continue
            for file in motion_files(path):
                try:
                    motions[file] = read_motion(file)
                except ValueError as error:
                    print(f"Left out {error}")
        if not motions:
            raise ValueError("there is no motion to draw; name some files or a folder of them")
        guard = OutputGuard(output, "avatar motions sheet", motions, named=self.output is not None)
        with guard, atomic_path(output) as scratch:
            contact_sheet([(file.name, motion) for file, motion in motions.items()]).save(scratch)
        print(f"Drew {len(motions)} clips in {output}")


@dataclass(frozen=True)
class Download:
    """Fetch the training clips (about 430 MB) from their pinned public addresses, checking each checksum."""

    folder: Path | None = None
    """Where to keep them. Default: $AVATAR_MOTIONS, or else your cache folder."""

    def run(self) -> None:
        folder = self.folder or library.clip_folder()
        print(library.CREDITS)
        fetched = library.download(folder)
        print(f"{len(library.FILES)} files are in {folder}; {fetched} of them were fetched now.")


def main(args: Sequence[str], prog: str) -> None:
    tyro.cli(Info | Convert | Sheet | Download, args=list(args), prog=prog).run()  # type: ignore[call-overload]
