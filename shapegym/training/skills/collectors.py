"""Worker processes that gather the next rollouts while the learner works on the last."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from torch import nn

from avatar.motion import Motion
from shapegym.body.anatomy import ACTION_SCALE, JOINTS, STANDING_POSE
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import HOLD
from shapegym.sim.simulators import Engine
from shapegym.training.processes import Processes
from shapegym.training.skills.layouts import tracker_layout
from shapegym.training.skills.random_latents import RandomLatents, random_latents_layout
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.starts import Starts
from shapegym.training.skills.tracking import Tracking
from shapegym.training.skills.updates import HORIZON, Rollout


def _shared_rollout(count: int, layout: Mapping[str, int]) -> Rollout:
    sizes = (HORIZON + 1, count, sum(layout.values())), (HORIZON, count, len(JOINTS)), *[(HORIZON, count)] * 4
    return Rollout(*(torch.zeros(size).share_memory_() for size in sizes))


class Collectors:
    """One simulation for each of `shapes`, shared out among workers that run CPU copies of `agents`.

    A rollout is of one agent following the clips, and perhaps of a second under random latents in as many more.
    """

    def __init__(
        self,
        recipe: SkillRecipe,
        agents: Sequence[nn.Module],
        shapes: Sequence[BodyShape],
        clips: Sequence[Motion],
        workers: int,
        seed: Sequence[int],
        engine: Engine,
    ) -> None:
        self._agents = list(agents)
        self._copies = [copy.deepcopy(agent).cpu().requires_grad_(False).share_memory() for agent in agents]
        layouts = [tracker_layout()] + [random_latents_layout(recipe.latent_size)] * (recipe.adversarial_samples > 0)
        self._buffers = [_shared_rollout(len(shapes), layout) for layout in layouts]
        shares = [slice(rows[0], rows[-1] + 1) for rows in np.array_split(np.arange(len(shapes)), workers) if len(rows)]
        arguments = []
        for index, share in enumerate(shares):
            buffers = [Rollout(*(tensor[:, share] for tensor in buffer)) for buffer in self._buffers]
            arguments.append((self._copies, buffers, shapes[share], clips, (*seed, index), engine, recipe.latent_size))
        self._processes = Processes(_work, arguments)

    def begin(self, agents: Sequence[nn.Module], most_lift: float) -> None:
        """Start a rollout with the present weights of the follower, and of the second agent if there is one."""
        self._acting = [self._agents.index(agent) for agent in agents]
        for index in self._acting:
            self._copies[index].load_state_dict(self._agents[index].state_dict())
        self._processes.send((self._acting, most_lift))

    def finish(self, device: torch.device) -> tuple[list[Rollout], dict[str, float]]:
        """Wait for each agent's rollout. Returns them with the sums of the workers' tallies."""
        tally: Counter[str] = Counter()
        for each in self._processes.receive():
            tally.update(each)
        filled = self._buffers[: len(self._acting)]
        return [Rollout(*(tensor.to(device, copy=True) for tensor in buffer)) for buffer in filled], dict(tally)

    def close(self) -> None:
        self._processes.close()


def _begun(task: Tracking | RandomLatents, starts: Starts, engine: Engine) -> Episodes:
    """Episodes that began at different times, so that they do not all end together."""
    count = len(starts.shapes)
    episodes = Episodes(task, count, shapes=starts.shapes, device=engine.device, simulator=engine.simulator, threads=1)
    episodes.generators = starts.generator.spawn(count)
    episodes.reset()
    episodes.clock[:] = HOLD * starts.generator.integers(task.usual_steps // HOLD, size=count)
    return episodes


def _roll_out(episodes: Episodes, agent: Any, buffer: Rollout) -> Counter[str]:
    """Fill `buffer`, restarting the episodes that end. Returns the sums of what the task records."""
    task: Any = episodes.task
    tally: Counter[str] = Counter()
    buffer.observation[0] = torch.from_numpy(episodes.observation())
    for step in range(HORIZON):
        buffer.target[step], buffer.log_probability[step] = agent.act(buffer.observation[step], step)
        outcome = episodes.step((buffer.target[step].numpy() - STANDING_POSE) / ACTION_SCALE, observe=False)
        tally.update(task.record(episodes.sim.state(), outcome))
        if len(ended := np.flatnonzero(outcome.terminated | outcome.truncated)):
            episodes.reset(ended)
            episodes.clock[ended] = (step + 1) % HOLD  # every row's skill steps begin together
        results = map(torch.from_numpy, (outcome.reward, outcome.terminated, outcome.truncated))
        buffer.reward[step], buffer.failed[step], buffer.truncated[step] = results
        buffer.observation[step + 1] = torch.from_numpy(episodes.observation())
    return tally


@torch.no_grad()
def _work(
    pipe: Connection,
    agents: Sequence[nn.Module],
    buffers: Sequence[Rollout],
    shapes: Sequence[BodyShape],
    clips: Sequence[Motion],
    seed: Sequence[int],
    engine: Engine,
    latent_size: int,
) -> None:
    torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    starts = Starts(shapes, clips, seed)
    tracking = Tracking(starts)
    batches = [_begun(tracking, starts, engine)]
    if len(buffers) > 1:
        batches.append(_begun(RandomLatents(starts, latent_size), starts, engine))
    while True:
        acting, tracking.most_lift = pipe.recv()
        tally: Counter[str] = Counter()
        for index, episodes, buffer in zip(acting, batches, buffers, strict=False):
            tally.update(_roll_out(episodes, agents[index], buffer))
        pipe.send(tally)
