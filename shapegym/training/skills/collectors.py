"""Worker processes that gather the next rollout while the learner works on the last."""

import copy
import signal
from collections import Counter
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avatar.motion import Motion
from shapegym.body.anatomy import JOINTS
from shapegym.body.shape import BodyShape
from shapegym.policies.skills import HOLD
from shapegym.sim.simulators import Engine
from shapegym.training.skills.agents import Student, Tracker, tracker_layout
from shapegym.training.skills.tracking import Tracking

HORIZON = 4 * HOLD


class Rollout(NamedTuple):
    """(HORIZON, N, ...) tensors; `observation` has one more step, to bootstrap from."""

    observation: Tensor
    target: Tensor
    log_probability: Tensor
    reward: Tensor
    failed: Tensor
    truncated: Tensor


class Collectors:
    """Each worker has its share of `shapes` and `envs`, and runs shared CPU copies of `agents`."""

    def __init__(
        self,
        agents: Sequence[Tracker | Student],
        shapes: Sequence[BodyShape],
        clips: Sequence[Motion],
        workers: int,
        envs: int,
        seed: Sequence[int],
        engine: Engine,
    ) -> None:
        self._agents = list(agents)
        self._copies = [copy.deepcopy(agent).cpu().requires_grad_(False).share_memory() for agent in agents]
        each = max(envs // workers, -(-len(shapes) // workers))
        steps = (HORIZON, workers * each)
        self._buffer = Rollout(
            torch.zeros(HORIZON + 1, workers * each, sum(tracker_layout().values())).share_memory_(),
            torch.zeros(*steps, len(JOINTS)).share_memory_(),
            *(torch.zeros(steps).share_memory_() for _ in range(4)),
        )
        context = torch.multiprocessing.get_context("spawn")
        self._pipes, self._processes = [], []
        for index in range(workers):
            ours, theirs = context.Pipe()
            buffer = Rollout(*(tensor[:, index * each : (index + 1) * each] for tensor in self._buffer))
            process = context.Process(target=_work, args=(theirs, self._copies, buffer), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        # Sent apart from the arguments, which would make each start wait for the last worker's imports.
        for index, pipe in enumerate(self._pipes):
            pipe.send((shapes[index % len(shapes) :: workers], clips, each, (*seed, index), engine))

    def begin(self, agent: Tracker | Student, most_lift: float) -> None:
        """Start a rollout with `agent`'s present weights."""
        index = self._agents.index(agent)
        self._copies[index].load_state_dict(agent.state_dict())
        for pipe in self._pipes:
            pipe.send((index, most_lift))

    def finish(self, device: torch.device) -> tuple[Rollout, dict[str, float]]:
        """Wait for the rollout. Returns it with the sums of the workers' tallies."""
        tally: Counter[str] = Counter()
        for pipe in self._pipes:
            try:
                tally.update(pipe.recv())
            except (EOFError, ConnectionError):
                raise ChildProcessError("A simulation worker stopped; --resume continues from the checkpoint") from None
        return Rollout(*(tensor.to(device, copy=True) for tensor in self._buffer)), dict(tally)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()


@torch.no_grad()
def _work(pipe: Connection, agents: Sequence[Tracker | Student], buffer: Rollout) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    shapes, clips, count, seed, engine = pipe.recv()
    torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
    env = Tracking(shapes, clips, count, seed, engine)
    observation = torch.from_numpy(env.observe())
    try:
        while True:
            index, env.most_lift = pipe.recv()
            for step in range(HORIZON):
                buffer.observation[step] = observation
                buffer.target[step], buffer.log_probability[step] = agents[index].act(observation, step)
                outcome = map(torch.from_numpy, env.step(buffer.target[step].numpy()))
                buffer.reward[step], buffer.failed[step], buffer.truncated[step] = outcome
                observation = torch.from_numpy(env.observe())
            buffer.observation[HORIZON] = observation
            pipe.send({**env.tally, "lift": env.lift.mean() * env.tally["checks"]})
            env.tally.clear()
    except (EOFError, ConnectionError):  # the learner has gone
        return
