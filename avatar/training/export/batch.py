"""sdf_batch.onnx: the field of many bodies at once, with its gradient, for runtimes that have no autograd."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from avatar.networks.field import Conditioned
from avatar.networks.model import TorchAvatar, load_torch, read_exported
from avatar.runtime.contract import CONTRACTS, SHAPE_SIZE, SKELETON_SIZE
from avatar.skeleton import NUM_JOINTS
from avatar.support.files import atomic_path, check_output
from avatar.training.export.folder import LINKED_GRAPH, TOLERANCE, finish, trace
from avatar.training.export.onnx_gradient import gradient_nodes

CONTRACT = {
    "inputs": {
        "points": "(B, N, 3) float32 positions, N for each of B bodies",
        "shape": "(B, 96) float32: 32 skeleton and 64 surface numbers; zeros is the average body",
        "pose": "(B, 24, 3) float32 axis-angle rotations in radians, each relative to its parent; zeros is the T-pose",
        "translation": "(B, 3) float32 positions of the pelvis",
    },
    "outputs": {
        "sdf": "(B, N) float32 signed distances, negative inside",
        "gradient": "(B, N, 3) float32 derivatives of each distance by its point",
        "part": "(B, N) int64 joint that moves the nearest surface",
        "joints": "(B, 24, 3) float32 positions",
    },
    "frame": CONTRACTS["sdf"]["frame"],
}
_GRADIENT_TOLERANCE = 1e-3  # for the median point; the gradient jumps where two spheres are equally near
_SMALLEST_LINKED = 1024  # bytes. Runtimes need the small constants, which give shapes, inside the graph.


def export_batch(folder: Path, path: Path) -> None:
    """Write the batched graph of the exported avatar in `folder`, after checking it against torch.

    As that folder's own sdf_batch.onnx, it refers to the weights in sdf.onnx. Anywhere else, it holds them itself.
    """
    check_output(path, (".onnx",), [folder / f"{kind}.onnx" for kind in CONTRACTS])
    model = load_torch(folder)
    example = _example(model)
    result = finish(_graph(model, example), model, "sdf_batch", CONTRACT, read_exported(folder)[1]["sdf"])
    _check(result, model, example)
    if path.resolve() == folder.resolve() / LINKED_GRAPH:
        _link(result, (folder / "sdf.onnx").read_bytes())
    with atomic_path(path) as scratch:
        scratch.write_bytes(result.SerializeToString())


def _example(model: TorchAvatar) -> dict[str, Tensor]:
    rng = np.random.default_rng(0)
    shape, codes, translation, offsets = (
        torch.tensor(rng.normal(0, 0.7, (2, *size)), dtype=torch.float32)
        for size in ((SHAPE_SIZE,), (SKELETON_SIZE,), (3,), (NUM_JOINTS, 3))
    )
    pose = model.pose_prior.decode(codes)
    points = model.joints(shape, pose, translation) + 0.1 * offsets
    return {"points": points, "shape": shape, "pose": pose, "translation": translation}


def _graph(model: TorchAvatar, example: dict[str, Tensor]) -> onnx.GraphProto:
    def condition(m: TorchAvatar, shape: Tensor, pose: Tensor) -> tuple[Tensor, ...]:
        return tuple(TorchAvatar.condition(m, shape, pose))

    bodies = {name: example[name] for name in ("shape", "pose")}
    names = ["local_joints", *Conditioned._fields[1:]]
    traced = trace(model, condition, bodies, names, batched=True)
    weights = {tensor.name: tensor for tensor in traced.initializer}
    for name, value in model.sdf.state_dict(prefix="sdf.").items():
        weights[name] = numpy_helper.from_array(value.numpy(), name)
    shapes: dict[str, list[str | int]] = {}
    shapes |= {"points": ["N", 3], "shape": [SHAPE_SIZE], "pose": [NUM_JOINTS, 3], "translation": [3]}
    shapes |= {"sdf": ["N"], "gradient": ["N", 3], "part": ["N"], "joints": [NUM_JOINTS, 3]}
    values = [
        helper.make_tensor_value_info(name, TensorProto.INT64 if name == "part" else TensorProto.FLOAT, ["B", *shape])
        for name, shape in shapes.items()
    ]
    nodes = [*traced.node, *gradient_nodes(model.sdf, "sdf.")]
    return helper.make_graph(nodes, "sdf_batch", values[:4], values[4:], list(weights.values()))


def _check(result: onnx.ModelProto, model: TorchAvatar, example: dict[str, Tensor]) -> None:
    session = onnxruntime.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"])
    distances, gradient = session.run(["sdf", "gradient"], {name: value.numpy() for name, value in example.items()})
    points, *body = example.values()
    expected = model(points := points.clone().requires_grad_(), *body)
    error = np.abs(distances - expected.detach().numpy()).max()
    slope_error = np.median(np.abs(gradient - torch.autograd.grad(expected.sum(), points)[0].numpy()))
    if not (error <= TOLERANCE and slope_error <= _GRADIENT_TOLERANCE):
        raise ValueError(f"the batched graph differs from torch by {max(error, slope_error):.2g}; nothing was written")


def _link(result: onnx.ModelProto, content: bytes) -> None:
    """Make the weights external data, at the places where the `content` of sdf.onnx has the same bytes."""
    for tensor in result.graph.initializer:
        if len(data := tensor.raw_data) >= _SMALLEST_LINKED and (offset := content.find(data)) >= 0:
            onnx.external_data_helper.set_external_data(tensor, "sdf.onnx", offset, len(data))
            tensor.ClearField("raw_data")
