"""avatar train: prepare bodies and poses, then train VJointer, the pose prior and the field."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from avatar.support.extras import require_extra
from avatar.training.dataset import Source
from avatar.training.run import Training, train


@dataclass(frozen=True)
class Train:
    """Train an avatar on Anny's bodies, or on your own SMPL model. `avatar export` then writes it as ONNX."""

    run: tyro.conf.Positional[Path]
    """The folder for the data and checkpoints. Naming it again continues the run."""
    source: tyro.conf.OmitArgPrefixes[Source] = field(default_factory=Source)
    training: tyro.conf.OmitArgPrefixes[Training] = field(default_factory=Training)


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Train, args=args, prog=prog)
    require_extra("smpl" if settings.source.smpl else "anny", "torch", "safetensors")  # both include `train`
    train(settings.run, settings.source, settings.training)
