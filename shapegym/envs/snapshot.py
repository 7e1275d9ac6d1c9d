"""What `get_state` gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapegym.body.shape import BodyShape
from shapegym.sim.dynamics import Factors


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """A batch of episodes at one instant. It pickles, later steps leave it alone, and it can be set many times."""

    setup: Mapping[str, Any]  # what an environment must share with the one that this came from
    shapes: tuple[BodyShape, ...]
    factors: tuple[Factors, ...]
    simulations: Mapping[str, np.ndarray]
    episodes: Mapping[str, Any]
    task: Any
    view: Mapping[str, np.ndarray] = field(default_factory=dict)  # a view's own counters

    @staticmethod
    def require(saved: Any, setup: Mapping[str, Any]) -> None:
        """Refuse anything but a snapshot that suits `setup`."""
        if not isinstance(saved, Snapshot):
            raise ValueError(f"set_state takes what get_state gave, not a {type(saved).__name__}")
        for name, ours in setup.items():
            if saved.setup[name] != ours:
                raise ValueError(f"This state was saved with the {name} {saved.setup[name]}, but here it is {ours}")
