"""The options that choose a body, shared by the commands that draw one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avatar.fitting.result import Fit, load_fit, load_person
from avatar.runtime.contract import PERSONAL_FIT, SHAPE_SIZE
from avatar.runtime.inputs import read_array
from avatar.runtime.measuring import RANGES
from avatar.runtime.model import Avatar, load


@dataclass(frozen=True)
class BodyOptions:
    """Which body. By default the average one; measurements adjust the one that --fit, --shape or --seed chose."""

    model: Path | None = None
    """An exported avatar's folder, instead of the shipped one. A personal avatar brings its own body."""
    fit: Path | None = None
    """The .json file that `avatar fit` wrote, or the folder that `avatar finetune` wrote."""
    shape: Path | None = None
    """A .npy file of the 96 shape numbers."""
    seed: int | None = None
    """Draw a random body."""
    height: float | None = None
    """In metres."""
    weight: float | None = None
    """In kilograms."""
    leg_length: float | None = None
    """From the soles to the hip joints, in metres."""
    arm_length: float | None = None
    """From the shoulder joint to the wrist, in metres."""
    shoulder_width: float | None = None
    """Between the shoulder joints, in metres."""
    chest: float | None = None
    """The girth through the bust points, in metres."""
    waist: float | None = None
    """The girth midway between the lowest rib and the hip bone, in metres."""
    hips: float | None = None
    """The girth where the buttocks reach farthest back, in metres."""
    thigh: float | None = None
    """The girth just below the buttock, in metres."""
    upper_arm: float | None = None
    """The girth midway between the shoulder and the elbow, in metres."""
    neck: float | None = None
    """The girth at the Adam's apple, in metres."""
    inseam: float | None = None
    """From the soles to the crotch, in metres."""

    @property
    def files(self) -> list[Path | None]:
        """The inputs, for `check_output`."""
        return [self.fit, self.shape, *(folder / PERSONAL_FIT for folder in (self.fit, self.model) if folder)]

    def fitted(self) -> Fit | None:
        """The saved fit that chose the body, if one did."""
        if self.fit is not None:
            return load_fit(self.fit, self.model)
        personal = self.model is not None and (self.model / PERSONAL_FIT).is_file()
        return load_fit(self.model) if self.model and personal and self.shape is None and self.seed is None else None

    def build(self) -> tuple[Avatar, np.ndarray]:
        """The avatar and the shape."""
        if len(given := [f"--{name}" for name in ("fit", "shape", "seed") if getattr(self, name) is not None]) > 1:
            raise ValueError(f"{' and '.join(given)} each choose a body; give one of them")
        model = load_person(self.fit)[0] if self.fit is not None and self.model is None else load(self.model)
        shape = np.zeros(SHAPE_SIZE, np.float32) if (fit := self.fitted()) is None else fit.shape
        if self.seed is not None:
            shape = model.sample_shape(self.seed)
        if self.shape is not None:
            shape = read_array(self.shape, SHAPE_SIZE)
        wanted = {name: getattr(self, name) for name in RANGES if getattr(self, name) is not None}
        return model, model.shape_from_measurements(**wanted, like=shape) if wanted else shape
