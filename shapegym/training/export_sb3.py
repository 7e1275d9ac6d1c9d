"""A stable-baselines3 model and what its environment does to observations, as one ONNX policy."""

import os
import pkgutil
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import wrappers
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from torch import Tensor, nn

from shapegym.body.model import CONDITIONING_SIZE
from shapegym.envs.contract import policy_contract, skills_entry, trained_on
from shapegym.envs.registry import id_of
from shapegym.envs.sb3 import ShapeVecEnv
from shapegym.envs.wrappers import ShapeConditioning, ShapeRandomization, SkillActions
from shapegym.training.export import write_network

# Wrappers that change neither what a policy sees nor what its actions do, or that the contract records.
_REPRESENTED = (
    ShapeConditioning,
    ShapeRandomization,
    SkillActions,
    Monitor,
    gym.RewardWrapper,
    wrappers.NormalizeReward,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.TimeLimit,
    vec_env.VecCheckNan,
    vec_env.VecMonitor,
    vec_env.VecVideoRecorder,
)


class _Standardize(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, env: vec_env.VecNormalize) -> None:
        super().__init__()
        statistics: Any = env.obs_rms
        self.register_buffer("mean", torch.tensor(statistics.mean, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor((statistics.var + env.epsilon) ** -0.5, dtype=torch.float32))
        self.limit = float(env.clip_obs)

    def forward(self, observation: Tensor) -> Tensor:
        return ((observation - self.mean) * self.scale).clamp(-self.limit, self.limit)


def export_policy(
    model: BaseAlgorithm,
    path: str | os.PathLike[str],
    env: vec_env.VecEnv | gym.Env | None = None,
    **extra_contract: Any,
) -> None:
    """Write `model`'s deterministic policy, with normalisation and clipping inside, for `shapegym.load_policy`.

    `env` is the environment it was trained on, wrappers included; by default, the one the model holds.
    `extra_contract` adds or replaces entries of the file's contract.
    """
    env = model.get_env() if env is None else env
    if env is None:
        raise ValueError(
            "A loaded model holds neither normalisation nor wrappers: pass the environment it was trained on as env="
        )
    if env.observation_space != model.observation_space:
        raise ValueError(f"The model observes {model.observation_space}, but env gives {env.observation_space}")
    layers: list[nn.Module] = []
    while isinstance(env, vec_env.VecEnvWrapper):
        if not isinstance(env, vec_env.VecNormalize):
            _require_represented(type(env))
        elif env.norm_obs:
            layers.insert(0, _Standardize(env))
        env = env.venv
    contract = _contract(env)
    width = sum(contract["observation_layout"].values())
    actor = _actor(model, width)
    network = nn.Sequential(*layers, actor)
    write_network(network, {"observation": width}, "action", path, contract | extra_contract)


def _require_represented(wrapper: type) -> None:
    if not issubclass(wrapper, _REPRESENTED):
        raise ValueError(
            f"An exported policy cannot represent the wrapper {wrapper.__name__}. If it changes neither observations"
            " nor actions, pass an environment without it as env="
        )


def _contract(env: vec_env.VecEnv | gym.Env) -> dict[str, Any]:
    if isinstance(env, ShapeVecEnv):
        return policy_contract(id_of(type(env.episodes.task)), env.episodes)
    if isinstance(env, gym.Env):
        env = vec_env.DummyVecEnv([lambda single=env: single])  # type: ignore[list-item,misc]
    # The environments may be in other processes, so read their specs, which list the wrappers.
    specs: list[Any] = env.get_attr("spec") if env.has_attr("episodes") else [None]
    if None in specs:
        raise ValueError("env must come from shapegym.sb3.make_vec_env, or from gym.make with a shapegym task")
    kinds = [_wrapper_class(wrapper.entry_point) for spec in specs for wrapper in spec.additional_wrappers]
    for kind in kinds:
        _require_represented(kind)
    batches = env.get_attr("episodes")
    contract = policy_contract(specs[0].id, batches[0])
    contract |= trained_on(set().union(*(batch.visited | batch.distribution.support for batch in batches)))
    if SkillActions in kinds:
        contract["skills"] = skills_entry(env.get_attr("skills")[0])
    if ShapeConditioning in kinds:
        contract["conditioning"] = True
        contract["observation_layout"]["shape"] = CONDITIONING_SIZE
    return contract


def _wrapper_class(entry_point: str) -> type:
    try:
        return pkgutil.resolve_name(entry_point)
    except (ImportError, AttributeError):  # defined inside a function, so none of ours
        return type(entry_point.partition(":")[2], (), {})


def _actor(model: BaseAlgorithm, width: int) -> nn.Module:
    """The layers that give the mean action, without the distribution and the critic, which do not export."""
    policy: Any = model.policy
    actor = getattr(policy, "actor", None)
    if hasattr(policy, "mlp_extractor") and not hasattr(policy, "lstm_actor"):
        layers = [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
        layers.append(nn.Tanh() if policy.squash_output else nn.Hardtanh())
    elif hasattr(actor, "latent_pi"):  # SAC
        layers = [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu, nn.Tanh()]
    elif hasattr(actor, "mu"):  # TD3 and DDPG
        layers = [policy.actor.features_extractor, policy.actor.mu]
    else:
        raise ValueError(f"Only feed-forward PPO, A2C, SAC and TD3 policies export, not {type(policy).__name__}")
    network = nn.Sequential(*layers)
    probe = np.random.default_rng(0).normal(size=(4, width)).astype(np.float32)
    was_training = policy.training
    wanted = policy.predict(probe, deterministic=True)[0]
    with torch.no_grad():
        got = network(torch.as_tensor(probe, device=policy.device)).cpu().numpy()
    policy.set_training_mode(was_training)
    if not np.allclose(got, wanted, atol=1e-3, equal_nan=True):
        raise ValueError(f"{type(policy).__name__} computes its actions in a way of its own, which does not export")
    return network
