"""A skill run in a folder: the tracker, the student and ASE's objective in turn, with checkpoints."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from avatar.support import distributed
from avatar.support.checkpoints import load_checkpoint, save_checkpoint
from shapegym.envs.contract import shapes_of_stages
from shapegym.policies.skills import skills_folder
from shapegym.sim.simulators import Engine
from shapegym.training.folder import CHECKPOINT_FILE, WEIGHTS_FILE, latest_state
from shapegym.training.networks import Normalizer
from shapegym.training.run import select_device
from shapegym.training.skills.adversarial import AdversarialLearner
from shapegym.training.skills.collectors import Collectors
from shapegym.training.skills.distillation import StudentLearner
from shapegym.training.skills.embedding import LatentNetwork
from shapegym.training.skills.export import export_embedding
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.repertoire import read_clips
from shapegym.training.skills.sampling import dealt, failure_weights
from shapegym.training.skills.tracker import TrackerLearner

_LOG_SECONDS = 20


def train_skills(
    recipe: SkillRecipe,
    folder: Path,
    *,
    start: Path | None = None,
    resume: bool = False,
    minutes: float = float("inf"),
    checkpoint_seconds: float = 60.0,
    workers: int = 1,
    device: str = "cpu",
    simulator: str = "mujoco",
) -> None:
    """Train into `folder`, from the weights in the folder `start` if given, until done or for `minutes`.

    The caller has `claimed` the folder. Within `distributed.joined`, the processes share out `recipe.envs`, and
    the first writes the files.
    """
    began, where = time.monotonic(), select_device(device)
    torch.manual_seed(recipe.seed)
    torch.set_num_threads(1)  # the workers have the other cores
    torch.set_float32_matmul_precision("high" if where.type == "cuda" else "highest")
    tracker = TrackerLearner(recipe, where)
    student = StudentLearner(recipe, tracker.agent, where)
    # A teacher's tracker is not stored again.
    learners: dict[str, Any] = {"student": student} if recipe.teacher else {"tracker": tracker, "student": student}
    actors: dict[str, list[nn.Module]] = {"tracker": [tracker.agent], "student": [student.agent]}
    if recipe.method != "universal":
        learners["adversarial"] = AdversarialLearner(recipe, student, where)
        actors["adversarial"] = [student.agent, learners["adversarial"].agent]
    parts = learners | {f"{name}_optimizer": learner.optimizer for name, learner in learners.items()}
    record: dict[str, Any] = {"samples": dict.fromkeys(learners, 0), "seconds": 0.0, "curve": []}
    if recipe.teacher:
        load_checkpoint(skills_folder(recipe.teacher, WEIGHTS_FILE) / WEIGHTS_FILE, {"tracker": tracker})
    before: dict[str, Any] = {}
    if resume:
        record = before = load_checkpoint(latest_state(folder), parts)
    elif start is not None:
        before = load_checkpoint(start / WEIGHTS_FILE, learners, new="correction")
    elif recipe.method in ("randomized", "shape-aware"):
        raise ValueError(f"{recipe.method} fine-tunes a baseline: give --start baseline, or a run's folder")
    if not tracker.optimizer.state:  # a fresh optimiser takes large first steps
        tracker.rate *= 0.3
    record["recipe"], samples, earlier = asdict(recipe), record["samples"], record["seconds"]
    resumed_at = sum(samples.values())
    seed = (recipe.seed, resumed_at)
    shapes = recipe.bodies(np.random.default_rng(seed))
    clips = read_clips(None if recipe.clips is None else Path(recipe.clips))
    weights = failure_weights(recipe.failures_of, shapes) if recipe.failures_of else np.ones(len(shapes))
    # The first release listed only its last stage's bodies, with their weights.
    seen = before.get("trained_shapes") or [shape for shape, _ in before.get("body_weights", ())]
    record["trained_shapes"] = shapes_of_stages((shape.to_json() for shape in sorted(shapes)), seen)
    record["body_weights"] = [(shape.to_json(), weight) for shape, weight in zip(shapes, weights.tolist(), strict=True)]
    engine = Engine.choose("cpu" if simulator == "mujoco" else device, simulator)
    rank, simulated = distributed.rank(), dealt(shapes, weights, max(recipe.envs // distributed.size(), len(shapes)))
    own_seed = (*seed, rank, 1) if rank else seed
    progress_bar = partial(tqdm, unit_scale=True, mininterval=5, disable=rank > 0)

    def in_time() -> bool:
        return not distributed.total(time.monotonic() - began >= 60 * minutes)

    def save() -> None:
        record["seconds"] = earlier + time.monotonic() - began
        save_checkpoint(folder / CHECKPOINT_FILE, parts, record)
        save_checkpoint(folder / WEIGHTS_FILE, learners, record, torch.float16)
        if samples["student"]:
            export_embedding(student.agent, folder, record)

    agents = [agents[-1] for agents in actors.values()]
    with closing(Collectors(recipe, agents, simulated, clips, workers, own_seed, engine)) as collectors:
        saved = logged = time.monotonic()
        for stage, learner in learners.items():
            total = getattr(recipe, f"{stage}_samples")
            begun = sum(samples.values()) > resumed_at  # however short the time, there is one rollout
            if samples[stage] >= total or (begun and not in_time()):
                continue
            tally, going = Counter[str](), True
            lift = recipe.lift if stage == "tracker" else 0.0
            collectors.begin(actors[stage], _most_lift(lift, samples[stage] / total))
            with progress_bar(desc=stage, total=total, initial=samples[stage]) as bar:
                while going:
                    rollouts, counts = collectors.finish(where)
                    progress = samples[stage] / total
                    samples[stage] += int(distributed.total(sum(rollout.reward.numel() for rollout in rollouts)))
                    going = samples[stage] < total and in_time()
                    if going:
                        collectors.begin(actors[stage], _most_lift(lift, progress))
                    figures = learner.update(*rollouts, progress)
                    distributed.average(_statistics(learner, student))
                    tally.update(counts)
                    bar.update(min(samples[stage], total) - bar.n)
                    if time.monotonic() - logged > _LOG_SECONDS or not going:
                        figures = {key: float(f"{value:.3g}") for key, value in (_means(tally) | figures).items()}
                        record["curve"].append({"stage": stage, "samples": samples[stage], **figures})
                        bar.set_postfix(figures)
                        logged, tally = time.monotonic(), Counter()
                    if rank == 0 and (time.monotonic() - saved > checkpoint_seconds or not going):
                        save()
                        saved = time.monotonic()


def _statistics(*learners: nn.Module) -> list[Tensor]:
    """The rates, prices and normalisers that each process has its own of. Rounding would change a frozen one."""
    together = nn.ModuleList(learners)
    frozen = [part.normalizer for part in together.modules() if isinstance(part, LatentNetwork) and part.frozen]
    live = [part for part in together.modules() if isinstance(part, Normalizer) and part not in frozen]
    return [buffer for part in (*together.children(), *live) for buffer in part.buffers(recurse=False)]


def _most_lift(lift: float, progress: float) -> float:
    return float(np.interp(progress, (0.15, 0.6), (lift, 0.0)))


def _means(tally: Counter[str]) -> dict[str, float]:
    """The share of each kind of segment followed to its end, and the mean reward, link error and lift."""
    kept = {
        kind: tally[f"{kind}_kept"] / tally[kind] for kind in ("move", "reach", "rise", "fall", "roam") if tally[kind]
    }
    return kept | {name: tally[name] / tally["checks"] for name in ("reward", "error", "lift")}
