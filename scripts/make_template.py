"""Derive exported/avatar/template.npz. Needs the `anny` extra, and takes about a minute."""

from pathlib import Path

import tyro

import avatar
from avatar.runtime.template_space import TEMPLATE_FILE
from avatar.training.bodies.anny import anny_uv
from avatar.training.bodies.template import derive_template, write_template
from avatar.training.dataset import load_training_set


def main(run: Path, /, output: Path = TEMPLATE_FILE) -> None:
    """RUN is the folder of `avatar train RUN --stages data`, with the default bodies, as the shipped avatar had."""
    write_template(derive_template(load_training_set(run)[0], anny_uv(), avatar.load()), output)
    print(f"wrote {output}: {output.stat().st_size:,} bytes")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
