"""`shapegym export`"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from avatar.files import atomic_path, check_output, write_text
from shapegym.body.export import write_mjcf
from shapegym.body.isaac import isaac_mjcf
from shapegym.body.shape import parse_shapes
from shapegym.envs.policy import load_policy
from shapegym.policies.skills import DECODER_FILE


@dataclass(frozen=True)
class Export:
    """Write a policy as ONNX, or bodies as self-contained MJCF. A skill policy's decoder is written beside it."""

    source: tyro.conf.Positional[str]
    """A policy (a shipped name or a run folder), a body as LEGS,ARMS or an avatar's file, or a split such as all."""
    output: tyro.conf.Positional[Path]
    """An .onnx file for a policy, an .xml file for a body, or a folder for several bodies."""
    integrator: Literal["discrete", "implicitfast"] = "discrete"
    """Of the MJCF: discrete at 60 Hz as in training, or implicitfast at 240 Hz, which older MuJoCos have too."""
    flavour: Literal["mujoco", "isaac"] = "mujoco"
    """Of the MJCF: isaac is the body alone, with its gains, for Isaac Gym's and Isaac Lab's importers."""


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Export, args=args, prog=prog)
    output, suffix = command.output, command.output.suffix.lower()
    if suffix == ".onnx":
        if command.flavour != "mujoco":
            raise ValueError("--flavour is for bodies; a policy's ONNX file is the same for every simulator")
        policy = load_policy(command.source)
        copies = {output: policy.path}
        if policy.skills:
            copies[output.with_suffix(".decoder.onnx")] = policy.skills.folder / DECODER_FILE
        for target in copies:
            check_output(target, (".onnx",), copies.values())
        for target, source in copies.items():
            with atomic_path(target) as scratch:
                shutil.copyfile(source, scratch)
            print(f"Wrote {target}")
    elif suffix in (".xml", ".mjcf", "") or output.is_dir():
        try:
            shapes = parse_shapes([command.source])
        except ValueError as error:
            raise ValueError(f"{error}. To export a policy, name an .onnx file") from None
        is_folder = not suffix or output.is_dir()
        if len(shapes) > 1 and not is_folder:
            raise ValueError(f"{command.source} is {len(shapes)} bodies: name a folder, not {output.name}")
        for shape in shapes:
            path = output / f"{shape.label}.xml" if is_folder else output
            if command.flavour == "isaac":
                write_text(path, isaac_mjcf(shape))
            else:
                write_mjcf(shape, path, command.integrator)
        print(f"Wrote {output}")
    else:
        raise ValueError(f"The output must be an .onnx file, an .xml file or a folder, not {output.name}")
