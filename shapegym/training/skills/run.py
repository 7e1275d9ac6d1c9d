"""A skill run in a folder: first the tracker, then the student, with checkpoints and the exported embedding."""

import hashlib
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from avatar.training import distributed
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.shape import BodyShape
from shapegym.policies.skills import DECODER_FILE, ENCODER_FILE, HOLD
from shapegym.sim.simulators import Engine
from shapegym.training.checkpoint import CHECKPOINT_FILE, load_checkpoint, save_checkpoint
from shapegym.training.export import write_network
from shapegym.training.run import select_device
from shapegym.training.skills.agents import Student, layouts
from shapegym.training.skills.collectors import Collectors
from shapegym.training.skills.learners import StudentLearner, TrackerLearner
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.repertoire import read_clips

WEIGHTS_FILE = "weights.safetensors"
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

    Within `distributed.joined`, the processes share out `recipe.envs`, and the first writes the files.
    """
    if not resume and any((folder / name).exists() for name in (CHECKPOINT_FILE, WEIGHTS_FILE, DECODER_FILE)):
        raise FileExistsError(f"{folder} already holds a run: continue it with --resume, or choose another --out")
    began, where = time.monotonic(), select_device(device)
    torch.manual_seed(recipe.seed)
    torch.set_num_threads(1)  # the workers have the other cores
    torch.set_float32_matmul_precision("high" if where.type == "cuda" else "highest")
    tracker = TrackerLearner(recipe, where)
    student = StudentLearner(recipe, tracker.agent, where)
    learners: dict[str, TrackerLearner | StudentLearner] = {"tracker": tracker, "student": student}
    parts = learners | {f"{name}_optimizer": learner.optimizer for name, learner in learners.items()}
    record: dict[str, Any] = {"samples": dict.fromkeys(learners, 0), "seconds": 0.0, "curve": []}
    if resume:
        record = load_checkpoint(latest_state(folder), parts)
    elif start is not None:
        load_checkpoint(start / WEIGHTS_FILE, learners)
    if not tracker.optimizer.state:  # a fresh optimiser takes large first steps
        tracker.rate *= 0.3
    record["recipe"], samples, earlier = asdict(recipe), record["samples"], record["seconds"]
    seed = (recipe.seed, sum(samples.values()))
    shapes = recipe.bodies(np.random.default_rng(seed))
    clips = read_clips(None if recipe.clips is None else Path(recipe.clips))
    engine = Engine.choose("cpu" if simulator == "mujoco" else device, simulator)
    rank, envs = distributed.rank(), recipe.envs // distributed.size()
    own_seed = (*seed, rank, 1) if rank else seed
    progress_bar = partial(tqdm, unit_scale=True, mininterval=5, disable=rank > 0)

    def in_time() -> bool:
        return not distributed.total(time.monotonic() - began >= 60 * minutes)

    def save() -> None:
        record["seconds"] = earlier + time.monotonic() - began
        save_checkpoint(folder / CHECKPOINT_FILE, parts, record)
        save_checkpoint(folder / WEIGHTS_FILE, learners, record, torch.float16)
        if samples["student"]:
            _export(student.agent, folder, shapes, record)

    agents = (tracker.agent, student.agent)
    with closing(Collectors(agents, shapes, clips, workers, envs, own_seed, engine)) as collectors:
        saved = logged = time.monotonic()
        for stage, total in (("tracker", recipe.tracker_samples), ("student", recipe.student_samples)):
            if samples[stage] >= total or not in_time():
                continue
            learner, tally, going = learners[stage], Counter[str](), True
            lift = recipe.lift if stage == "tracker" else 0.0
            collectors.begin(learner.agent, _most_lift(lift, samples[stage] / total))
            with progress_bar(desc=stage, total=total, initial=samples[stage]) as bar:
                while going:
                    rollout, counts = collectors.finish(where)
                    progress = samples[stage] / total
                    samples[stage] += int(distributed.total(rollout.reward.numel()))
                    going = samples[stage] < total and in_time()
                    if going:
                        collectors.begin(learner.agent, _most_lift(lift, progress))
                    figures = learner.update(rollout, progress)
                    distributed.average(learner.state_dict().values())  # each has its own statistics and rates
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


def latest_state(folder: Path) -> Path:
    """The checkpoint, or else the bare weights, from which a run resumes with fresh optimisers."""
    return folder / (CHECKPOINT_FILE if (folder / CHECKPOINT_FILE).exists() else WEIGHTS_FILE)


def _most_lift(lift: float, progress: float) -> float:
    return float(np.interp(progress, (0.15, 0.6), (lift, 0.0)))


def _means(tally: Counter[str]) -> dict[str, float]:
    """The share of each kind of segment followed to its end, and the mean reward, link error and lift."""
    kept = {kind: tally[f"{kind}_kept"] / tally[kind] for kind in ("move", "reach", "rise", "fall") if tally[kind]}
    return kept | {name: tally[name] / tally["checks"] for name in ("reward", "error", "lift")}


def _export(student: Student, folder: Path, shapes: list[BodyShape], record: dict[str, Any]) -> None:
    decoder, encoder = student.decoder, student.encoder
    weights = b"".join(value.cpu().numpy().tobytes() for value in decoder.state_dict().values())
    contract = {
        # Policies name the decoder they were trained over by this.
        "fingerprint": hashlib.sha256(weights).hexdigest()[:16],
        "control_hz": CONTROL_HZ,
        "hold_steps": HOLD,
        "trained_shapes": sorted({(shape.legs, shape.arms) for shape in shapes}),
        "training": {key: record[key] for key in ("recipe", "samples", "seconds")},
    }
    inputs = {"observation": decoder.width, "latent": record["recipe"]["latent_size"]}
    own = {"kind": "skill decoder", "observation_layout": layouts()[0]}
    write_network(decoder, inputs, "action", folder / DECODER_FILE, contract | own)
    own = {"kind": "skill encoder", "observation_layout": layouts()[1]}
    write_network(encoder, {"observation": encoder.width}, "latent", folder / ENCODER_FILE, contract | own)
