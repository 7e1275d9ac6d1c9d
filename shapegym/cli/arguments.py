"""Arguments that several commands share."""

import argparse
from pathlib import Path

from avatar.files import check_writable
from avatar.runtime.contract import MODEL_CARD


def run_parser(prog: str) -> argparse.ArgumentParser:
    """Reads --out, --resume and --shapes ahead of a training command's other options, whose defaults depend on them."""
    parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--shapes", nargs="*")
    return parser


def refuse_overwriting(source: Path, output: Path) -> None:
    """`source` is a file, or a personal avatar's folder."""
    check_writable(output)
    inputs = [source / name for name in ("fit.json", MODEL_CARD)] if source.is_dir() else [source]
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is this command's input; write somewhere else")
