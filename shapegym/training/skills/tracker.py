"""The tracker, which follows a reference motion on any body, and its update by PPO."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from avatar.support.soap import Soap
from shapegym.body.anatomy import ACTION_SCALE
from shapegym.training import mirror
from shapegym.training.networks import Normalizer, block_slices, perceptron
from shapegym.training.ppo import adapted_rate, annealing
from shapegym.training.skills.layouts import MIRRORS, RADIANS_AN_OUTPUT, tracker_layout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.updates import REFRESH, PolicyGradient, Rollout, descend, log_density

_GAMMA = 0.97
_FINAL_NOISE = 0.045


class Tracker(nn.Module):
    """From an observation to PD targets: the reference's next pose plus a correction."""

    def __init__(self, hidden: Sequence[int], noise: float) -> None:
        super().__init__()
        inputs, self._blocks = mirror.of_layout(tracker_layout(), MIRRORS), block_slices(tracker_layout())
        self.normalizer = Normalizer(len(inputs.order), inputs)
        self.network = perceptron(
            len(inputs.order), hidden, len(ACTION_SCALE), mirrors=(inputs, mirror.ACTION), gain=0.02
        )
        self.log_noise = nn.Parameter(torch.full((len(ACTION_SCALE),), math.log(noise)))

    def forward(self, observation: Tensor) -> Tensor:
        next_pose = observation[:, self._blocks["joint_angles"]] + observation[:, self._blocks["next_joint_angles"]]
        return next_pose + RADIANS_AN_OUTPUT * self.network(self.normalizer(observation))

    def log_probability(self, observation: Tensor, target: Tensor) -> Tensor:
        return log_density(target - self(observation), self.log_noise)

    def act(self, observation: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Sampled targets and their log-probabilities."""
        noise = torch.randn(len(observation), len(self.log_noise)) * self.log_noise.exp()
        return self(observation) + noise, log_density(noise, self.log_noise)


class TrackerLearner(nn.Module):
    rate: Tensor

    def __init__(self, recipe: SkillRecipe, device: torch.device) -> None:
        super().__init__()
        self._recipe = recipe
        self.agent = Tracker(recipe.tracker_hidden, recipe.noise)
        inputs = mirror.of_layout(tracker_layout(), MIRRORS)
        self.critic = perceptron(
            len(inputs.order), recipe.tracker_hidden, 1, mirrors=(inputs, mirror.unchanged(1)), gain=0.3
        )
        self.register_buffer("rate", torch.tensor(3e-4))
        self.to(device)
        groups = [{"params": self.agent.parameters()}, {"params": self.critic.parameters()}]
        self.optimizer = Soap(groups, lr=1e-3, refresh=REFRESH)

    def _value(self, observation: Tensor) -> Tensor:
        return self.critic(self.agent.normalizer(observation))[..., 0]

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        agent = self.agent
        if agent.normalizer.count == 0 or progress < 0.3:
            agent.normalizer.update(rollout.observation[:-1].flatten(0, 1)[::7])
        gradient = PolicyGradient(rollout, agent.log_probability, self._value, _GAMMA)
        actor, critic = self.optimizer.param_groups
        actor["lr"], critic["lr"] = float(self.rate), 7e-4 * annealing(progress) ** 0.5
        for rows in gradient.minibatches():
            descend(self.optimizer, gradient.loss(rows))
        kl = gradient.kl()
        self.rate.fill_(adapted_rate(float(self.rate), kl, self._recipe.kl * annealing(progress)))
        # The student learns on noiseless states, so the tracker must end up at home in them.
        ceiling = self._recipe.noise * (_FINAL_NOISE / self._recipe.noise) ** progress
        agent.log_noise.data.clamp_(math.log(0.7 * ceiling), math.log(ceiling))
        return {"kl": kl, "rate": float(self.rate), "noise": float(agent.log_noise.detach().exp().mean())}
