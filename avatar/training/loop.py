"""What all three networks' training shares: a budget, progress lines, checkpoints and CUDA graphs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from avatar.networks.model import History, stored
from avatar.support import distributed
from avatar.support.checkpoints import read_tensors, write_tensors

Step = Callable[[], dict[str, Tensor]]
_REPORT_SECONDS = 20
_WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Round:
    """One round of training. It ends after `steps` or `seconds`, whichever comes first."""

    checkpoint: Path
    history: History  # the earlier rounds
    settings: dict[str, Any]  # recorded with this one
    steps: int
    seconds: float
    cuda_graph: bool = True


def run_round(network: nn.Module, step: Step, plan: Round) -> Iterator[tuple[int, float]]:
    """Call `step` until the budget is spent, yielding (steps done, share of the budget used) before each call.

    The checkpoint is written with each progress line, and at the end.
    """
    device = next(network.parameters()).device
    if distributed.rank():  # the same network so far, but other samples from here on
        torch.manual_seed(torch.initial_seed() + (distributed.rank() << 20))
    start = reported = time.monotonic()
    done, progress, totals, counted = 0, 0.0, torch.zeros((), device=device), 0
    current, recorded = step, None
    while progress < 1:
        yield done, progress
        if done >= _WARM_UP_STEPS and device.type == "cuda" and plan.cuda_graph and recorded != network.training:
            current, recorded = _as_graph(step), network.training  # a graph holds the mode it was recorded in
        terms = current()
        totals = totals + torch.stack(list(terms.values()))
        done, counted = done + 1, counted + 1
        if device.type == "cuda" and done % 16 == 0:
            torch.cuda.synchronize()  # or the clock would run ahead of a long queue of steps
        now = time.monotonic()
        progress = max(done / plan.steps, distributed.total(now - start) / distributed.size() / plan.seconds)
        if distributed.rank() == 0 and (now - reported > _REPORT_SECONDS or progress >= 1):
            losses = "  ".join(
                f"{name} {total / counted:.4f}" for name, total in zip(terms, totals.tolist(), strict=True)
            )
            print(
                f"{plan.checkpoint.stem}  {min(progress, 1):4.0%}  step {done}  {now - start:.0f} s  {losses}",
                flush=True,
            )
            hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
            record = plan.settings | {"steps": done, "seconds": round(now - start), "device": hardware}
            state = {name: stored(name, value) for name, value in network.state_dict().items()}
            write_tensors(plan.checkpoint, state, {"history": [*plan.history, record]})
            reported, totals, counted = now, torch.zeros_like(totals), 0


def read_network(checkpoint: Path) -> tuple[dict[str, Tensor], History]:
    """The weights that `run_round` wrote, and their training."""
    if not checkpoint.is_file():
        raise FileNotFoundError(f"{checkpoint} does not exist; `avatar train` writes it")
    state, record = read_tensors(checkpoint)
    if "history" not in record:
        raise ValueError(f"{checkpoint} is not the checkpoint of an avatar's network")
    return state, record["history"]


def _as_graph(step: Step) -> Step:
    """`step` recorded once and replayed: its thousand small kernels would otherwise wait on Python."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        terms = step()

    def replay() -> dict[str, Tensor]:
        graph.replay()
        return terms

    return replay
