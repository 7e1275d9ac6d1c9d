"""Choosing what simulates, and where."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from avatar.support.extras import require_extra
from shapegym.body.model import Body
from shapegym.sim.cpu import Simulations

Simulator = Literal["mujoco", "jax", "warp"]


@dataclass(frozen=True)
class Engine:
    """MuJoCo's thread pool, or one of MJX's two implementations on either device."""

    device: str
    simulator: str
    integrator: str

    @classmethod
    def choose(cls, device: str = "cpu", simulator: str | None = None, integrator: str = "discrete") -> "Engine":
        """Fill in the defaults, and refuse what cannot be."""
        if device not in ("cpu", "cuda"):
            raise ValueError(f"device must be cpu or cuda, not {device!r}")
        simulator = simulator or ("jax" if device == "cuda" else "mujoco")
        if simulator not in get_args(Simulator):
            raise ValueError(f"simulator must be one of {', '.join(get_args(Simulator))}, not {simulator!r}")
        if (simulator, device) == ("mujoco", "cuda"):
            raise ValueError("The mujoco simulator runs on the CPU only; on cuda choose jax or warp")
        if simulator != "mujoco":
            require_extra("gpu", "jax", "mujoco.mjx", simulator)
        return cls(device, simulator, integrator)

    def simulate(self, bodies: Sequence[Body], threads: int | None = None) -> Simulations:
        if self.simulator == "mujoco":
            return Simulations(bodies, threads)
        from shapegym.sim.mjx.simulations import MjxSimulations

        return MjxSimulations(bodies, threads, self.device, self.simulator, self.integrator)


MUJOCO = Engine.choose()
