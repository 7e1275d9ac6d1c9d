"""`shapegym export`"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from avatar.files import atomic_path
from shapegym.body.export import write_mjcf
from shapegym.body.shape import parse_shapes
from shapegym.cli.arguments import refuse_overwriting
from shapegym.envs.policy import load_policy


@dataclass(frozen=True)
class Export:
    """Write a policy as one ONNX file, or bodies as self-contained MJCF."""

    source: tyro.conf.Positional[str]
    """A policy (a shipped name or a run folder), a body as LEGS,ARMS, or a split of bodies such as all."""
    output: tyro.conf.Positional[Path]
    """An .onnx file for a policy, an .xml file for a body, or a folder for several bodies."""
    integrator: Literal["discrete", "implicitfast"] = "discrete"
    """Of the MJCF: discrete at 60 Hz as in training, or implicitfast at 240 Hz, which older MuJoCos have too."""


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Export, args=args, prog=prog)
    output, suffix = command.output, command.output.suffix.lower()
    if suffix == ".onnx":
        policy = load_policy(command.source)
        refuse_overwriting(policy.path, output)
        with atomic_path(output) as scratch:
            shutil.copyfile(policy.path, scratch)
    elif suffix in (".xml", ".mjcf", "") or output.is_dir():
        try:
            shapes = parse_shapes([command.source])
        except ValueError as error:
            raise ValueError(f"{error}. To export a policy, name an .onnx file") from None
        is_folder = not suffix or output.is_dir()
        if len(shapes) > 1 and not is_folder:
            raise ValueError(f"{command.source} is {len(shapes)} bodies: name a folder, not {output.name}")
        for shape in shapes:
            path = output / f"legs{shape.legs:g}_arms{shape.arms:g}.xml" if is_folder else output
            write_mjcf(shape, path, command.integrator)
    else:
        raise ValueError(f"The output must be an .onnx file, an .xml file or a folder, not {output.name}")
    print(f"Wrote {output}")
