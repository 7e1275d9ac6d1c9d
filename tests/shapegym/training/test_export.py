import json
import pickle

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import shapegym
from shapegym import BodyShape
from shapegym.policies.network import Network
from shapegym.sb3 import export_policy, make_vec_env
from shapegym.training.export import write_network

SMALL = {"seed": 0, "device": "cpu"}


class Pair(torch.nn.Linear):
    def forward(self, state, latent):
        return super().forward(torch.cat([state, latent], dim=1))


def test_one_self_contained_file_with_a_reference_and_any_batch_size(tmp_path):
    module, path = Pair(5, 2), tmp_path / "pair.onnx"
    write_network(module, {"state": 3, "latent": 2}, "out", path, {"kind": "pair", "note": 1})
    assert list(tmp_path.iterdir()) == [path] and module.training
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [entry.version for entry in model.opset_import]) == (10, [18])
    network = Network(path, "pair")
    reference = {name: np.float32([row] * 7) for name, row in network.contract["reference"].items()}
    expected = reference.pop("out")
    np.testing.assert_allclose(ReferenceEvaluator(model).run(None, reference)[0], expected, atol=1e-5)
    np.testing.assert_allclose(network.run(**reference), expected, atol=1e-5)


def test_a_broken_network_does_not_replace_a_good_file(tmp_path):
    module, path = torch.nn.Linear(2, 2), tmp_path / "a.onnx"
    path.write_text("good")
    module.weight.data[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        write_network(module, {"x": 2}, "y", path, {"kind": "test"})
    assert path.read_text() == "good"


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(PPO, {}), (PPO, {"use_sde": True}), (A2C, {}), (SAC, {"buffer_size": 9}), (TD3, {"buffer_size": 9})],
)
def test_the_file_acts_as_the_model_does_behind_its_normalisation(algorithm, options, tmp_path):
    env = VecNormalize(make_vec_env("reach", 8, seed=0), clip_obs=1.5)
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [16]}, **SMALL, **options)
    for parameter in model.policy.parameters():
        parameter.data.normal_(0, 0.4)
    env.reset()
    for actions in np.random.default_rng(0).normal(0, 0.2, (5, 8, 28)):
        normalised = env.step(actions)[0]
    export_policy(model, tmp_path / "policy.onnx")
    expected = model.predict(normalised, deterministic=True)[0]
    assert abs(expected).max() > 0.99 and abs(normalised).max() == 1.5
    policy = pickle.loads(pickle.dumps(shapegym.load_policy(tmp_path)))
    np.testing.assert_allclose(policy(env.get_original_obs()), expected, atol=2e-4)
    np.testing.assert_allclose(policy(env.get_original_obs()[0]), expected[0], atol=2e-4)


@pytest.mark.parametrize("conditioned", [False, True])
def test_wrap_adds_just_what_the_policy_was_trained_with(conditioned, tmp_path):
    env = shapegym.ShapeRandomization(gym.make("ShapeLocation-v0"), ranges={"legs": (0.8, 1.2)})
    env = shapegym.ShapeConditioning(env) if conditioned else env
    export_policy(PPO("MlpPolicy", env, **SMALL), tmp_path / "policy.onnx", author="me")
    policy = shapegym.load_policy(tmp_path)
    assert (
        policy.contract["trained_ranges"] == {"legs": [0.8, 1.2], "arms": [1, 1]} and policy.contract["author"] == "me"
    )
    assert policy.wrap(env) is env
    assert policy(policy.wrap(gym.make("ShapeLocation-v0")).reset()[0]).shape == (28,)
    with pytest.raises(ValueError, match="trained on ShapeLocation-v0"):
        policy.wrap(gym.make("ShapeReach-v0"))
    with pytest.raises(ValueError, match=r"policy\.wrap"):
        policy(np.zeros(7))


def test_every_stage_of_a_curriculum_counts_as_trained_on(tmp_path):
    env = make_vec_env("reach", 2, weights={BodyShape(0.5, 1): 1, BodyShape(0.75, 1): 0})
    env.reset()
    env.set_shapes([BodyShape(2, 1)])
    export_policy(PPO("MlpPolicy", env, **SMALL), tmp_path / "policy.onnx")
    assert shapegym.load_policy(tmp_path).contract["trained_shapes"] == [[0.5, 1], [2, 1]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VecFrameStack(make_vec_env("reach", 1), 2), "VecFrameStack"),
        (lambda: gym.wrappers.NormalizeObservation(gym.make("ShapeReach-v0")), "NormalizeObservation"),
        (lambda: gym.wrappers.RescaleAction(gym.make("ShapeReach-v0"), -2, 2), "RescaleAction"),
        (lambda: type("Mine", (gym.Wrapper,), {})(gym.make("ShapeReach-v0")), "Mine"),
        (lambda: gym.make("Pendulum-v1"), "shapegym task"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_what_a_file_cannot_represent_is_refused(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export_policy(PPO("MlpPolicy", make(), **SMALL), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_a_bare_archive_is_never_run(tmp_path):
    PPO("MlpPolicy", VecNormalize(make_vec_env("reach", 1)), **SMALL).save(tmp_path / "model")
    for name in ("model", "model.zip"):
        with pytest.raises(ValueError, match="neither normalisation nor wrappers"):
            shapegym.load_policy(tmp_path / name)
    with pytest.raises(ValueError, match="env="):
        export_policy(PPO.load(tmp_path / "model", device="cpu"), tmp_path / "policy.onnx")


def rewritten(source, target, **changes):
    model = onnx.load(source)
    onnx.helper.set_model_props(model, {"shapegym": json.dumps(json.loads(model.metadata_props[0].value) | changes)})
    onnx.save(model, target)
    return target


def test_files_that_are_not_our_policies_are_named(untrained_run, tmp_path):
    good, path = untrained_run / "policy.onnx", tmp_path / "a.onnx"
    for changes, message in (({"format_version": 99}, "upgrade"), ({"kind": "decoder"}, "not a policy")):
        with pytest.raises(ValueError, match=message):
            shapegym.load_policy(rewritten(good, path, **changes))
    path.write_bytes(good.read_bytes()[:1000])
    with pytest.raises(ValueError, match="not a readable ONNX file"):
        shapegym.load_policy(path)
    with pytest.raises(FileNotFoundError, match="shipped"):
        shapegym.load_policy("raech")


def test_a_file_cannot_make_us_import_a_module(untrained_run, tmp_path, monkeypatch):
    (tmp_path / "payload.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    path = rewritten(untrained_run / "policy.onnx", tmp_path / "a.onnx", env_id="payload:ShapeReach-v0")
    assert shapegym.evaluate(path, shapes="base", episodes=1).env_id == "ShapeReach-v0"
