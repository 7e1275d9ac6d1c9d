"""One update of the tracker by PPO, and one of the student by imitating it."""

import math

import torch
from torch import Tensor, nn

from avatar.training import distributed
from shapegym.body.anatomy import SATURATION
from shapegym.policies.skills import HOLD
from shapegym.training import mirror
from shapegym.training.networks import block_slices, perceptron
from shapegym.training.ppo import adapted_rate, annealing
from shapegym.training.skills.agents import Student, Tracker, tracker_layout
from shapegym.training.skills.collectors import Rollout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.soap import Soap

_GAMMA, _LAMBDA, _CLIP = 0.97, 0.9, 0.3
_EPOCHS, _MINIBATCHES = 2, 6
_FINAL_NOISE = 0.045
_REFRESH = 60


def _descend(optimizer: Soap, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    distributed.average(parameter.grad for group in optimizer.param_groups for parameter in group["params"])
    for group in optimizer.param_groups:
        nn.utils.clip_grad_norm_(group["params"], 2.0)
    optimizer.step()


class TrackerLearner(nn.Module):
    """PPO on rollouts one update old: the clip is around the present policy, and samples are reweighted to it."""

    rate: Tensor

    def __init__(self, recipe: SkillRecipe, device: torch.device) -> None:
        super().__init__()
        self._recipe = recipe
        self.agent = Tracker(recipe.tracker_hidden, recipe.noise)
        inputs = mirror.of_layout(tracker_layout())
        self.critic = perceptron(
            len(inputs.order), recipe.tracker_hidden, 1, mirrors=(inputs, mirror.unchanged(1)), gain=0.3
        )
        self.register_buffer("rate", torch.tensor(3e-4))
        self.to(device)
        groups = [{"params": self.agent.parameters()}, {"params": self.critic.parameters()}]
        self.optimizer = Soap(groups, lr=1e-3, refresh=_REFRESH)

    def _value(self, observation: Tensor) -> Tensor:
        return self.critic(self.agent.normalizer(observation))[..., 0]

    @torch.no_grad()
    def _advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        values = self._value(rollout.observation)
        # An episode cut short is worth about what its last state was; the next observation is another episode's.
        following = torch.where(rollout.truncated > 0, values[:-1], values[1:]) * (1 - rollout.failed)
        advantages = 3 * (1 - _GAMMA) * rollout.reward + _GAMMA * following - values[:-1]
        carried = _GAMMA * _LAMBDA * (1 - rollout.failed - rollout.truncated)
        for step in reversed(range(len(advantages) - 1)):
            advantages[step] += carried[step] * advantages[step + 1]
        return advantages.flatten(), (advantages + values[:-1]).flatten()

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        agent, observation, target = self.agent, rollout.observation[:-1].flatten(0, 1), rollout.target.flatten(0, 1)
        if agent.normalizer.count == 0 or progress < 0.3:
            agent.normalizer.update(observation[::7])
        advantages, returns = self._advantages(rollout)
        with torch.no_grad():
            before = agent.log_probability(observation, target)
            weights = (before - rollout.log_probability.flatten()).exp().clamp(max=2.0)
            advantages = weights * ((advantages - advantages.mean()) / advantages.std()).clamp(-6, 6)
        actor, critic = self.optimizer.param_groups
        actor["lr"], critic["lr"] = float(self.rate), 7e-4 * annealing(progress) ** 0.5
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(target), device=target.device).chunk(_MINIBATCHES):
                seen, gain = observation[rows], advantages[rows]
                ratio = (agent.log_probability(seen, target[rows]) - before[rows]).clamp(max=5).exp()
                surrogate = torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain).mean()
                _descend(self.optimizer, (self._value(seen) - returns[rows]).square().mean() - surrogate)
        with torch.no_grad():
            kl = float((agent.log_probability(observation[::5], target[::5]) - before[::5]).square().mean() / 2)
            self.rate.fill_(adapted_rate(float(self.rate), kl, self._recipe.kl * annealing(progress)))
            # The student learns on noiseless states, so the tracker must end up at home in them.
            ceiling = self._recipe.noise * (_FINAL_NOISE / self._recipe.noise) ** progress
            agent.log_noise.clamp_(math.log(0.5 * ceiling), math.log(ceiling))
        return {"kl": kl, "rate": float(self.rate), "noise": float(agent.log_noise.detach().exp().mean())}


class StudentLearner(nn.Module):
    """DAgger through a variational bottleneck, whose price adapts to pass `recipe.nats` a latent."""

    price: Tensor

    def __init__(self, recipe: SkillRecipe, tracker: Tracker, device: torch.device) -> None:
        super().__init__()
        self._recipe, self._teach = recipe, tracker.forward
        self.agent = Student(recipe.student_hidden, recipe.latent_size)
        self.register_buffer("price", torch.tensor(3e-4))
        self.to(device)
        self.optimizer = Soap(self.agent.parameters(), lr=2e-3, betas=(0.95, 0.99), refresh=_REFRESH)
        self._memory: list[Tensor] = []
        self._reach = torch.tensor(SATURATION + 0.4, dtype=torch.float32, device=device)

    @torch.no_grad()
    def _remember(self, rollout: Rollout) -> Tensor:
        """Label a rollout. Returns recent skill steps, (M, HOLD, observation and target)."""
        observation = rollout.observation[:-1].flatten(0, 1)
        angles = observation[:, block_slices(tracker_layout())["joint_angles"]]
        target = self._teach(observation).clamp(angles - self._reach, angles + self._reach)
        labelled = torch.cat([observation, target], dim=1).unflatten(0, (-1, HOLD, rollout.reward.shape[1]))
        self._memory = [*self._memory[-23:], labelled.transpose(1, 2).flatten(0, 1)]
        return torch.cat(self._memory)

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        encoder, decoder, memory = self.agent.encoder, self.agent.decoder, self._remember(rollout)
        if encoder.normalizer.count == 0 or progress < 0.1:
            for part in (encoder, decoder):
                part.normalizer.update(rollout.observation[::4, :, : part.width].flatten(0, 1))
        self.optimizer.param_groups[0]["lr"] = 2e-3 * min(1.0, 1.6 * (1.02 - progress))
        steps = self._recipe.student_steps
        for _ in range(steps):
            batch = memory[torch.randint(len(memory), (len(self._memory[-1]) * 4 // steps,), device=memory.device)]
            mean, log_deviation = encoder.posterior(batch[:, 0, : encoder.width])
            latent = mean + log_deviation.exp() * torch.randn_like(mean)
            flat = batch.flatten(0, 1)
            target = decoder.target(flat[:, : decoder.width], latent.repeat_interleave(HOLD, dim=0))
            miss = nn.functional.smooth_l1_loss(target, flat[:, -target.shape[1] :], beta=0.1)
            nats = ((mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation).sum(dim=1).mean()
            _descend(self.optimizer, 20 * (miss + self.price * nats))
        figures = {"miss": float(miss.detach()), "nats": float(nats.detach()), "price": float(self.price)}
        self.price *= min(max(figures["nats"] / self._recipe.nats, 0.7), 1.4) ** 0.5
        return figures
