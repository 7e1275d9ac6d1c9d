"""avatar export: write a training run as ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from avatar.support.extras import require_extra
from avatar.support.files import OutputGuard, check_writable


@dataclass(frozen=True)
class Export:
    """Write the networks of a training run as ONNX files with a model card, checked against torch."""

    run: tyro.conf.Positional[Path]
    """The folder that `avatar train` wrote."""
    output: Path | None = None
    """The folder to write, for `avatar.load`. By default RUN/exported."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Export, args=args, prog=prog)
    require_extra("train", "torch", "safetensors", "onnx", "onnxscript")
    from avatar.training.export.folder import export, load_run

    model, histories = load_run(settings.run)
    folder = settings.output or settings.run / "exported"
    check_writable(folder / "sdf.onnx")
    # The folder is inside its run, so an earlier export there is of the same run, however far that had trained.
    with OutputGuard(folder, prog, named=settings.output is not None):
        export(model, folder, histories)
    print(f"wrote {folder}")
