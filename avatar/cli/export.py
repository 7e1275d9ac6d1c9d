"""avatar export: write a training run as ONNX, or an exported avatar as one graph for batches."""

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
    """The folder that `avatar train` wrote. With --batch, one that `avatar export` or `avatar finetune` wrote."""
    output: Path | None = None
    """The folder to write, for `avatar.load`. By default RUN/exported."""
    batch: Path | None = None
    """Instead, write this .onnx file: one graph that takes a batch of bodies, and also gives the gradient."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Export, args=args, prog=prog)
    if settings.batch is not None and settings.output is not None:
        raise ValueError("Give either --batch or --output, not both")
    require_extra("train", "torch", "safetensors", "onnx", "onnxscript")
    from avatar.training.export.batch import export_batch
    from avatar.training.export.folder import export, load_run

    if settings.batch is not None:
        if not (settings.run / "sdf.onnx").is_file():
            raise ValueError(f"{settings.run} has no sdf.onnx; export the run first, and name the exported folder")
        export_batch(settings.run, settings.batch)
        print(f"wrote {settings.batch}")
        return
    model, histories = load_run(settings.run)
    folder = settings.output or settings.run / "exported"
    check_writable(folder / "sdf.onnx")
    # The folder is inside its run, so an earlier export there is of the same run, however far that had trained.
    with OutputGuard(folder, prog, named=settings.output is not None):
        export(model, folder, histories)
    print(f"wrote {folder}")
