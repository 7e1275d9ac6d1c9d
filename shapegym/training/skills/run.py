"""A skill run in a folder: the tracker, the student and ASE's objective in turn, with checkpoints."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from avatar.support import distributed
from avatar.support.checkpoints import load_checkpoint, save_checkpoint
from shapegym.envs.contract import shapes_of_stages
from shapegym.policies.skills import skills_folder
from shapegym.sim.simulators import Engine
from shapegym.training.folder import CHECKPOINT_FILE, WEIGHTS_FILE, latest_state
from shapegym.training.loop import RunLoop
from shapegym.training.networks import Normalizer
from shapegym.training.run import select_device
from shapegym.training.skills.adversarial import AdversarialLearner
from shapegym.training.skills.collectors import Collectors
from shapegym.training.skills.distillation import StudentLearner
from shapegym.training.skills.embedding import LatentNetwork
from shapegym.training.skills.export import export_embedding
from shapegym.training.skills.playlist import KINDS
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.repertoire import read_clips
from shapegym.training.skills.sampling import dealt, failure_weights
from shapegym.training.skills.sitting import Sitting
from shapegym.training.skills.tracker import TrackerLearner
from shapegym.training.skills.tracking import Tracking


def train_skills(recipe: SkillRecipe, folder: Path, start: Path | None, sitting: Sitting) -> None:
    """Train into `folder`, from the weights in the folder `start` if given, until done or out of time.

    The caller has `claimed` the folder. Within `distributed.joined`, the processes share out `recipe.envs`, and
    the first writes the files.
    """
    where = select_device(sitting.device)
    torch.manual_seed(recipe.seed)
    torch.set_num_threads(1)  # the workers have the other cores
    torch.set_float32_matmul_precision("high" if where.type == "cuda" else "highest")
    tracker = TrackerLearner(recipe, where)
    student = StudentLearner(recipe, tracker.agent.forward, where)
    # A teacher's tracker is not stored again.
    learners: dict[str, Any] = {"student": student} if recipe.teacher else {"tracker": tracker, "student": student}
    actors: dict[str, list[nn.Module]] = {"tracker": [tracker.agent], "student": [student.agent]}
    if recipe.on_sphere:
        learners["adversarial"] = AdversarialLearner(recipe, student, where)
        actors["adversarial"] = [student.agent, learners["adversarial"].agent]
    parts = learners | {f"{name}_optimizer": learner.optimizer for name, learner in learners.items()}
    record: dict[str, Any] = {"samples": dict.fromkeys(learners, 0), "seconds": 0.0, "curve": []}
    if recipe.teacher:
        load_checkpoint(skills_folder(recipe.teacher, WEIGHTS_FILE) / WEIGHTS_FILE, {"tracker": tracker})
    before: dict[str, Any] = {}
    if sitting.resume:
        record = before = load_checkpoint(latest_state(folder), parts)
    elif start is not None:
        before = load_checkpoint(start / WEIGHTS_FILE, learners, new="correction")
    elif recipe.method in ("randomized", "shape-aware"):
        raise ValueError(f"{recipe.method} fine-tunes a baseline: give --start baseline, or a run's folder")
    if not tracker.optimizer.state:  # a fresh optimiser takes large first steps
        tracker.rate *= 0.3
    record["recipe"], samples = asdict(recipe), record["samples"]

    def save() -> None:
        save_checkpoint(folder / CHECKPOINT_FILE, parts, record)
        save_checkpoint(folder / WEIGHTS_FILE, learners, record, torch.float16)
        if samples["student"]:
            export_embedding(student.agent, folder, record)

    loop = RunLoop(record, save, sitting.minutes, sitting.checkpoint_seconds)
    seed = (recipe.seed, sum(samples.values()))
    shapes = recipe.bodies(np.random.default_rng(seed))
    clips = read_clips(None if recipe.clips is None else Path(recipe.clips))
    weights = failure_weights(recipe.failures_of, shapes) if recipe.failures_of else np.ones(len(shapes))
    # The first release listed only its last stage's bodies, with their weights.
    seen = before.get("trained_shapes") or [shape for shape, _ in before.get("body_weights", ())]
    record["trained_shapes"] = shapes_of_stages((shape.to_json() for shape in sorted(shapes)), seen)
    record["body_weights"] = [(shape.to_json(), weight) for shape, weight in zip(shapes, weights.tolist(), strict=True)]
    engine = Engine.choose("cpu" if sitting.simulator == "mujoco" else sitting.device, sitting.simulator)
    rank, simulated = distributed.rank(), dealt(shapes, weights, max(recipe.envs // distributed.size(), len(shapes)))
    own_seed = (*seed, rank, 1) if rank else seed
    agents = [agents[-1] for agents in actors.values()]
    with closing(Collectors(recipe, agents, simulated, clips, sitting.workers, own_seed, engine)) as collectors:
        for name, learner in learners.items():
            total = getattr(recipe, f"{name}_samples")
            if samples[name] < total and not loop.out_of_time:
                lift = recipe.lift if name == "tracker" else 0.0
                stage = _Stage(name, total, lift, learner, student, actors[name], collectors, samples, where)
                stage.begin_rollout(stage.samples / total)
                loop.train(stage, total, stage=name)


@dataclass
class _Stage:
    """One learner's turn. The workers gather each rollout while it learns from the one before."""

    name: str
    total: int
    lift: float
    learner: Any
    student: StudentLearner
    actors: list[nn.Module]
    collectors: Collectors
    samples_by_stage: dict[str, int]
    device: torch.device
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def samples(self) -> int:
        return self.samples_by_stage[self.name]

    def begin_rollout(self, progress: float) -> None:
        self.collectors.begin(self.actors, float(np.interp(progress, (0.15, 0.6), (self.lift, 0.0))))

    def iterate(self) -> dict[str, float]:
        rollouts, counts = self.collectors.finish(self.device)
        self.counts.update(counts)
        progress = self.samples / self.total
        self.samples_by_stage[self.name] += int(distributed.total(sum(each.reward.numel() for each in rollouts)))
        if self.samples < self.total:
            self.begin_rollout(progress)
        figures = self.learner.update(*rollouts, progress)
        distributed.average(_statistics(self.learner, self.student))
        return figures

    def tally(self) -> dict[str, float]:
        counts, self.counts = self.counts, Counter()
        return _means(counts)


def _statistics(*learners: nn.Module) -> list[Tensor]:
    """The rates, multipliers and normalisers that each process has its own of. Rounding would change a frozen one."""
    together = nn.ModuleList(learners)
    frozen = [part.normalizer for part in together.modules() if isinstance(part, LatentNetwork) and part.frozen]
    live = [part for part in together.modules() if isinstance(part, Normalizer) and part not in frozen]
    return [buffer for part in (*together.children(), *live) for buffer in part.buffers(recurse=False)]


def _means(tally: Counter[str]) -> dict[str, float]:
    """The share of each kind of segment followed to its end, and the mean reward, link error, lift and reward terms."""
    kinds = (*KINDS, "fall", "random")
    kept = {kind: tally[f"{kind}_kept"] / tally[kind] for kind in kinds if tally[kind]}
    means = ("reward", "error", "lift", *Tracking.reward_weights)
    return kept | {name: tally[name] / tally["checks"] for name in means}
