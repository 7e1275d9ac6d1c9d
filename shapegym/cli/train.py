"""`shapegym train`"""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import tyro

from avatar.support.extras import require_extra
from shapegym.cli.arguments import DynamicsOptions, run_parser
from shapegym.envs.registry import resolve_id
from shapegym.files import as_argument
from shapegym.sim.simulators import Simulator
from shapegym.training.recipe import Recipe, tuned_recipe


@dataclass(frozen=True)
class TrainingDynamics(DynamicsOptions):
    """Each takes one number, or two for a range from which every episode draws its own."""

    noise: Annotated[tuple[float, ...], tyro.conf.arg(name="sensor-noise")] = ()
    """The standard deviation of the noise on each sensed number. --noise is that of exploration."""


@dataclass(frozen=True)
class Train:
    """Train a policy with stable-baselines3's PPO. Name the task before --help to see its tuned defaults."""

    task: tyro.conf.Positional[str]
    """getup, location, reach, steer, strike, terrain, or your own as my_module:MyTask-v0."""
    recipe: tyro.conf.OmitArgPrefixes[Recipe]
    out: Path
    """The run's folder. It gets policy.onnx, a checkpoint and TensorBoard logs."""
    start: Path | None = None
    """Begin with the networks of this run, which must have the same observations and actions."""
    resume: bool = False
    """Continue the run in that folder, with its settings unless others are given."""
    minutes: float = float("inf")
    """Stop after this long, even if samples are left."""
    checkpoint_seconds: float = 60.0
    threads: int | None = None
    """Cores to use; all of them by default."""
    device: str = "cpu"
    """Where the networks learn: cpu or cuda."""
    simulator: Simulator = "mujoco"
    """mujoco simulates on the CPU, whatever the device; jax and warp on the device, best with thousands of --envs."""
    dynamics: tyro.conf.OmitArgPrefixes[TrainingDynamics] = field(default_factory=TrainingDynamics)


def main(args: list[str], prog: str) -> None:
    require_extra("train", "torch", "stable_baselines3", "onnx", "safetensors", "tensorboard", "filelock")
    from avatar.support.checkpoints import read_record
    from shapegym.training.folder import CHECKPOINT_FILE
    from shapegym.training.run import train

    early = run_parser(prog)
    early.add_argument("--skills")
    known = early.parse_known_args(args)[0]
    if not args or args[0].startswith("-"):
        tyro.cli(Train, args=["--help"], prog=prog)
    env_id = resolve_id(args[0])
    out = known.out or Path("runs", args[0].rpartition(":")[2])
    recipe = tuned_recipe(env_id, None if known.resume else known.skills)
    if known.shapes:
        recipe = replace(recipe, avatars=0)
    if known.resume:
        record = read_record(out / CHECKPOINT_FILE)
        if record.get("env_id") != env_id:
            raise ValueError(f"The run in {out} trains {record.get('env_id')}, not {env_id}")
        recipe = Recipe(**record["recipe"])
    options = tyro.cli(Train, args=args, prog=prog, default=Train(args[0], recipe, out))
    train(
        env_id,
        replace(options.recipe, dynamics=options.dynamics.chosen(recipe.dynamics)),
        options.out,
        start=options.start,
        resume=options.resume,
        minutes=options.minutes,
        checkpoint_seconds=options.checkpoint_seconds,
        threads=options.threads,
        device=options.device,
        simulator=options.simulator,
    )
    task = ["--task", args[0]] if ":" in args[0] else []  # a policy's file may not name a module to import
    print(f"Saved {options.out}. Next: {shlex.join(['shapegym', 'evaluate', as_argument(options.out), *task])}")
