"""The result of fitting a scan, and the file that holds it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from avatar.runtime.contract import PERSONAL_BODY, PERSONAL_FIT, SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar, field_file, load
from avatar.skeleton import JOINT_NAMES, NUM_JOINTS
from avatar.support.files import EXPORTED, checksum, write_text

if TYPE_CHECKING:
    import trimesh

FORMAT_VERSION = 1
NOBODY = "no person was found"
_KIND = "avatar/fit"
_MAX_BYTES = 1_000_000
_NINETY = 1.645  # standard deviations


class Estimate(NamedTuple):
    """A value, and the interval that holds the truth nine times in ten."""

    value: float
    low: float
    high: float


def height_and_weight(values: np.ndarray, deviations: np.ndarray) -> tuple[Estimate, Estimate]:
    """From their `values` (2,) and standard `deviations` (2,)."""
    height, weight = np.column_stack([values, values - _NINETY * deviations, values + _NINETY * deviations]).tolist()
    return Estimate(*height), Estimate(*weight)


def describe_size(height: Estimate, weight: Estimate) -> str:
    return "height {:.2f} m ({:.2f} to {:.2f}), weight {:.0f} kg ({:.0f} to {:.0f})".format(*height, *weight)


@dataclass(frozen=True, eq=False)
class Fit:
    """A body placed in a scan. `shape`, `pose` and `translation` are in the avatar's frame: Y up, metres.

    A failed fit has `success` false, a `reason`, and NaN for its body, so that it cannot be used by mistake.
    """

    shape: np.ndarray  #: (96,)
    pose: np.ndarray  #: (24, 3); the first row holds the heading.
    translation: np.ndarray  #: (3,) the pelvis's position.
    transform: np.ndarray = field(default_factory=lambda: np.eye(4))  #: (4, 4) to the scan's frame and unit.
    success: bool = True
    residual: float = 0.0  #: The mean distance, in metres, from the scan's points on the body to its surface.
    inliers: float = 1.0  #: The share of the scan, less its floor and walls, that lies on the body.
    points: int = 0  #: How many points the scan had.
    dropped: int = 0  #: How many more rows it had that were not finite.
    reason: str = ""  #: Why the fit failed.
    model: Path | None = None  #: The avatar that `shape` belongs to, if it is not the shipped one.
    model_sha256: str | None = None  #: The checksum of that avatar's sdf.onnx, shipped or not, when the fit was made.
    seen: np.ndarray | None = None  #: (24,) booleans: the joints that the scan shows. The others are guesses.
    height: Estimate | None = None  #: Barefoot, in metres.
    weight: Estimate | None = None  #: Unclothed, in kilograms.
    clothed: bool = False  #: Whether the points were taken to lie on clothes, outside the body.

    def __repr__(self) -> str:
        if not self.success:
            return f"Fit(failed: {self.reason})"
        return f"Fit(residual {1000 * self.residual:.1f} mm, {self.inliers:.0%} of the points on the body)"

    @property
    def unit(self) -> float:
        """Metres in one of the scan's units."""
        return float(1 / np.linalg.norm(self.transform[:3, 0]))

    def reason_in(self, name: str) -> str:
        """`reason`, for the scan of that `name`."""
        cause = self.reason.removeprefix(NOBODY)
        return f"{name}: {cause}" if cause == self.reason else f"{NOBODY} in {name}{cause}"

    def summary(self) -> list[str]:
        """How well the body fits, how large it is, and what was not seen, a line each."""
        lines = [
            f"mean distance {1000 * self.residual:.1f} mm, with {self.inliers:.0%} of the person's points on the body"
        ]
        if self.height and self.weight:
            lines.append(describe_size(self.height, self.weight) + ", allowing for clothes" * self.clothed)
        if self.seen is not None:
            unseen = ", ".join(JOINT_NAMES[joint].replace("_", " ") for joint in np.flatnonzero(~self.seen))
            lines.append(f"not seen, and so guessed: {unseen}" if unseen else "every joint was seen")
        return lines

    def to_scan(self, points: ArrayLike) -> np.ndarray:
        """`points` (..., 3) of the avatar's frame, such as joints or vertices, in the scan's frame and unit."""
        return np.asarray(points) @ self.transform[:3, :3].T + self.transform[:3, 3]

    def from_scan(self, points: ArrayLike) -> np.ndarray:
        """`points` (..., 3) of the scan in the avatar's frame."""
        return (np.asarray(points) - self.transform[:3, 3]) @ np.linalg.inv(self.transform[:3, :3]).T

    def mesh(self) -> "trimesh.Trimesh":
        """The avatar's template where the body was, in the scan's frame and unit. Vertices correspond across fits."""
        if not self.success:
            raise ValueError(f"a failed fit has no body: {self.reason}")
        return load(self.model).template(self.shape).posed(self.pose, self.translation).apply_transform(self.transform)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file that `load_fit` and the commands' --fit read."""
        if not self.success:
            raise ValueError(f"a failed fit has no body to save: {self.reason}")
        entries = {"kind": _KIND, "format_version": FORMAT_VERSION}
        entries |= {name: np.asarray(getattr(self, name)).tolist() for name in _SAVED}
        entries |= {
            name: np.asarray(value).tolist() for name in _OPTIONAL if (value := getattr(self, name)) is not None
        }
        if self.model is not None:  # relative, so that the two can be moved together
            entries["model"] = Path(os.path.relpath(self.model, Path(path).resolve().parent)).as_posix()
        if self.model_sha256 or self.model:
            entries["model_sha256"] = self.model_sha256 or checksum(field_file(self.model))
        lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


