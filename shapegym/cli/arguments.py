"""Arguments that several commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from avatar.runtime.contract import MODEL_CARD, PERSONAL_FIT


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
