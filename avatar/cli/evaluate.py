"""avatar evaluate: accuracy on bodies and clips that training never saw."""

import json
import runpy
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Annotated

import tyro
from tqdm import tqdm

from avatar.runtime.model import load
from avatar.support.extras import require_extra
from avatar.support.files import check_output, write_text
from avatar.training.dataset import Source, load_test_set, withheld_set
from avatar.training.metrics import Method, avatar_method, draw_cases, score, summarise


@dataclass(frozen=True)
class Evaluate:
    """Score an avatar, or your own distance or occupancy function, on withheld bodies in withheld poses."""

    model: Path | None = None
    """An exported avatar's folder, instead of the shipped one."""
    function: str | None = None
    """FILE.py:NAME or MODULE:NAME, to score instead. It takes a Case and returns a function of (N, 3) points."""
    occupancy: bool = False
    """The function returns occupancies, above 0.5 inside, rather than signed distances."""
    data: Path | None = None
    """A training run, whose test set is used. Otherwise the set is made from the source options."""
    source: tyro.conf.OmitArgPrefixes[Source] = field(default_factory=Source)
    cases: int = 100
    """How many posed bodies to score."""
    spacing: float = 0.005
    """Of the mesh behind the Chamfer distance and F-score, in metres."""
    seed: int = 0
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """A .json file for the summary and every case's figures."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Evaluate, args=args, prog=prog)
    require_extra("train", "igl")
    if settings.output:
        check_output(settings.output, (".json",))
    if settings.function is None and settings.occupancy:
        raise ValueError("--occupancy describes a --function; the avatar returns distances")
    if settings.function is not None and settings.model is not None:
        raise ValueError("--model and --function each choose what to score; give one of them")
    method = avatar_method(load(settings.model)) if settings.function is None else _find(settings.function)
    bodies, poses = load_test_set(settings.data) if settings.data else withheld_set(settings.source)
    cases = draw_cases(bodies, poses, settings.cases, settings.seed)
    rows = [
        score(method, case, settings.occupancy, settings.spacing, seed)
        for seed, case in enumerate(tqdm(cases, unit="case", disable=None), settings.seed)
    ]
    summary = summarise(rows)
    print(f"{f'{len(rows)} cases':<24}{'mean':>9}{'+-95%':>9}{'min':>9}{'max':>9}")
    for name, figures in summary.items():
        print(f"{name:<24}" + "".join(f"{value:9.3f}" for value in figures.values()))
    if settings.output:
        write_text(settings.output, json.dumps({"summary": summary, "cases": rows}, indent=1) + "\n")


def _find(function: str) -> Method:
    place, _, name = function.rpartition(":")
    if not place:
        raise ValueError(f"--function must be FILE.py:NAME or MODULE:NAME, not {function!r}")
    names = runpy.run_path(place) if place.endswith(".py") else vars(import_module(place))
    if not callable(names.get(name)):
        raise ValueError(f"{place} has no function called {name!r}")
    return names[name]
