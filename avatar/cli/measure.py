"""avatar measure: the measurements of a shape, a fit or a scan."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import tyro

from avatar.cli.body import BodyOptions
from avatar.cli.scan import ScanOptions
from avatar.fitting.result import unclothed
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.measuring import RANGES
from avatar.runtime.model import Avatar
from avatar.support.files import reading


@dataclass(frozen=True)
class Measure:
    """Print a body's height, weight, lengths and girths, in metres and kilograms."""

    source: tyro.conf.Positional[Path | None] = None
    """A scan, which is fitted first; or a saved fit, a personal avatar's folder, or a .npy file of 96 shape numbers."""
    body: tyro.conf.OmitArgPrefixes[BodyOptions] = field(default_factory=BodyOptions)
    unit: str | None = None
    """m, cm, mm, in, ft, or the metres in one of the scan's units."""
    up: str | None = None
    """The scan's up axis: Y, Z, or with an equals sign --up=-Y."""
    json: bool = False
    """Print one JSON object instead of a table."""


def main(args: Sequence[str], prog: str) -> None:
    settings = tyro.cli(Measure, args=args, prog=prog)
    model, shape = unclothed(*_body(settings))
    values = asdict(model.measure(shape))
    if settings.json:
        print(json.dumps({name: round(value, 4) for name, value in values.items()}))
        return
    for name, value in values.items():
        unit = RANGES[name][0]
        print(f"{name.replace('_', ' '):<15}{value:7.{1 if unit == 'kg' else 3}f} {unit}")


def _body(settings: Measure) -> tuple[Avatar, np.ndarray]:
    source, body = settings.source, settings.body
    if source is not None:
        if body.fit is not None or body.shape is not None or body.seed is not None:
            raise ValueError(f"{source} chooses the body; leave out --fit, --shape and --seed")
        if source.is_dir() or source.suffix.lower() == ".json":
            body = replace(body, fit=source)
        elif _holds_a_shape(source):
            body = replace(body, shape=source)
        else:
            return _scanned(source, settings)
    if settings.unit is not None or settings.up is not None:
        raise ValueError("--unit and --up describe a scan, and none was given")
    return body.build()


def _holds_a_shape(path: Path) -> bool:
    if path.suffix.lower() != ".npy":
        return False
    with reading(path, "a .npy file of numbers"):
        return np.lib.format.open_memmap(path, "r").shape == (SHAPE_SIZE,)


def _scanned(scan: Path, settings: Measure) -> tuple[Avatar, np.ndarray]:
    from avatar.fitting.fit import fit

    if settings.body != BodyOptions(model=settings.body.model):
        raise ValueError("a scan is measured as it is; leave out the options that change a body")
    model, known = ScanOptions(unit=settings.unit, up=settings.up, model=settings.body.model).build()
    found = fit(scan, model=model, **known)
    if not found.success:
        raise ValueError(found.reason_in(str(scan)))
    return model, found.shape
