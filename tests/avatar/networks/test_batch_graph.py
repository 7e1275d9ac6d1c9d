"""sdf_batch.onnx against torch and its autograd, on two runtimes."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import avatar
from avatar.cli import main
from avatar.networks.model import read_exported
from avatar.support.files import EXPORTED
from avatar.training.export.folder import export

SHIPPED = EXPORTED / "avatar/sdf_batch.onnx"


def on_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)


def on_openvino(path):
    sys.modules["openvino_telemetry"] = None  # importing OpenVINO would otherwise report its use
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    return lambda inputs: compiled(inputs).to_tuple()


@pytest.fixture(scope="module", params=[on_onnxruntime, on_openvino])
def run(request):
    return request.param(SHIPPED)


@pytest.fixture(scope="module")
def module():
    return avatar.load_torch()


def bodies(module, count, points):
    """Random bodies, with points from deep inside them to a metre away."""
    rng = np.random.default_rng(count)
    shape, codes, translation = (rng.normal(size=(count, size)).astype(np.float32) for size in (96, 32, 3))
    pose = module.pose_prior.decode(torch.tensor(codes))
    joints = module.joints(torch.tensor(shape), pose, torch.tensor(translation)).numpy()
    offsets = rng.normal(size=(count, points, 3)) * rng.choice([0.03, 0.06, 0.1, 0.5], (count, points, 1))
    places = (joints[:, rng.integers(24, size=points)] + offsets).astype(np.float32)
    return {"points": places, "shape": shape, "pose": pose.numpy(), "translation": translation}


def assert_matches_torch(run, module, inputs):
    distances, gradient, parts, joints = run(inputs)
    points, *body = map(torch.tensor, inputs.values())
    expected, labels = module.query(points.requires_grad_(), *body)
    errors = np.linalg.norm(gradient - torch.autograd.grad(expected.sum(), points)[0].numpy(), axis=-1)
    print(f"sdf {np.abs(distances - expected.detach().numpy()).max():.1e}", np.quantile(errors, [0.5, 0.99, 0.999, 1]))
    np.testing.assert_allclose(distances, expected.detach(), atol=2e-5)
    np.testing.assert_allclose(joints, module.joints(*body), atol=1e-5)
    # Where two spheres or two parts tie, rounding decides between them, and the gradient jumps.
    assert np.median(errors) < 1e-4 and np.mean(errors > 1e-2) <= 0.001
    assert np.mean(parts != labels.numpy()) <= 0.001


@pytest.mark.parametrize(("count", "points"), [(5, 2000), (1, 300), (40, 1)])
def test_values_and_gradients_match_torch(run, module, count, points):
    assert_matches_torch(run, module, bodies(module, count, points))


def test_no_point_need_be_near_a_body_or_exist(run, module):
    inputs = bodies(module, 2, 3)
    assert_matches_torch(run, module, inputs | {"points": inputs["points"] + 5})
    outputs = run(inputs | {"points": np.zeros((2, 0, 3), np.float32)})
    assert [output.shape for output in outputs] == [(2, 0), (2, 0, 3), (2, 0), (2, 24, 3)]


def test_the_shipped_file_is_standard_onnx_without_a_copy_of_the_weights():
    onnx.checker.check_model(SHIPPED)
    model = onnx.load(SHIPPED, load_external_data=False)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    contract = json.loads({entry.key: entry.value for entry in model.metadata_props}["contract"])
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == [
        *contract["inputs"],
        *contract["outputs"],
    ]
    assert SHIPPED.stat().st_size < 200_000


def test_new_weights_leave_no_graph_that_refers_to_the_old(module, tmp_path):
    folder = shutil.copytree(SHIPPED.parent, tmp_path / "avatar")
    export(module, folder, read_exported(folder)[1], like=SHIPPED.parent)
    assert not (folder / SHIPPED.name).exists()


def test_the_command_writes_a_file_that_stands_alone(module, tmp_path):
    folder = shutil.copytree(SHIPPED.parent, tmp_path / "avatar")
    with pytest.raises(SystemExit, match="also an input"):
        main(["export", str(folder), "--batch", str(folder / "sdf.onnx")])
    main(["export", str(folder), "--batch", str(tmp_path / "alone.onnx")])
    assert_matches_torch(on_onnxruntime((tmp_path / "alone.onnx").read_bytes()), module, bodies(module, 3, 50))
