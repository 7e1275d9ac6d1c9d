"""`shapegym skills`"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tyro

from avatar.support.extras import require_extra
from shapegym.cli import figures
from shapegym.cli.arguments import run_parser
from shapegym.policies.skills import DECODER_FILE, ENCODER_FILE, skills_folder
from shapegym.training.skills.recipe import RECIPES, SkillRecipe, recipe_from
from shapegym.training.skills.sitting import Sitting

_OUT = Path("runs/skills")


@dataclass(frozen=True)
class Train:
    """Train a skill embedding: a tracker of the clips, then an encoder and decoder that imitate it."""

    recipe: tyro.conf.OmitArgPrefixes[SkillRecipe]
    sitting: tyro.conf.OmitArgPrefixes[Sitting]
    out: Path = _OUT
    """The run's folder. Pass it as `skills` once it holds decoder.onnx."""
    start: str | None = None
    """Fine-tune this embedding (a shipped one's name, or a run's folder) instead of starting from scratch."""


def _train(args: Sequence[str], prog: str) -> None:
    require_extra("train", "torch", "stable_baselines3", "onnx", "safetensors", "filelock")
    from avatar.support import distributed
    from avatar.support.checkpoints import read_record
    from shapegym.training.folder import WEIGHTS_FILE, claimed, latest_state
    from shapegym.training.skills.run import train_skills
    from shapegym.training.tracker.distillation import distil

    early = run_parser(prog)
    early.add_argument("--start", type=lambda name: skills_folder(name, WEIGHTS_FILE))
    early.add_argument("--method", choices=RECIPES)
    known = early.parse_known_args(args)[0]
    recipe = RECIPES[known.method or "universal"]
    if known.resume:
        recipe = SkillRecipe(**read_record(latest_state(known.out or _OUT))["recipe"])
    elif known.start:
        recipe = recipe_from(SkillRecipe(**read_record(known.start / WEIGHTS_FILE)["recipe"]), known.method)
    if known.shapes and not known.resume:
        recipe = replace(recipe, avatars=0)
    options = tyro.cli(Train, args=args, prog=prog, default=Train(recipe, Sitting()))
    sitting, outputs = options.sitting, (WEIGHTS_FILE, DECODER_FILE, ENCODER_FILE)
    train = distil if options.recipe.method == "general" else train_skills
    with distributed.joined(cuda=sitting.device == "cuda"), claimed(options.out, sitting.resume, *outputs):
        train(options.recipe, options.out, known.start, sitting)
    print(f"Saved {options.out}")


def main(args: list[str], prog: str) -> None:
    commands = {"train": _train, "figures": figures.main}
    if not args or args[0] not in commands:
        print(f"usage: {prog} train|figures [--help]\nTo play a clip: shapegym play FILE --skills universal")
        raise SystemExit(0 if args[:1] in (["-h"], ["--help"]) else 2)
    commands[args[0]](args[1:], f"{prog} {args[0]}")
