"""The embedding learns to imitate the tracker."""

import torch
from torch import Tensor, nn

from avatar.support.soap import Soap
from shapegym.body.anatomy import SATURATION
from shapegym.policies.skills import HOLD
from shapegym.training.networks import block_slices
from shapegym.training.skills.embedding import Embedding
from shapegym.training.skills.layouts import tracker_layout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.tracker import Tracker
from shapegym.training.skills.updates import REFRESH, Rollout, descend

_ROLLOUTS_KEPT = 24
_MULTIPLIER_KEY = "price"  # in stored weights


class StudentLearner(nn.Module):
    """DAgger through a variational bottleneck, whose Lagrange multiplier adapts to pass `recipe.nats` a latent."""

    def __init__(self, recipe: SkillRecipe, tracker: Tracker, device: torch.device) -> None:
        super().__init__()
        self._recipe, self._teach = recipe, tracker.forward
        self.agent = Embedding(recipe)
        self.register_buffer(_MULTIPLIER_KEY, torch.tensor(3e-4))
        self.to(device)
        self.optimizer = Soap(self.agent.parameters(), lr=2e-3, betas=(0.95, 0.99), refresh=REFRESH)
        self._recent: list[Tensor] = []
        self._reach = torch.tensor(SATURATION + 0.4, dtype=torch.float32, device=device)

    @property
    def multiplier(self) -> Tensor:
        return self.get_buffer(_MULTIPLIER_KEY)

    @torch.no_grad()
    def remember(self, rollout: Rollout) -> None:
        """Label a rollout, and add its skill steps to the memory: (M, HOLD, observation and target)."""
        observation = rollout.observation[:-1].flatten(0, 1)
        angles = observation[:, block_slices(tracker_layout())["joint_angles"]]
        target = self._teach(observation).clamp(angles - self._reach, angles + self._reach)
        labelled = torch.cat([observation, target], dim=1).unflatten(0, (-1, HOLD, rollout.reward.shape[1]))
        self._recent = [*self._recent, labelled.transpose(1, 2).flatten(0, 1)][-_ROLLOUTS_KEPT:]
        self._memory = torch.cat(self._recent)

    def loss(self) -> Tensor:
        """On a minibatch of the memory."""
        agent, memory = self.agent, self._memory
        size = max(1, len(self._recent[-1]) * 4 // self._recipe.student_steps)
        batch = memory[torch.randint(len(memory), (size,), device=memory.device)]
        mean, log_deviation = agent.encoder.posterior(agent.for_encoder(batch[:, 0]))
        latent = mean + log_deviation.exp() * torch.randn_like(mean)
        flat = batch.flatten(0, 1)
        target = agent.decoder.target(agent.for_decoder(flat), latent.repeat_interleave(HOLD, dim=0))
        miss = nn.functional.smooth_l1_loss(target, flat[:, -target.shape[1] :], beta=0.1)
        nats = ((mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation).sum(dim=1).mean()
        self._last = miss.detach(), nats.detach()
        return 20 * (miss + self.multiplier * nats)

    def adapt_multiplier(self) -> dict[str, float]:
        """Move the multiplier by the last loss, and return its figures."""
        miss, nats = map(float, self._last)
        self.multiplier.mul_(min(max(nats / self._recipe.nats, 0.7), 1.4) ** 0.5)
        return {"miss": miss, "nats": nats, "multiplier": float(self.multiplier)}

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        agent = self.agent
        self.remember(rollout)
        if agent.encoder.normalizer.count == 0 or progress < 0.1:
            seen = rollout.observation[::4].flatten(0, 1)
            agent.encoder.normalizer.update(agent.for_encoder(seen))
            agent.decoder.standardize_by(agent.for_decoder(seen))
        self.optimizer.param_groups[0]["lr"] = 2e-3 * min(1.0, 1.6 * (1.02 - progress))
        for _ in range(self._recipe.student_steps):
            descend(self.optimizer, self.loss())
        return self.adapt_multiplier()
