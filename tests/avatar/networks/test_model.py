import numpy as np
import onnxruntime
import pytest
import torch

import avatar
from avatar.networks.field import BLEND
from avatar.networks.kinematics import Kinematics
from avatar.skeleton import forward_kinematics


@pytest.fixture(scope="module")
def module():
    return avatar.load_torch()


def body(model, seed):
    pose = model.sample_pose(seed)
    pose[0] = (0.3, -2, 0.1)
    return {"shape": model.sample_shape(seed), "pose": pose, "translation": np.float32([0.5, 1, -2])}


def near(model, inputs, count):
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=(count, 3)) * rng.choice([0.03, 0.1, 0.5], (count, 1))
    return (model.joints(**inputs)[rng.integers(24, size=count)] + offsets).astype(np.float32)


def tensors(arrays, **options):
    return {name: torch.tensor(value, **options) for name, value in arrays.items()}


def test_kinematics_match_numpy():
    rest, pose = np.random.default_rng(0).normal(size=(2, 5, 24, 3))
    pose[0] = 0
    for actual, expected in zip(
        Kinematics()(torch.tensor(rest), torch.tensor(pose)), forward_kinematics(rest, pose, np.zeros(3)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("count", [0, 1, 7, 8191, 8192, 20_000])
def test_onnx_matches_torch_for_any_number_of_points(model, module, count):
    inputs = body(model, count)
    points = near(model, inputs, count)
    distances, parts, joints = onnxruntime.InferenceSession(model.path).run(None, inputs | {"points": points})
    expected = module.query(torch.tensor(points), **tensors(inputs))
    assert distances.shape == parts.shape == (count,)
    np.testing.assert_allclose(distances, expected[0], atol=1e-5, rtol=0)
    assert np.sum(parts != expected[1].numpy()) <= count / 5000
    np.testing.assert_allclose(joints, module.joints(**tensors(inputs)), atol=1e-5, rtol=0)


def test_a_batch_of_bodies_equals_each_alone(model, module):
    cases = [tensors(body(model, seed) | {"points": near(model, body(model, seed), 100)}) for seed in range(3)]
    together = module(**{name: torch.stack([case[name] for case in cases]) for name in cases[0]})
    torch.testing.assert_close(together, torch.stack([module(**case) for case in cases]), atol=1e-5, rtol=0)


def test_gradients_reach_every_input_and_match_finite_differences(model):
    inputs = body(model, 0)
    inputs = tensors(inputs | {"points": near(model, inputs, 12)}, dtype=torch.float64, requires_grad=True)
    precise = avatar.load_torch().double()
    assert torch.autograd.gradcheck(
        lambda *values: precise(**dict(zip(inputs, values, strict=True))), tuple(inputs.values()), fast_mode=True
    )
    at_rest = torch.zeros(24, 3, dtype=torch.float64, requires_grad=True)
    precise(inputs["points"] - inputs["translation"], inputs["shape"], at_rest).sum().backward()
    assert at_rest.grad.isfinite().all()


def test_each_parts_own_distance_bounds_the_whole(model, module):
    inputs = body(model, 1) | {"translation": np.zeros(3, np.float32)}
    points, inputs = torch.tensor(near(model, inputs, 500)), tensors(inputs)
    parts = module.sdf.part_distances(module.condition(inputs["shape"], inputs["pose"]), points[None])[:, 0]
    whole = module(points, **inputs)
    assert (parts.amin(dim=0) - whole).abs().median() < 3e-4
    assert parts[15, (points - module.joints(**inputs)[15]).norm(dim=1) > 0.5].min() > BLEND[1]


def test_wrong_shapes_are_named(module):
    with pytest.raises(ValueError, match=r"shape and pose must be .* not \(10,\)"):
        module(torch.zeros(1, 3), torch.zeros(10), torch.zeros(24, 3))
    with pytest.raises(ValueError, match=r"points must be .* not \(1, 2\)"):
        module(torch.zeros(1, 2), torch.zeros(96), torch.zeros(24, 3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_values(model):
    inputs = body(model, 0)
    inputs |= {"points": near(model, inputs, 5000)}
    actual = avatar.load_torch(device="cuda")(**tensors(inputs, device="cuda"))
    np.testing.assert_allclose(actual.cpu(), model.sdf(**inputs), atol=1e-5)
