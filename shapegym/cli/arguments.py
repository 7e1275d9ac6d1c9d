"""Arguments that several commands share."""

from pathlib import Path


def refuse_overwriting(source: Path, output: Path) -> None:
    if output.exists() and output.samefile(source):
        raise ValueError(f"{output} is this command's input; write somewhere else")
