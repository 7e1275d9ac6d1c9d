"""`shapegym export`"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from avatar.support.files import OutputGuard, atomic_path, check_output, write_text
from shapegym.body.export import write_mjcf
from shapegym.body.isaac import isaac_mjcf
from shapegym.body.selection import parse_shapes
from shapegym.envs.policy import load_policy
from shapegym.envs.registry import task_of
from shapegym.policies.skills import decoder_beside
from shapegym.sim.scene import scene_mjcf
from shapegym.tasks.task import Task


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
    """Of the MJCF: isaac is the body alone, with its gains, for the importer of Isaac Sim and Isaac Lab."""
    task: str | None = None
    """Put this task's props and terrain in the MJCF. Name a task of yours as my_module:MyTask-v0."""


def _export_policy(command: Export) -> None:
    if command.flavour != "mujoco":
        raise ValueError("--flavour is for bodies; a policy's ONNX file is the same for every simulator")
    if command.task:
        raise ValueError("--task is for bodies, whose MJCF then holds its scene; a policy's file names its own task")
    policy, output = load_policy(command.source), command.output
    copies = {output: policy.path}
    if policy.skills:
        copies[decoder_beside(output)] = policy.skills.decoder_path
    for target in copies:
        check_output(target, (".onnx",), copies.values())
    guards = [
        OutputGuard(target, "shapegym export", [source], named=target == output, beside=output)
        for target, source in copies.items()
    ]
    for guard, (target, source) in zip(guards, copies.items(), strict=True):
        with guard, atomic_path(target) as scratch:
            shutil.copyfile(source, scratch)
        print(f"Wrote {target}")
    if policy.integrator != Export.integrator:
        print(f"It was trained under {policy.integrator}: export its bodies with --integrator {policy.integrator}")


def _export_bodies(command: Export) -> None:
    try:
        shapes = parse_shapes([command.source])
    except ValueError as error:
        raise ValueError(f"{error}. To export a policy, name an .onnx file") from None
    output, is_isaac = command.output, command.flavour == "isaac"
    if is_isaac and command.task:
        raise ValueError("--flavour isaac writes the body alone, without a scene: leave out --task")
    task = task_of(command.task) if command.task else None
    is_folder = not output.suffix or output.is_dir()
    if len(shapes) > 1 and not is_folder:
        raise ValueError(f"{command.source} is {len(shapes)} bodies: name a folder, not {output.name}")
    paths = [output / f"{shape.label}.xml" if is_folder else output for shape in shapes]
    options = "--flavour isaac" if is_isaac else f"--integrator {command.integrator}"
    options += f" --task {command.task}" if command.task else ""
    guards = [OutputGuard(path, f"shapegym export {options}", named=not is_folder) for path in paths]
    for shape, path, guard in zip(shapes, paths, guards, strict=True):
        with guard:
            if is_isaac:
                write_text(path, isaac_mjcf(shape))
            elif task and task.scene is not Task.scene:
                write_text(path, scene_mjcf(shape, command.integrator, task().scene))
            else:
                write_mjcf(shape, path, command.integrator)
    print(f"Wrote {output}")


def main(args: Sequence[str], prog: str) -> None:
    command = tyro.cli(Export, args=args, prog=prog)
    output, suffix = command.output, command.output.suffix.lower()
    if suffix == ".onnx":
        _export_policy(command)
    elif suffix in (".xml", ".mjcf", "") or output.is_dir():
        _export_bodies(command)
    else:
        raise ValueError(f"The output must be an .onnx file, an .xml file or a folder, not {output.name}")
