"""The embedding learns to imitate the tracker."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from avatar.support.soap import Soap
from shapegym.body.anatomy import SATURATION
from shapegym.policies.skills import HOLD
from shapegym.training.networks import block_slices
from shapegym.training.skills.embedding import Embedding
from shapegym.training.skills.layouts import teacher_layout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.updates import REFRESH, Rollout, descend

_ROLLOUTS_KEPT = 24
_MULTIPLIER_KEY = "price"  # in stored weights


class StudentLearner(nn.Module):
    """DAgger through a variational bottleneck, whose Lagrange multiplier adapts to pass `recipe.nats` a latent."""

    def __init__(self, recipe: SkillRecipe, teach: Callable[[Tensor], Tensor], device: torch.device) -> None:
        """`teach` gives the tracker's PD targets for its observations."""
        super().__init__()
        self._recipe, self._teach = recipe, teach
        self.agent = Embedding(recipe)
        self.register_buffer(_MULTIPLIER_KEY, torch.tensor(3e-4))
        self.to(device)
        self.optimizer = Soap(self.agent.parameters(), lr=2e-3, betas=(0.95, 0.99), refresh=REFRESH)
        self._memory, self._rollouts, self._new = torch.empty(0), 0, False
        self._reach = torch.tensor(SATURATION + 0.4, dtype=torch.float32, device=device)

    @property
    def multiplier(self) -> Tensor:
        return self.get_buffer(_MULTIPLIER_KEY)

    @torch.no_grad()
    def remember(self, observations: Tensor) -> None:
        """Label a rollout (steps, N, width). The memory is a ring of (skill steps, HOLD, observation and target)."""
        observation = observations.flatten(0, 1)
        angles = observation[:, block_slices(teacher_layout(self._recipe.method))["joint_angles"]]
        target = self._teach(observation).clamp(angles - self._reach, angles + self._reach)
        labelled = torch.cat([observation, target], dim=1).unflatten(0, (-1, HOLD, observations.shape[1]))
        labelled = labelled.transpose(1, 2).flatten(0, 1)
        if not self._rollouts:
            self._memory = labelled.new_empty(_ROLLOUTS_KEPT, *labelled.shape)
        self._memory[self._rollouts % _ROLLOUTS_KEPT] = labelled
        self._rollouts += 1

    def loss(self) -> Tensor:
        """On a minibatch of the memory."""
        agent, memory = self.agent, self._memory[: self._rollouts].flatten(0, 1)
        size = max(1, self._memory.shape[1] * 4 // self._recipe.student_steps)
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
        return self.learn(rollout.observation[:-1], progress)

    def learn(self, observations: Tensor, progress: float) -> dict[str, float]:
        """From a rollout's observations (steps, N, width), whose skill steps all begin together."""
        agent = self.agent
        self._new |= bool(agent.encoder.normalizer.count == 0)
        self.remember(observations)
        if agent.encoder.normalizer.count == 0 or progress < 0.1:
            seen = observations[::4].flatten(0, 1)
            agent.encoder.normalizer.update(agent.for_encoder(seen))
            agent.decoder.standardize_by(agent.for_decoder(seen))
        general = self._recipe.method == "general"
        # Its trained weights do not survive full steps on a memory that is nearly empty.
        warmth = self._rollouts / _ROLLOUTS_KEPT if general and not self._new else 1.0
        self.optimizer.param_groups[0]["lr"] = 2e-3 * min(1.0, warmth, 1.6 * (1.02 - progress))
        for _ in range(self._recipe.student_steps):
            descend(self.optimizer, self.loss(), mixed=general)
        return self.adapt_multiplier()
