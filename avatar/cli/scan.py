"""The options that describe a scan and its person, shared by the commands that read one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from avatar.cli.body import BodyOptions
from avatar.runtime.model import Avatar

_UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}


@dataclass(frozen=True)
class KnownOptions:
    """What is known already. Whatever is left out is inferred."""

    unit: str | None = None
    """m, cm, mm, in, ft, or the metres in one of the scan's units."""
    up: str | None = None
    """The scan's up axis: Y, Z, or with an equals sign --up=-Y."""
    fit: Path | None = None
    """Keep the shape of this saved fit or personal avatar."""
    shape: Path | None = None
    """Keep the shape in this .npy file of 96 numbers."""
    model: Path | None = None
    """An exported avatar's folder, instead of the shipped one. A personal avatar brings its own shape."""

    @property
    def body(self) -> BodyOptions:
        return BodyOptions(model=self.model, fit=self.fit, shape=self.shape)

    def build(self) -> tuple[Avatar, dict[str, Any]]:
        """The avatar, and the other keywords for `fit` and `track`."""
        try:
            unit = None if self.unit is None else _UNITS.get(self.unit.lower()) or float(self.unit)
        except ValueError:
            raise ValueError(f"--unit must be {', '.join(_UNITS)} or a number of metres, not {self.unit!r}") from None
        model, shape = self.body.build()
        known = self.shape is not None or self.body.fitted() is not None
        return model, {"shape": shape if known else None, "unit": unit, "up": self.up}


@dataclass(frozen=True)
class ScanOptions(KnownOptions):
    """What is known already. Whatever is left out is inferred."""

    intrinsics: tuple[float, float, float, float] | None = None
    """For depth images: the camera's fx, fy, cx and cy, in pixels."""
    box: tuple[float, ...] = ()
    """Which person: left top right bottom in a depth camera's pixels, or the least x y z and then the greatest."""
    clothes: Literal["auto", "yes", "no"] = "auto"
    """Whether the points lie on clothes around the body, or on its skin."""

    def build(self) -> tuple[Avatar, dict[str, Any]]:
        model, known = super().build()
        clothes = None if self.clothes == "auto" else self.clothes == "yes"
        return model, known | {"intrinsics": self.intrinsics, "box": self.box or None, "clothes": clothes}


def describe_frame(transform: Any) -> str:
    """The unit and up axis of the scan that a fit's `transform` (4, 4) leads to."""
    up = transform[:3, 1]
    metres, axis = float(1 / (up @ up) ** 0.5), abs(up).argmax()
    unit = next((name for name, size in _UNITS.items() if abs(size / metres - 1) < 1e-6), f"units of {metres:g} m")
    return f"{unit}, {'about ' * int(abs(up[axis]) * metres < 0.9999)}{'-' * int(up[axis] < 0)}{'XYZ'[axis]} up"
