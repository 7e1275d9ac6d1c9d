"""The settings of a tracker's run. Importing this does not need torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapegym.body.avatars import sample_avatars
from shapegym.body.selection import parse_shapes
from shapegym.body.shape import BodyShape


@dataclass(frozen=True)
class TrackerRecipe:
    motions: tuple[str, ...] = ("train",)
    """Files, folders, samples and splits of the library. The validation clips are left out of train."""
    shapes: tuple[str, ...] = ("all",)
    """Names of splits, and LEGS,ARMS pairs."""
    avatars: int = 24
    """Further bodies, of sampled adult avatars."""
    samples: int = 150_000_000
    distilled_samples: int = 1_000_000
    """The first samples imitate the tracker of the universal skills, which is a quicker start than none."""
    rising_samples: int = 800_000
    """Samples in which the network that gets up imitates the shipped GetUp policy."""
    seed: int = 0
    envs: int = 1536
    horizon: int = 24
    """Steps of each environment between updates."""
    epochs: int = 1
    minibatches: int = 8
    actor_hidden: tuple[int, ...] = (1024, 512, 384)
    critic_hidden: tuple[int, ...] = (512, 256)
    gamma: float = 0.97
    gae_lambda: float = 0.9
    kl: float = 0.04
    """The size of an update, which the learning rate follows. It shrinks over the second half of the run."""
    noise: tuple[float, ...] = (0.6, 0.5, 0.42, 0.3, 0.15)
    """Exploration at even intervals from the start to the end, as a share of each hinge's torque limit."""
    smoothness: float = 0.04
    """The weight of a loss on how the actor's corrections change from step to step."""
    softness: float = 0.2
    """The weight of the reward for little jerk, where the other terms add up to about 1."""
    averaging: float = 0.03
    """The share of each update's weights that goes into their running mean, which is what is exported."""

    @classmethod
    def of_record(cls, record: Mapping[str, Any], path: Path) -> "TrackerRecipe":
        if "trained_clips" not in record:
            raise ValueError(f"{path} is not from `shapegym tracker`")
        return cls(**record["recipe"])

    def __post_init__(self) -> None:
        for name in ("samples", "envs", "horizon", "epochs", "minibatches", "kl", "averaging"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        if not min(self.noise, default=0) > 0:
            raise ValueError(f"noise must be positive, not {self.noise}")
        if any(width % 2 for width in (*self.actor_hidden, *self.critic_hidden)):
            raise ValueError("Layer widths must be even: half of each mirrors the other half")
        for name in ("motions", "shapes", "actor_hidden", "critic_hidden", "noise"):  # lists, when read back from JSON
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def reward_weights(self) -> dict[str, float]:
        return {"softness": self.softness}

    def bodies(self) -> list[BodyShape]:
        return [*parse_shapes(self.shapes), *sample_avatars(self.avatars)]