_SAVED = ["shape", "pose", "translation", "transform", "residual", "inliers", "points", "dropped"]
#: What a fit may lack, with its shape and how to read it.
_OPTIONAL: dict[str, tuple[tuple[int, ...], Callable[[np.ndarray], Any]]] = {
    "seen": ((NUM_JOINTS,), lambda values: values.astype(bool)),
    "height": ((3,), lambda values: Estimate(*values.tolist())),
    "weight": ((3,), lambda values: Estimate(*values.tolist())),
    "clothed": ((), bool),
}
_SHAPES = {"shape": (SHAPE_SIZE,), "pose": (NUM_JOINTS, 3), "translation": (3,), "transform": (4, 4)}


def load_fit(path: str | os.PathLike[str], model: str | os.PathLike[str] | None = None) -> Fit:
    """Read what `Fit.save` or `avatar fit` wrote, or the fit in a personal avatar's folder.

    model: where the fit's avatar is now, if it was moved away from the fit.

    Raises ValueError if another avatar has taken its place, since the same shape is then another person.
    """
    path = Path(path) / PERSONAL_FIT if Path(path).is_dir() else Path(path)
    try:
        entries = json.loads(path.read_bytes()) if path.stat().st_size <= _MAX_BYTES else None
    except (ValueError, RecursionError):
        entries = None
    if not isinstance(entries, dict) or entries.get("kind") != _KIND:
        raise ValueError(f"{path} is not a fit, or is damaged; a fit is the .json file that `avatar fit` writes")
    if (version := entries.get("format_version")) != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this release reads {FORMAT_VERSION}: upgrade shapegym")
    if missing := [name for name in _SAVED if entries.get(name) is None]:
        raise ValueError(f"{path} is damaged: it lacks {', '.join(missing)}")
    values = {name: checked(f"{path}: {name}", entries[name], *_SHAPES.get(name, ())) for name in _SAVED}
    if np.linalg.det(values["transform"][:3, :3]) <= 0:
        raise ValueError(f"{path}: transform must be a rotation, a scale and a shift")
    if not isinstance(stated := entries.get("model", ""), str):
        raise ValueError(f"{path}: model must be the path of an avatar")
    if path.name == PERSONAL_FIT and path.with_name("sdf.onnx").exists():
        stated = "sdf.onnx"
    model = model or (path.resolve().parent / stated if stated else None)
    sha256, file = entries.get("model_sha256"), field_file(model)
    if sha256 and file.is_file() and checksum(file) != sha256:
        raise ValueError(
            f"{path} was fitted with another avatar than the one now in {file.parent}; "
            "fit the scan again, or name a copy of the earlier avatar with --model"
        )
    known: dict[str, Any] = {name: values[name] if name in _SHAPES else entries[name] for name in _SAVED}
    for name, (shape, read) in _OPTIONAL.items():
        if entries.get(name) is not None:
            known[name] = read(checked(f"{path}: {name}", _counted(entries[name]), *shape))
    return Fit(**known, model=file.resolve() if model else None, model_sha256=sha256)


def _counted(value: Any) -> Any:
    """JSON's true and false as 1 and 0."""
    return [*map(_counted, value)] if isinstance(value, list) else int(value) if isinstance(value, bool) else value


def load_person(path: str | os.PathLike[str]) -> tuple[Avatar, Fit]:
    """The avatar and the body that `path` stands for: a saved fit, or a personal avatar's folder or the fit in it."""
    fit = load_fit(path)
    if fit.model is not None and not fit.model.exists():
        raise FileNotFoundError(f"{path} was fitted with the avatar {fit.model}, which is gone; name it with --model")
    return load(fit.model), fit


def unclothed(model: Avatar, shape: np.ndarray) -> tuple[Avatar, np.ndarray]:
    """The avatar and shape to measure and weigh: those given, or the body inside a personal avatar's clothes."""
    if shape.any() or not (path := model.path.with_name(PERSONAL_BODY)).is_file():
        return model, shape
    bare, fit = load_person(path)
    return bare, fit.shape


def other_than_shipped(model: Avatar) -> Path | None:
    """What `Fit.model` holds for `model`."""
    return None if model.path.resolve().parent == (EXPORTED / "avatar").resolve() else model.path.resolve()
