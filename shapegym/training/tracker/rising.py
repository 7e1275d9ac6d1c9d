"""The part of the tracker that gets up after a fall learns by DAgger from the shipped GetUp policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from avatar.support.soap import Soap
from shapegym.body.anatomy import ACTION_SCALE, SATURATION, STANDING_POSE
from shapegym.body.model import Sizes
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import SHIPPED, Policy
from shapegym.tasks.getup import GetUp
from shapegym.tasks.task import Random, Start
from shapegym.training.tracker.networks import Riser

_ENVS, _STEPS_A_ROUND, _UPDATES_A_ROUND, _MINIBATCH = 256, 16, 12, 1024
_ROUNDS_KEPT = 150
_SETTLED_STEPS = 15


class Falling(GetUp):
    """GetUp from the middle of a fall, which is where the tracker hands over."""

    episode_seconds = 6.0

    def start(self, body: Sizes, random: Random) -> Start:
        start = super().start(body, random)
        start.qpos[:, 2] = body.pelvis_height * random.uniform(0.5, 0.8) + 0.15
        qvel = np.zeros((len(start.qpos), 34))
        qvel[:, :6] = random.uniform(-1.5, 1.5, 6)
        return replace(start, drop=False, qvel=qvel)


def teach_rising(riser: Riser, shapes: Sequence[BodyShape], samples: int, seed: int) -> None:
    teacher, random = Policy(SHIPPED / "getup" / "universal.onnx"), np.random.default_rng(seed)
    assert teacher.skills is not None
    episodes = Episodes(Falling, _ENVS, shapes=shapes, conditioning=True)
    episodes.generators = random.spawn(_ENVS)
    observation, standing = episodes.reset(), np.zeros(_ENVS, dtype=int)
    optimizer, rounds = (
        Soap(riser.parameters(), 3e-3, (0.95, 0.99), refresh=40),
        -(-samples // (_ENVS * _STEPS_A_ROUND)),
    )
    memory = torch.zeros(min(rounds, _ROUNDS_KEPT) * _STEPS_A_ROUND, _ENVS, observation.shape[1] + len(SATURATION))
    for turn in tqdm(range(rounds), "getting up", leave=False, disable=None):
        for step in range(turn * _STEPS_A_ROUND, (turn + 1) * _STEPS_A_ROUND):
            taught, angles = episodes.decode(teacher.skills, teacher(observation)), episodes.sim.state().angles
            label = ((STANDING_POSE + ACTION_SCALE * taught - angles) / SATURATION).clip(-2.5, 2.5)
            memory[step % len(memory)] = torch.from_numpy(np.hstack([observation, label]))
            with torch.no_grad():
                result = episodes.step(taught if turn < rounds / 8 else riser(torch.from_numpy(observation)).numpy())
            observation, standing = result.observation, (standing + 1) * episodes.holding()
            if len(rows := np.flatnonzero(result.terminated | result.truncated | (standing > _SETTLED_STEPS))):
                observation[rows], standing[rows] = episodes.reset(rows), 0
        seen, labels = memory[: step + 1].flatten(0, 1).split([observation.shape[1], len(SATURATION)], dim=1)
        if turn < rounds / 8:
            riser.normalizer.update(seen[-_ENVS * _STEPS_A_ROUND :])
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1.0, 2.02 - 2 * turn / rounds)
        for chosen in torch.from_numpy(random.integers(len(seen), size=(_UPDATES_A_ROUND, _MINIBATCH))):
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(riser.correction(seen[chosen]), labels[chosen], beta=0.2).backward()
            optimizer.step()
