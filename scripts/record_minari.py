"""Record a policy's episodes as a Minari data set. It needs `pip install 'minari[create,hdf5]'`.

Episodes take the bodies in turn. Each stores its seed, and its body's fields in its infos.
"""

from dataclasses import dataclass

import gymnasium as gym
import minari
import numpy as np
import tyro
from minari.data_collector import EpisodeBuffer
from tqdm import tqdm

import shapegym
from shapegym.body.selection import parse_shapes
from shapegym.body.shape import LIMITS


@dataclass(frozen=True)
class Settings:
    policy: tyro.conf.Positional[str]
    """A shipped policy such as location, an ONNX file, or a run folder."""
    dataset_id: tyro.conf.Positional[str]
    """Such as shapegym/location/expert-v0. It is stored under $MINARI_DATASETS_PATH, or ~/.minari/datasets."""
    shapes: tuple[str, ...] = ("all",)
    episodes: int = 700
    seed: int = 0
    noise: float = 0.0
    """The standard deviation of noise on the recorded actions, for data of lower quality."""
    latents: bool = False
    """For a policy over skills, record its latents at 6 Hz instead of the decoder's actions at 30 Hz."""


def episode(env: gym.Env, policy: shapegym.Policy, shape: shapegym.BodyShape, seed: int, noise: float) -> EpisodeBuffer:
    observations, steps, info = [env.reset(seed=seed, options={"shape": shape})[0]], [], {}
    episodes, random = env.unwrapped.episodes, np.random.default_rng([seed, 1])
    decodes = policy.skills is not None and not isinstance(env, shapegym.SkillActions)
    width = sum(policy.contract["observation_layout"].values())  # a blind policy is not shown the shape
    while "is_success" not in info:
        if not decodes or len(steps) % policy.contract["skills"]["hold_steps"] == 0:
            decision = policy(observations[-1][:width])
        action = episodes.decode(policy.skills, [decision])[0] if decodes else decision
        action = np.clip(action + random.normal(0, noise, len(action)), -1, 1).astype(np.float32)
        observation, *outcome, info = env.step(action)
        observations.append(observation)
        steps.append((action, *outcome))
    actions, rewards, terminations, truncations = map(np.array, zip(*steps, strict=True))
    facts = {name: getattr(shape, name) for name in LIMITS} | {"is_success": info["is_success"]}
    infos = {name: np.full(len(observations), value) for name, value in facts.items()}
    return EpisodeBuffer(None, seed, None, np.array(observations), actions, rewards, terminations, truncations, infos)


def main(settings: Settings) -> None:
    policy, shapes = shapegym.load_policy(settings.policy), parse_shapes(settings.shapes)
    if settings.dataset_id in minari.list_local_datasets():
        raise SystemExit(f"There already is a data set {settings.dataset_id}: give another version")
    if settings.latents and policy.skills is None:
        raise SystemExit(f"{settings.policy} acts without skills, so it has no latents")
    env = shapegym.ShapeConditioning(gym.make(policy.env_id, shapes=shapes, integrator=policy.integrator, threads=1))
    if settings.latents:
        env = shapegym.SkillActions(env, policy.skills)
    buffers = [
        episode(env, policy, shapes[number % len(shapes)], settings.seed + number, settings.noise)
        for number in tqdm(range(settings.episodes), unit="episode", disable=None)
    ]
    about = f"{settings.policy} on {' '.join(settings.shapes)}, with action noise of {settings.noise:g}"
    dataset = minari.create_dataset_from_buffers(
        settings.dataset_id, buffers, env, env, about, description=about, requirements=["shapegym"]
    )
    success = np.mean([each.infos["is_success"][-1] for each in buffers])
    print(f"Wrote {settings.dataset_id}: {dataset.total_steps} steps, success {success:.3f}")


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
