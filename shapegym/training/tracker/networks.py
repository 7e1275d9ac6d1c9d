"""The tracker's networks: one that follows the reference, and one that gets up after a fall."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from shapegym.body.anatomy import ACTION_SCALE, SATURATION, STANDING_POSE
from shapegym.envs.episodes import Episodes
from shapegym.tasks.getup import GetUp
from shapegym.tasks.task import Task
from shapegym.tasks.track import Track
from shapegym.training import mirror
from shapegym.training.networks import Normalizer, block_slices
from shapegym.training.symmetric import EvenOdd, SymmetricPerceptron

_LEAD_SECONDS = 0.03  # a damped servo lags its target by about this
_RISER_HIDDEN = (512, 384, 256)


@cache
def _layout(task: type[Task]) -> Mapping[str, int]:
    return Episodes(task, 1, conditioning=True).observation_layout


class _Controller(nn.Module):
    """From the observation of `task` to an action: `feedforward` plus a correction, in torque limits."""

    saturation: Tensor
    standing: Tensor
    scale: Tensor

    def __init__(self, task: type[Task], hidden: Sequence[int]) -> None:
        super().__init__()
        self.blocks, inputs = block_slices(_layout(task)), mirror.of_task(task, _layout(task))
        self.normalizer, self.parts = Normalizer(len(inputs.order), inputs, limit=8.0), EvenOdd(inputs)
        self.network = SymmetricPerceptron(self.parts.widths, hidden, mirror.ACTION, gain=0.05)
        for name, values in (("saturation", SATURATION), ("standing", STANDING_POSE), ("scale", ACTION_SCALE)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def features(self, observation: Tensor) -> Tensor:
        """What `network`, and the critic, take."""
        return self.parts(self.normalizer(observation))

    def feedforward(self, observation: Tensor) -> Tensor:
        """The PD targets without any correction."""
        return observation[:, self.blocks["joint_angles"]]

    def correction(self, observation: Tensor) -> Tensor:
        return self.network(self.features(observation))

    def action(self, observation: Tensor, correction: Tensor) -> Tensor:
        target = self.feedforward(observation) + self.saturation * correction
        return ((target - self.standing) / self.scale).clamp(-1.0, 1.0)

    def forward(self, observation: Tensor) -> Tensor:
        return self.action(observation, self.correction(observation))


class Actor(_Controller):
    """Corrects the reference's next pose."""

    def __init__(self, hidden: Sequence[int]) -> None:
        super().__init__(Track, hidden)

    def feedforward(self, observation: Tensor) -> Tensor:
        change, speeds = (observation[:, self.blocks[name]] for name in ("next_joint_angles", "next_joint_speeds"))
        return super().feedforward(observation) + change + _LEAD_SECONDS * speeds


class Riser(_Controller):
    def __init__(self) -> None:
        super().__init__(GetUp, _RISER_HIDDEN)


class Tracker(nn.Module):
    """What is exported: `riser` while the observation says that the body is rising, and otherwise `actor`."""

    columns: Tensor

    def __init__(self, actor: Actor, riser: Riser) -> None:
        super().__init__()
        self.actor, self.riser = actor, riser
        columns = np.r_[*(actor.blocks[name] for name in riser.blocks)]
        self.register_buffer("columns", torch.tensor(columns), persistent=False)

    def forward(self, observation: Tensor) -> Tensor:
        rising = observation[:, self.actor.blocks["rising"]] > 0.5
        return torch.where(rising, self.riser(observation.index_select(1, self.columns)), self.actor(observation))
