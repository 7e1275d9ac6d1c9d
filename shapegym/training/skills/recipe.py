"""The settings of a skill run. Importing this does not need torch."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from shapegym.body.avatars import sample_avatars
from shapegym.body.selection import parse_shapes
from shapegym.body.shape import BodyShape
from shapegym.envs.shapes import Continuous

Method = Literal["universal", "general", "baseline", "randomized", "shape-aware"]


@dataclass(frozen=True)
class SkillRecipe:
    method: Method = "universal"
    """universal sees the body's shape. So does general, which imitates a tracker of `shapegym tracker`. baseline is
    ASE on the base body, which the other two fine-tune."""
    clips: str | None = None
    """A folder of motion files. By default, those of `avatar motions download`."""
    shapes: tuple[str, ...] = ("all", "corners")
    """Names of splits, and LEGS,ARMS pairs. A shape listed twice gets twice the samples."""
    between: int = 18
    """Further random shapes within the range of those."""
    avatars: int = 20
    """Further bodies, of sampled adult avatars. None by default if you give --shapes."""
    failures_of: tuple[str, ...] = ()
    """Task policies. Each body gets samples in proportion to how often they fail on it."""
    teacher: str | None = None
    """Take the tracker from this embedding (universal, or a run's folder) instead of training one. For general, it is
    track, or the folder of a tracker."""
    tracker_samples: int = 150_000_000
    student_samples: int = 15_000_000
    adversarial_samples: int = 0
    """Samples of training with ASE's objective, after distilling. Not for universal or general."""
    seed: int = 0
    envs: int = 3000
    tracker_hidden: tuple[int, ...] = (640, 384, 256)
    student_hidden: tuple[int, ...] = (512, 384, 256)
    latent_size: int = 24
    nats: float = 14.0
    """The information a latent carries. More follows a clip more closely; less makes random latents tamer."""
    student_steps: int = 24
    """Gradient steps on each rollout."""
    imitation: float = 2.0
    """The weight of distillation beside ASE's objective."""
    noise: float = 0.17
    """The tracker's initial exploration noise, in radians."""
    kl: float = 0.05
    lift: float = 0.45
    """The most help with getting up, as a share of body weight. None is left after 60% of the tracker's samples."""

    def __post_init__(self) -> None:
        for name in ("student_samples", "envs", "latent_size", "nats", "student_steps", "noise", "kl"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        for name in ("between", "avatars", "tracker_samples", "adversarial_samples", "imitation", "seed"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} cannot be {getattr(self, name)}")
        if any(width % 2 for width in (*self.tracker_hidden, *self.student_hidden, self.latent_size)):
            raise ValueError("Layer widths and latent_size must be even: half of each mirrors the other half")
        if self.method == "general" and (not self.teacher or self.failures_of):
            raise ValueError("general needs a --teacher, and takes no --failures-of")
        if not self.on_sphere and self.adversarial_samples:
            raise ValueError("ASE's objective needs latents on a sphere: give --method baseline")
        if self.teacher and self.tracker_samples:
            raise ValueError("A teacher's tracker is not trained further: give --tracker-samples 0, or --teacher None")
        for name in ("shapes", "failures_of", "tracker_hidden", "student_hidden"):  # lists, when read back from JSON
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def on_sphere(self) -> bool:
        """Whether only a latent's direction counts, as in ASE."""
        return self.method not in ("universal", "general")

    def bodies(self, random: np.random.Generator) -> list[BodyShape]:
        listed = [shape for word in self.shapes for shape in parse_shapes([word])]
        for shape in listed:
            if shape.leg_asymmetry:
                raise ValueError(f"Skills are learned from reaches generated for equal legs, so not on {shape}")
        among = Continuous.around(listed)
        drawn = [among.draw(turn, random) for turn in range(self.between * (len(set(listed)) > 1))]
        people = sample_avatars(self.avatars, self.seed)
        return sorted([*listed, *drawn, *people])


_BASELINE = SkillRecipe(
    method="baseline",
    shapes=("base",),
    between=0,
    avatars=0,
    teacher="universal",
    tracker_samples=0,
    student_samples=5_000_000,
    adversarial_samples=4_000_000,
    envs=1500,
)
_FINE_TUNING = replace(
    _BASELINE, shapes=("all",), failures_of=("getup/baseline", "location/baseline", "reach/baseline")
)
RECIPES = {
    "universal": SkillRecipe(),
    "general": SkillRecipe(
        method="general",
        shapes=("all",),
        between=0,
        avatars=24,
        teacher="track",
        tracker_samples=0,
        student_samples=3_500_000,
        envs=1024,
        student_hidden=(1024, 512, 384),
        latent_size=32,
        nats=20.0,
        student_steps=16,
    ),
    "baseline": _BASELINE,
    "randomized": replace(_FINE_TUNING, method="randomized", student_samples=8_000_000),
    "shape-aware": replace(_FINE_TUNING, method="shape-aware", student_samples=4_000_000),
}


def recipe_from(start: SkillRecipe, method: Method | None) -> SkillRecipe:
    """The default for a run that begins with the weights that `start` made, and may go on by another `method`."""
    if method in (None, start.method):
        tracker_samples = 0 if start.teacher else 10_000_000
        return replace(start, tracker_samples=tracker_samples, student_samples=4_000_000, noise=0.08, lift=0.0, kl=0.02)
    if start.method != "baseline" or method in ("universal", "general"):
        raise ValueError(f"{method} cannot start from {start.method}: only randomized and shape-aware from baseline")
    kept = ("clips", "teacher", "tracker_hidden", "student_hidden", "latent_size", "nats")
    return replace(RECIPES[str(method)], **{name: getattr(start, name) for name in kept})
