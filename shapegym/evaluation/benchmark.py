"""The benchmark: many episodes on each of many bodies."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.selection import Shapes, resolve_shapes
from shapegym.body.shape import BODY_SHAPES, BodyShape
from shapegym.envs.registry import task_of
from shapegym.envs.shapes import Continuous
from shapegym.evaluation.quality import GAITS, MotionMeter
from shapegym.evaluation.report import Report
from shapegym.evaluation.rollout import PolicyLike, finish_episodes, resolve_policy, start_episodes
from shapegym.evaluation.terrain_report import TerrainReport
from shapegym.evaluation.track_quality import TrackMeter
from shapegym.evaluation.track_report import TrackReport
from shapegym.tasks.strike import Strike
from shapegym.tasks.task import Task
from shapegym.tasks.terrain import Terrain
from shapegym.tasks.track import Track, pieces_of

MOST_EPISODES = 10_000_000
_MOST_AT_ONCE = 600  # beyond this, a batch's arrays leave the cache
_MOST_ON_A_GPU = 16_384


def evaluate(
    policy: PolicyLike,
    env_id: str | None = None,
    *,
    shapes: Shapes = BODY_SHAPES,
    episodes: int | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> Report:
    """Run `episodes` episodes, 100 by default, on each of `shapes` (a split's name, or shapes).

    They have seeds that training cannot use. On Track, each body instead follows every piece of `motions` once.

    `policy` is anything `load_policy` takes or returns, or any callable from a batch of observations to a batch of
    actions. A plain callable sees the shape, as in `sb3.make_vec_env`, unless `conditioning=False`. Other keywords
    are those of the vector environment; `integrator="implicitfast"` checks transfer to 240 Hz physics,
    `dynamics=Dynamics(...)` checks robustness, and `device="cuda"` simulates on a GPU.
    """
    from tqdm import tqdm

    actor, env_id = resolve_policy(policy, env_id)
    bodies = tuple(dict.fromkeys(resolve_shapes(shapes)))
    pieces = pieces_of(options.pop("motions", None)) if issubclass(task_of(env_id), Track) else []
    if pieces and episodes is not None:
        raise ValueError("Track has one episode for each piece of its motions: leave out episodes")
    episodes = len(pieces) or (100 if episodes is None else episodes)
    most = MOST_EPISODES // len(bodies)
    if not isinstance(episodes, int | np.integer) or not 1 <= episodes <= most:
        raise ValueError(f"episodes must be a whole number from 1 to {most}, not {episodes!r}")
    total = len(bodies) * int(episodes)
    at_once = _MOST_ON_A_GPU if options.get("device") == "cuda" else _MOST_AT_ONCE
    parts, conduct = [], []
    with tqdm(total=total, unit="episode", leave=False, disable=None if progress else True) as bar:
        for indices in np.array_split(np.arange(total), ceil(total / at_once)):
            cases = [(bodies[index // episodes], index % episodes) for index in indices.tolist()]
            dealt = {"dealt": [pieces[number] for _, number in cases]} if pieces else {}
            batch = start_episodes(actor, env_id, cases, seed, **options, **dealt)
            task, memory = batch.task, batch.sim.memory
            meter = TrackMeter(batch) if pieces else MotionMeter(batch.sim, GAITS if task.gaits is None else task.gaits)
            outcomes = {
                "lost" if pieces and name == "fell" else name: values
                for name, values in vars(finish_episodes(actor, batch, meter)).items()
            }
            parts.append(outcomes | {"seconds": batch.clock / CONTROL_HZ} | meter.results())
            if isinstance(meter, MotionMeter):
                conduct.append((meter.travelled, meter.rested))
            if isinstance(task, Strike):
                parts[-1]["blow_speed"] = np.where(task.struck(batch.sim.state()), memory["blow_speed"], np.nan)
            if isinstance(task, Terrain):
                parts[-1]["ground"] = memory["ground"]
            bar.update(len(cases))
    columns = {name: np.concatenate([part[name] for part in parts]).reshape(len(bodies), -1) for name in parts[0]}
    for name in _irrelevant(task, columns, *np.hstack(conduct)) if conduct else ():
        del columns[name]
    contract = getattr(actor, "contract", None)
    own = [shape for shape in bodies if contract and _trained_on(shape, contract)]
    decoded = tuple(
        each for each in bodies if batch.skills and _trained_on(each, batch.skills.contract) and each not in own
    )
    says = contract and (contract.get("trained_shapes") is not None or contract.get("trained_ranges"))
    trained = tuple(shape for shape in bodies if shape in own or shape in decoded) if says else None
    fields = env_id, int(seed), batch.integrator, bodies, columns, trained
    if not pieces:
        kind = TerrainReport if isinstance(task, Terrain) else Report
        return kind(*fields, decoder_shapes=decoded, dynamics=batch.dynamics)
    seen = None if contract is None else contract.get("trained_clips")
    trained_pieces = None if seen is None else sum(each.clip.label in seen for each in pieces)
    return TrackReport(*fields, tuple(pieces), trained_pieces, decoder_shapes=decoded, dynamics=batch.dynamics)


def _irrelevant(task: Task, columns: Mapping[str, np.ndarray], travelled: np.ndarray, rested: np.ndarray) -> list[str]:
    """The measures to leave out. What the task does not declare is judged from how its episodes went."""
    lasted = ~(columns["fell"] | columns["diverged"]).ravel()
    at_rest = 2 * rested[lasted].sum() >= lasted.sum() if task.ends_at_rest is None else task.ends_at_rest
    names = [] if at_rest else ["final_jerk"]
    for measures in GAITS.values() if task.gaits is None else ():
        if np.isnan(columns[measures[0]].ravel()[travelled]).all():
            names += measures
    return names


def _trained_on(shape: BodyShape, contract: Mapping[str, Any]) -> bool:
    ranges = contract.get("trained_ranges")
    within = ranges is not None and shape in Continuous.of(ranges)
    return within or shape.to_json() in (contract.get("trained_shapes") or [])
