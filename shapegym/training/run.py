"""A PPO run in a folder: checkpoints, the exported policy, logs, and resuming."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from avatar.support.checkpoints import Parts, load_checkpoint, read_record, save_checkpoint
from shapegym.envs.contract import shapes_of_stages, skills_entry, trained_on
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import POLICY_FILE, Policy
from shapegym.envs.sb3 import ShapeVecEnv, make_vec_env
from shapegym.policies.skills import Skills
from shapegym.training.curriculum import Curriculum
from shapegym.training.events import EventFile
from shapegym.training.export_sb3 import export_policy
from shapegym.training.folder import CHECKPOINT_FILE, claimed
from shapegym.training.loop import RunLoop
from shapegym.training.naturalness import NaturalVecEnv
from shapegym.training.ppo import ShapePPO
from shapegym.training.recipe import Recipe


def select_device(name: str) -> torch.device:
    if name not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu or cuda, not {name!r}")
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("device is cuda, but torch finds no CUDA GPU here")
    return torch.device(name)


def _history(folder: Path) -> dict[str, Any]:
    """The `skills` and `trained_shapes` of the run in `folder`. The first release kept them only in its policy."""
    record = read_record(folder / CHECKPOINT_FILE)
    if "trained_shapes" in record:
        return record
    if (folder / POLICY_FILE).exists():
        return Policy(folder / POLICY_FILE).contract
    recipe = Recipe(**record["recipe"])
    return {"skills": skills_entry(Skills(recipe.skills) if recipe.skills else None), **trained_on(recipe.bodies)}


def _resumed_skills(folder: Path, skills: str | None, residual: float, threads: int | None) -> Skills | None:
    """The embedding that the run in `folder` acts through, which `skills` must name."""
    entry = _history(folder)["skills"]
    if residual != (before := (entry or {}).get("residual", 0.0)):
        raise ValueError(f"The run in {folder} has a residual of {before:g}, and cannot resume with another")
    if skills == read_record(folder / CHECKPOINT_FILE)["recipe"]["skills"]:
        return entry and Skills.of_policy(folder / POLICY_FILE, entry, threads)
    if entry and skills and (given := Skills(skills, threads)).fingerprint == entry["fingerprint"]:
        return given
    raise ValueError(
        f"The run in {folder} acts through {entry['name'] if entry else 'no skills'}, and cannot resume with others:"
        " leave out --skills, or begin a new run with another --out"
    )


class _Watcher(BaseCallback):
    """Tells the curriculum how each episode ends, and keeps their last `info` in `ended`."""

    def __init__(self, episodes: Episodes, curriculum: Curriculum, seed: int) -> None:
        super().__init__()
        self._episodes, self._curriculum = episodes, curriculum
        self._first_clocks = np.random.default_rng(seed).integers(episodes.length, size=episodes.count)
        self._staggered = np.ones(episodes.count, dtype=bool)
        self.ended: list[dict[str, Any]] = []

    def _on_training_start(self) -> None:
        if self.n_calls == 0:  # episodes that all began together would show each update only one phase of the task
            self._episodes.clock[:] = self._first_clocks

    def _on_step(self) -> bool:
        for row in np.flatnonzero(self.locals["dones"]):
            info = self.locals["infos"][row]
            if self._staggered[row]:  # it had too little time to succeed in
                self._staggered[row] = False
                continue
            self._curriculum.record(info["shape"], info["is_success"], info["reward_terms"].get("goal", 0) > 0)
            self.ended.append(info)
        return True


class _Run:
    def __init__(self, model: ShapePPO, env: ShapeVecEnv, env_id: str, folder: Path) -> None:
        self.model, self._env, self._env_id, self._folder = model, env, env_id, folder
        self._episodes = env.episodes
        self._curriculum = Curriculum(env.episodes, model.recipe.bodies, model.recipe.lift)
        self._parts: Parts = {"policy": model.policy, "optimizer": model.policy.optimizer}
        self._returns = model.get_vec_normalize_env().ret_rms  # type: ignore[union-attr]
        self._record: dict[str, Any] = {"seconds": 0.0, "curve": []}
        self._watcher = _Watcher(env.episodes, self._curriculum, model.recipe.seed)
        self._own_shapes = trained_on(set(model.recipe.bodies))["trained_shapes"]
        self._earlier_shapes: list[Any] = []

    def start_from(self, folder: Path) -> None:
        """Take another run's networks and statistics. Exploration and the schedules begin anew."""
        policy = self.model.policy
        load_checkpoint(folder / CHECKPOINT_FILE, {"policy": policy})
        self._earlier_shapes = _history(folder)["trained_shapes"]
        policy.log_std.data.copy_(policy.initial_log_std)
        self.model.actor_rate /= 5  # a fresh optimiser takes large first steps

    def resume(self) -> None:
        record = load_checkpoint(self._folder / CHECKPOINT_FILE, self._parts)
        self.model.num_timesteps, self.model.actor_rate = record["samples"], record["actor_rate"]
        if self.model.recipe.latent_limit:
            self.model.ent_coef = record["latent_price"]
        self._returns.mean, self._returns.var, self._returns.count = np.array(record["returns"])
        self._earlier_shapes = _history(self._folder)["trained_shapes"]
        then, now = Recipe(**record["recipe"]), self.model.recipe
        if (then.shapes, then.avatars) == (now.shapes, now.avatars):  # other bodies begin the curriculum anew
            self._curriculum.success, self._curriculum.lift = np.array(record["curriculum"])
        self._record = {key: record[key] for key in self._record}
        # Otherwise the run would replay its first episodes.
        self.model.set_random_seed((self.model.recipe.seed + record["samples"]) % 2**31)

    def learn(self, minutes: float, checkpoint_seconds: float) -> None:
        self.model.set_logger(Logger(None, [EventFile(self._folder / "tensorboard")]))
        RunLoop(self._record, self._save, minutes, checkpoint_seconds).train(self, self.model.recipe.samples)

    @property
    def samples(self) -> int:
        return self.model.num_timesteps

    def iterate(self) -> dict[str, float]:
        model = self.model
        self._curriculum.apply(model.progress)
        if isinstance(self._env, NaturalVecEnv):
            self._env.strength = model.recipe.weaned(model.progress)
        model.learn(model.n_steps * model.n_envs, self._watcher, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        return {}

    def tally(self) -> dict[str, float]:
        """Nothing if no episode has ended. TensorBoard gets the same figures, with each reward term and PPO's own."""
        ended, logger = self._watcher.ended, self.model.logger
        if not ended:
            return {}
        figures = {
            "success": np.mean([info["is_success"] for info in ended]),
            "worst_body": self._curriculum.success.min(),
            "return": np.mean([info["episode"]["r"] for info in ended]),
            "lift": self._curriculum.lift.mean(),
        }
        for name, value in figures.items():
            logger.record(f"rollout/{name}", value)
        latest = self._watcher.locals["infos"]
        for name in self._episodes.reward_weights:
            logger.record(f"reward/{name}", np.mean([info["reward_terms"][name] for info in latest]))
        logger.dump(self.samples)
        ended.clear()
        return figures

    def _save(self) -> None:
        model = self.model
        training = {"recipe": asdict(model.recipe), "samples": self.samples, **self._record}
        shapes = shapes_of_stages(self._own_shapes, self._earlier_shapes)
        state = {
            "env_id": self._env_id,
            "skills": skills_entry(self._episodes.skills),
            "trained_shapes": shapes,
            "actor_rate": model.actor_rate,
            "latent_price": model.ent_coef,
            "returns": [float(value) for value in (self._returns.mean, self._returns.var, self._returns.count)],
            "curriculum": [self._curriculum.success.tolist(), self._curriculum.lift.tolist()],
        }
        save_checkpoint(self._folder / CHECKPOINT_FILE, self._parts, training | state)
        export_policy(model, self._folder / POLICY_FILE, training=training, trained_shapes=shapes)


def train(
    env_id: str,
    recipe: Recipe,
    folder: Path,
    *,
    start: Path | None = None,
    resume: bool = False,
    minutes: float = float("inf"),
    checkpoint_seconds: float = 60.0,
    threads: int | None = None,
    device: str = "cpu",
    simulator: str = "mujoco",
) -> None:
    """Train until `recipe.samples` or for `minutes`, keeping a checkpoint and `policy.onnx` in `folder`."""
    select_device(device)
    if threads:
        torch.set_num_threads(threads)
    if resume:
        skills = _resumed_skills(folder, recipe.skills, recipe.residual, threads)
    else:
        skills = Skills(recipe.skills, threads) if recipe.skills else None
    env = make_vec_env(
        env_id,
        recipe.envs,
        shapes=recipe.bodies,
        conditioning=recipe.conditioning,
        skills=skills,
        residual=recipe.residual,
        dynamics=recipe.dynamics,
        episode_seconds=recipe.episode_seconds,
        device="cpu" if simulator == "mujoco" else device,
        simulator=simulator,
        threads=threads,
    )
    if recipe.skills is not None and (recipe.smoothness or recipe.grip or recipe.calm):
        env = NaturalVecEnv(env.episodes, recipe)
    run = _Run(ShapePPO(env, recipe, device), env, env_id, folder)
    with claimed(folder, resume, POLICY_FILE):
        if resume:
            run.resume()
        elif start is not None:
            run.start_from(start)
        run.learn(minutes, checkpoint_seconds)
