"""The settings of a PPO run, and the tuned ones for each task. Importing this does not need torch."""

from dataclasses import dataclass, field, replace

import numpy as np
import tyro

from shapegym.body.avatars import sample_avatars
from shapegym.body.selection import parse_shapes
from shapegym.body.shape import BodyShape
from shapegym.policies.skills import Skills
from shapegym.sim.dynamics import Dynamics


@dataclass(frozen=True)
class Recipe:
    samples: int = 8_000_000
    """Decisions to train for. The schedules span this many."""
    seed: int = 0
    shapes: tuple[str, ...] = ("all",)
    """Names of splits, and LEGS,ARMS pairs such as 1.5,0.75."""
    avatars: int = 0
    """Further bodies, of sampled adult avatars. None by default if you give --shapes."""
    conditioning: bool = True
    """Whether the policy sees the body's measurements."""
    skills: str | None = None
    """Act through this embedding (universal, or a folder) at 6 Hz, instead of setting PD targets."""
    residual: float = 0.0
    """With skills, the most radians that the policy may add to each of the decoder's PD targets."""
    dynamics: tyro.conf.Suppress[Dynamics] = field(default_factory=Dynamics)
    envs: int = 280
    horizon: int = 16
    """Decisions from each environment between updates; four times as many from 45% of the run on."""
    epochs: int = 3
    minibatches: int = 2
    hidden: tuple[int, ...] = (256, 128)
    gamma: float = 0.985
    gae_lambda: float = 0.92
    entropy: float = 0.002
    kl: float = 0.03
    """The change of policy an update aims for, as a KL divergence. It falls to a tenth over the last half."""
    noise: float = 0.2
    """Initial exploration noise: radians of PD target, or units of a skill latent."""
    weaning: tuple[float, float] = (0.3, 0.7)
    """The part of the run over which the noise falls to 18% of that."""
    hush: float = 0.1
    """Late in a run, the chance at each step that exploration pauses, for 16 steps on average."""
    follow: float = 0.0
    """0 makes the network's output an offset from the standing pose, 1 an offset from the current pose."""
    lift: float = 0.0
    """A training aid: an upward pull of this share of body weight, withdrawn from each body as it reaches the goal."""
    episode_seconds: float | None = None
    """Shorter episodes than the task's spend less time standing at the goal."""
    smoothness: float = 0.0
    """With skills, the weight of a cost on jerk. Like the next two, it grows from nothing during the weaning."""
    grip: float = 0.0
    """With skills, the weight of a cost on feet that slide."""
    calm: float = 0.0
    """With skills, the weight of a cost on moving faster than a stroll."""
    top_speed: float = 2.0
    """The most, in m/s, that counts as a stroll on long legs."""
    latent_limit: float | None = None
    """With skills, the root mean square that a penalty pushes the latents toward; twice that before the weaning."""

    def __post_init__(self) -> None:
        for name in ("samples", "envs", "horizon", "epochs", "minibatches", "kl", "noise"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        if not 0 <= self.seed < 2**31:
            raise ValueError(f"seed must be from 0 to 2^31, not {self.seed}")
        if not self.hidden or any(width < 2 or width % 2 for width in self.hidden):
            raise ValueError(f"hidden must be even layer widths, not {self.hidden}")
        for name in ("hidden", "shapes", "weaning"):  # lists, when read back from JSON
            object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "dynamics", Dynamics.of(self.dynamics))

    def weaned(self, progress: float) -> float:
        """From 0 before the weaning to 1 after it."""
        return float(np.interp(progress, self.weaning, (0.0, 1.0)))

    @property
    def bodies(self) -> tuple[BodyShape, ...]:
        return (*parse_shapes(self.shapes), *sample_avatars(self.avatars, self.seed))


_DIRECT = {
    "ShapeLocation-v0": Recipe(samples=12_000_000, episode_seconds=8.0),
    "ShapeReach-v0": Recipe(samples=45_000_000, gamma=0.99, episode_seconds=4.5),
    "ShapeGetUp-v0": Recipe(samples=27_000_000, noise=0.25, follow=0.3, lift=0.55, episode_seconds=4.5),
    **dict.fromkeys(("ShapeSteer-v0", "ShapeStrike-v0", "ShapeTerrain-v0"), Recipe(samples=40_000_000)),
}
# Nothing in it prefers one way of moving to another, so a task's own reward decides.
_NEUTRAL = Recipe(
    samples=2_000_000, horizon=6, gamma=0.95, gae_lambda=0.9, entropy=0.0, noise=0.6, weaning=(0.3, 0.7), hush=0.03
)
_PAPERS_METHODS = ("baseline", "randomized", "shape-aware")
_OVER_THE_PAPERS = replace(_NEUTRAL, samples=1_200_000, weaning=(0.15, 0.5), latent_limit=0.35)
_NATURAL = replace(_OVER_THE_PAPERS, samples=4_000_000, avatars=12, latent_limit=0.2, smoothness=0.6, calm=3.0)
_OVER_SKILLS = {
    "ShapeLocation-v0": replace(_NATURAL, samples=2_000_000, weaning=(0.1, 0.4), smoothness=1.0, grip=0.6),
    "ShapeReach-v0": replace(
        _NATURAL,
        samples=5_000_000,
        gamma=0.92,
        gae_lambda=0.8,
        latent_limit=0.27,
        weaning=(0.15, 0.6),
        smoothness=0.4,
        grip=0.3,
        calm=2.0,
    ),
    "ShapeGetUp-v0": replace(
        _NATURAL, samples=1_500_000, weaning=(0.2, 0.6), latent_limit=0.3, gamma=0.97, smoothness=0.4
    ),
    # Runs and blows are rare in the clips, so their latents are large.
    "ShapeSteer-v0": replace(
        _NATURAL, samples=5_000_000, weaning=(0.25, 0.65), latent_limit=0.35, smoothness=0.8, grip=0.7, calm=0.0
    ),
    "ShapeStrike-v0": replace(
        _NATURAL, samples=5_000_000, weaning=(0.3, 0.7), latent_limit=0.33, smoothness=0.4, grip=0.3, calm=1.0
    ),
    "ShapeTerrain-v0": replace(
        _NATURAL,
        samples=10_000_000,
        residual=0.5,
        gamma=0.96,
        weaning=(0.3, 0.75),
        latent_limit=0.3,
        smoothness=0.3,
        grip=0.2,
        calm=1.0,
    ),
}


def tuned_recipe(env_id: str, skills: str | None = None) -> Recipe:
    """Over one of the paper's embeddings, a policy is not told the shape, and the baseline's has one body."""
    if skills is None:
        return _DIRECT.get(env_id, Recipe())
    method = Skills(skills).method
    if method not in _PAPERS_METHODS:
        return replace(_OVER_SKILLS.get(env_id, _NEUTRAL), skills=skills)
    recipe = replace(_OVER_THE_PAPERS if env_id in _OVER_SKILLS else _NEUTRAL, skills=skills, conditioning=False)
    if env_id == "ShapeReach-v0":
        recipe = replace(recipe, gamma=0.92, gae_lambda=0.8, weaning=(0.4, 0.9))
    return replace(recipe, shapes=("base",)) if method == "baseline" else recipe
