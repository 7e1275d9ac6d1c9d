"""The settings of a skill run. Importing this does not need torch."""

from dataclasses import dataclass

import numpy as np

from shapegym.body.shape import BodyShape, parse_shapes


@dataclass(frozen=True)
class SkillRecipe:
    clips: str | None = None
    """A folder of motion files. By default, those of `avatar motions download`."""
    shapes: tuple[str, ...] = ("all", "corners")
    """Names of splits, and LEGS,ARMS pairs. A shape listed twice gets twice the samples."""
    between: int = 36
    """Further random shapes within the range of those."""
    tracker_samples: int = 150_000_000
    student_samples: int = 15_000_000
    seed: int = 0
    envs: int = 3000
    tracker_hidden: tuple[int, ...] = (640, 384, 256)
    student_hidden: tuple[int, ...] = (512, 384, 256)
    latent_size: int = 24
    nats: float = 14.0
    """The information a latent carries. More follows a clip more closely; less makes random latents tamer."""
    student_steps: int = 24
    """Gradient steps on each rollout."""
    noise: float = 0.17
    """The tracker's initial exploration noise, in radians."""
    kl: float = 0.05
    lift: float = 0.45
    """The most help with getting up, as a share of body weight. None is left after 60% of the tracker's samples."""

    def __post_init__(self) -> None:
        for name in ("student_samples", "envs", "latent_size", "nats", "student_steps", "noise", "kl"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        if min(self.between, self.tracker_samples, self.seed) < 0:
            raise ValueError("between, tracker_samples and seed cannot be negative")
        if any(width % 2 for width in (*self.tracker_hidden, *self.student_hidden, self.latent_size)):
            raise ValueError("Layer widths and latent_size must be even: half of each mirrors the other half")
        for name in ("shapes", "tracker_hidden", "student_hidden"):  # lists, when read back from JSON
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def bodies(self, random: np.random.Generator) -> list[BodyShape]:
        listed = [shape for word in self.shapes for shape in parse_shapes([word])]
        scales = np.array([(shape.legs, shape.arms) for shape in listed])
        drawn = random.uniform(scales.min(axis=0), scales.max(axis=0), (self.between * (len(set(listed)) > 1), 2))
        return listed + [BodyShape(*pair) for pair in drawn.tolist()]
