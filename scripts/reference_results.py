"""Train and score the reference results on Location, and print them as Markdown tables.

The policies set PD targets directly, so no skill decoder leaks a test body. For each training split there is a blind
policy and a shape-conditioned one. A specialist on each of four test bodies gives the ceiling, and one SAC run an
off-policy baseline. Stop it at any time: the same command carries on.
"""

import json
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro
from scipy import stats

import shapegym
import shapegym.sb3
from avatar.support.files import atomic_path, write_text
from shapegym.body.selection import parse_shapes
from shapegym.evaluation.generalization import TESTS
from shapegym.training.folder import CHECKPOINT_FILE
from shapegym.training.recipe import tuned_recipe
from shapegym.training.run import train

TASK = "ShapeLocation-v0"
SPLITS = ("interpolation", "extrapolation")
# On the grid's border and off the lattice of `interpolation-train`, so that both test splits hold them.
SPECIALISTS = ("0.5,0.75", "0.75,1.5", "1.75,0.5", "2,1.25")
HELD_OUT = tuple(name for name in TESTS if name != "grid")
SAC_ENVS, SAC_SITTINGS = 60, 20


@dataclass(frozen=True)
class Settings:
    out: Path = Path("runs/reference")
    seeds: int = 3
    samples: int = tuned_recipe(TASK).samples
    """For each blind or shape-conditioned policy."""
    specialist_samples: int = tuned_recipe(TASK).samples // 2
    sac_samples: int = 3_000_000
    episodes: int = 100
    """On each body, in each test."""
    envs: int = tuned_recipe(TASK).envs
    threads: int | None = None


def train_ppo(folder: Path, settings: Settings, **changes) -> None:
    recipe, resume = replace(tuned_recipe(TASK), envs=settings.envs, **changes), (folder / CHECKPOINT_FILE).exists()
    train(TASK, recipe, folder, resume=resume, threads=settings.threads)


def train_sac(folder: Path, settings: Settings, *, shapes: tuple[str, ...], samples: int, seed: int) -> None:
    """SAC that begins near the standing pose: uniform actions over the whole range only flail."""
    from stable_baselines3 import SAC
    from stable_baselines3.common.vec_env import VecNormalize

    saved = folder / "sac.pickle"  # the whole learner with its replay buffer, which only this script reads
    batch = shapegym.sb3.make_vec_env(
        TASK, SAC_ENVS, shapes=parse_shapes(shapes), randomize=True, threads=settings.threads
    )
    env = VecNormalize(batch, norm_reward=False)
    options = {"buffer_size": min(samples, 500_000), "learning_starts": 0, "batch_size": 512, "gradient_steps": 2}
    # An entropy that matches PPO's exploration, a deviation of about 0.08 in each action.
    model = SAC("MlpPolicy", env, gamma=0.985, target_entropy=-32.0, ent_coef="auto_0.1", seed=seed, **options)
    model.actor.mu.weight.data *= 0.01
    model.actor.mu.bias.data.zero_()
    model.actor.log_std.bias.data.fill_(-2.3)
    if saved.exists():
        parameters, alpha, model.replay_buffer, env.obs_rms, model.num_timesteps = pickle.loads(saved.read_bytes())
        model.set_parameters(parameters)
        model.log_ent_coef.data.copy_(alpha)
        model.set_random_seed(seed + model.num_timesteps)  # or it would replay its first episodes
    while model.num_timesteps < samples:
        model.learn(min(samples - model.num_timesteps, max(samples // SAC_SITTINGS, 600)), reset_num_timesteps=False)
        state = model.get_parameters(), model.log_ent_coef.data, model.replay_buffer, env.obs_rms, model.num_timesteps
        with atomic_path(saved) as scratch:
            scratch.write_bytes(pickle.dumps(state))
    shapegym.sb3.export_policy(model, folder / "policy.onnx")


def scored(name: str, settings: Settings, tests: dict[str, dict], learn=train_ppo, **recipe) -> dict[str, dict]:
    """Each body's success in each of `tests`, from the run `name`, which is finished first if need be."""
    folder = settings.out / f"{name}-{recipe['samples']}-seed{recipe['seed']}"
    kept = folder / f"scores-{settings.episodes}.json"
    if not kept.exists():
        learn(folder, settings, **recipe)
        size = {"episodes": settings.episodes, "threads": settings.threads}
        reports = {label: shapegym.evaluate(folder, **size, **test) for label, test in tests.items()}
        scores = {
            label: dict(zip(map(str, each.shapes), each.values("success"), strict=True))
            for label, each in reports.items()
        }
        write_text(kept, json.dumps(scores))
    return json.loads(kept.read_text(encoding="utf-8"))


def interval(values: list[float]) -> str:
    """The mean over seeds, and Student's 95% interval of it."""
    if len(values) < 2:
        return f"{values[0]:.3f}"
    return f"{np.mean(values):.3f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.3f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def main(settings: Settings) -> None:
    def tests(split: str) -> dict[str, dict]:
        own = {part: {"shapes": f"{split}-{part}"} for part in ("train", "test")}
        return own | {name: dict(TESTS[name]) for name in HELD_OUT}

    general: dict[tuple[str, str], list[dict]] = {}
    special: dict[str, list[dict]] = {}
    for seed in range(settings.seeds):  # outermost, so that an early stop leaves whole seeds
        for split in SPLITS:
            for kind in ("blind", "shape-conditioned"):
                recipe = {"shapes": (f"{split}-train",), "conditioning": kind != "blind", "samples": settings.samples}
                scores = scored(f"{kind}-{split}", settings, tests(split), seed=seed, **recipe)
                general.setdefault((f"PPO, {kind}", split), []).append(scores)
        for body in SPECIALISTS:
            recipe = {"shapes": (body,), "conditioning": False, "samples": settings.specialist_samples, "seed": seed}
            own = {"test": {"shapes": parse_shapes([body])}}
            special.setdefault(body, []).append(scored(f"specialist-{body}", settings, own, **recipe))
    if settings.sac_samples:
        recipe = {"shapes": (f"{SPLITS[0]}-train",), "samples": settings.sac_samples, "seed": 0}
        general["SAC, shape-conditioned", SPLITS[0]] = [scored("sac", settings, tests(SPLITS[0]), train_sac, **recipe)]

    columns, bodies = ("train", "test", *HELD_OUT), [str(shape) for shape in parse_shapes(SPECIALISTS)]
    means = [
        [*label, *(interval([np.mean(list(run[column].values())) for run in runs]) for column in columns)]
        for label, runs in general.items()
    ]
    ceiling = [
        interval([run["test"][body] for run in runs]) for body, runs in zip(bodies, special.values(), strict=True)
    ]
    each = [
        [*label, *(interval([run["test"][body] for run in runs]) for body in bodies)] for label, runs in general.items()
    ]
    print(table(["policy", "split", *columns], means), end="\n\n")
    print(table(["policy", "split", *bodies], [*each, ["PPO, specialist", "that body", *ceiling]]))


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
