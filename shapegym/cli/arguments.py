"""Arguments that several commands share."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from avatar.runtime.contract import MODEL_CARD, PERSONAL_FIT
from shapegym.sim.dynamics import Dynamics


@dataclass(frozen=True)
class DynamicsOptions:
    """Each takes one number, or two for a range from which every episode draws its own."""

    friction: tuple[float, ...] = (1,)
    """A factor on friction."""
    mass: tuple[float, ...] = (1,)
    """A factor on the body's mass."""
    strength: tuple[float, ...] = (1,)
    """A factor on the servos' torque."""
    delay: tuple[int, ...] = (0,)
    """Steps of 1/30 s before an action takes effect."""
    noise: tuple[float, ...] = (0,)
    """The standard deviation of the noise on each sensed number."""
    push: tuple[float, ...] = (0,)
    """A horizontal change of the body's velocity in m/s, every 2 to 4 s."""

    def chosen(self) -> Dynamics:
        return Dynamics.of({name: values[0] if len(values) == 1 else values for name, values in vars(self).items()})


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
