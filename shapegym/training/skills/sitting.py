"""How one command carries a skill run forward. Unlike the recipe, none of it is stored with the run."""

import os
from dataclasses import dataclass

from avatar.support.cores import usable_cores
from shapegym.sim.simulators import Simulator


@dataclass(frozen=True)
class Sitting:
    resume: bool = False
    """Continue the run in that folder, with its settings unless others are given."""
    minutes: float = float("inf")
    """Stop after this long, even if samples are left."""
    checkpoint_seconds: float = 60.0
    workers: int = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1)
    """How many simulate, beside the one that learns."""
    device: str = "cpu"
    """Where the networks learn: cpu or cuda."""
    simulator: Simulator = "mujoco"
    """mujoco simulates on the CPU, whatever the device; jax and warp on the device, best with few --workers."""

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise ValueError(f"workers must be at least 1, not {self.workers}")
