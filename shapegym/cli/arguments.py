"""Arguments that several commands share."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path

from avatar.runtime.contract import MODEL_CARD, PERSONAL_FIT
from shapegym.sim.dynamics import PERTURBED, Dynamics


@dataclass(frozen=True)
class DynamicsOptions:
    """Each takes one number, or two for a range from which every episode draws its own."""

    friction: tuple[float, ...] = ()
    """A factor on friction."""
    mass: tuple[float, ...] = ()
    """A factor on the body's mass."""
    strength: tuple[float, ...] = ()
    """A factor on the servos' torque."""
    delay: tuple[int, ...] = ()
    """Steps of 1/30 s before an action takes effect."""
    noise: tuple[float, ...] = ()
    """The standard deviation of the noise on each sensed number."""
    push: tuple[float, ...] = ()
    """A horizontal change of the body's velocity in m/s, every 2 to 4 s."""
    perturbed: bool = False
    """Take the benchmark's perturbed dynamics for those that you leave out."""

    def chosen(self, otherwise: Dynamics | None = None) -> Dynamics:
        given = {each.name: values for each in fields(Dynamics) if (values := getattr(self, each.name))}
        base = PERTURBED if self.perturbed else Dynamics.of(otherwise)
        return replace(base, **{name: values[0] if len(values) == 1 else values for name, values in given.items()})


def run_parser(prog: str) -> argparse.ArgumentParser:
    """Reads --out, --resume and --shapes ahead of a training command's other options, whose defaults depend on them."""
    parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--shapes", nargs="*")
    return parser


def body_files(words: Iterable[str | Path]) -> list[Path]:
    """The files that `words` for bodies may name, a personal avatar's included, for `check_output`."""
    return [Path(word, name) for word in words for name in ("", PERSONAL_FIT, MODEL_CARD)]
