"""The embedding learns by ASE's objective, while distillation keeps it from forgetting the clips."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from avatar.support.soap import Soap
from shapegym.training import mirror
from shapegym.training.networks import block_slices
from shapegym.training.ppo import adapted_rate, annealing
from shapegym.training.skills.adversary import Adversary, diversity_loss
from shapegym.training.skills.distillation import StudentLearner
from shapegym.training.skills.embedding import Embedding, LatentNetwork
from shapegym.training.skills.random_latents import MOTION_MIRROR, random_latents_layout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.updates import REFRESH, PolicyGradient, Rollout, descend, log_density

_GAMMA = 0.98
_LOG_NOISE = torch.tensor(math.log(0.055))
_DIVERSITY = 0.01
_CRITIC_HIDDEN = (256, 128)


class Explorer(nn.Module):
    """The decoder as a stochastic policy, given `RandomLatents`'s observation."""

    def __init__(self, embedding: Embedding, latent_size: int) -> None:
        super().__init__()
        self.decoder, self.pick = embedding.decoder, embedding.for_decoder
        self.blocks = block_slices(random_latents_layout(latent_size))

    def inputs(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        return self.pick(observation), observation[..., self.blocks["latent"]]

    def log_probability(self, observation: Tensor, target: Tensor) -> Tensor:
        return log_density(target - self.decoder.target(*self.inputs(observation)), _LOG_NOISE)

    def act(self, observation: Tensor, step: int) -> tuple[Tensor, Tensor]:
        mean = self.decoder.target(*self.inputs(observation))
        noise = torch.randn_like(mean) * _LOG_NOISE.exp()
        return mean + noise, log_density(noise, _LOG_NOISE)


class AdversarialLearner(nn.Module):
    """Trains `student`'s embedding, but holds only the critic and the adversary as its own state."""

    rate: Tensor

    def __init__(self, recipe: SkillRecipe, student: StudentLearner, device: torch.device) -> None:
        super().__init__()
        self._recipe, self._borrowed = recipe, (student, Explorer(student.agent, recipe.latent_size))
        self.critic = LatentNetwork(recipe, _CRITIC_HIDDEN, mirror.unchanged(1), gain=0.3)
        self.adversary = Adversary(MOTION_MIRROR, recipe.latent_size)
        self.register_buffer("rate", torch.tensor(2e-5))
        self.to(device)
        groups = [{"params": part.parameters()} for part in (student.agent, self.critic, self.adversary)]
        self.optimizer = Soap(groups, lr=1e-3, refresh=REFRESH)

    @property
    def agent(self) -> Explorer:
        return self._borrowed[1]

    def _value(self, observation: Tensor) -> Tensor:
        seen, latent = self.agent.inputs(observation)
        return self.critic.corrected(self.critic.uncorrected(seen, latent), seen)[..., 0]

    def update(self, followed: Rollout, explored: Rollout, progress: float) -> dict[str, float]:
        student, explorer = self._borrowed
        latent, motion, captured = (
            explored.observation[..., explorer.blocks[name]] for name in ("latent", "motion", "captured")
        )
        latent, motion, captured = latent[:-1].flatten(0, 1), motion[1:].flatten(0, 1), captured[1:].flatten(0, 1)
        if self.adversary.normalizer.count == 0 or progress < 0.1:
            self.adversary.normalizer.update(torch.cat([motion[::7], captured[::7]]))
            self.critic.standardize_by(explorer.pick(explored.observation[::4].flatten(0, 1)))
        style, skill = self.adversary.rewards(motion, latent)
        reward = ((style + skill) / 2).view_as(explored.reward) * (1 - explored.failed)
        gradient = PolicyGradient(explored._replace(reward=reward), explorer.log_probability, self._value, _GAMMA)
        student.remember(followed.observation[:-1])
        # The actor waits until the critic and the adversary have something to say.
        self.optimizer.param_groups[0]["lr"] = float(self.rate) * (progress > 0.1)
        for rows in gradient.minibatches():
            few = rows[: max(2, len(rows) // 2)]
            act = partial(explorer.decoder, explorer.pick(gradient.observation[few]))
            loss = gradient.loss(rows) + _DIVERSITY * diversity_loss(act, latent[few])
            loss = loss + self.adversary.loss(motion[few], latent[few], captured[few])
            descend(self.optimizer, loss + self._recipe.imitation * student.loss())
        figures = {"style": float(style.mean()), "skill": float(skill.mean()), "kl": gradient.kl()}
        if progress > 0.1:
            self.rate.fill_(adapted_rate(float(self.rate), figures["kl"], self._recipe.kl * annealing(progress)))
        return figures | student.adapt_multiplier()
