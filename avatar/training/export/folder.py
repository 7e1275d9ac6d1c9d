"""Writing an avatar as ONNX files with a model card."""

import copy
import hashlib
import json
import logging
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from avatar.networks.field import Conditioned
from avatar.networks.model import NETWORKS, History, TorchAvatar, restore, stored
from avatar.runtime.contract import CONTRACTS, FORMAT_VERSION, MODEL_CARD, SHAPE_SIZE, SKELETON_SIZE
from avatar.skeleton import JOINT_NAMES, NUM_JOINTS, PARENTS
from avatar.support.files import atomic_path
from avatar.training.export.onnx_points import point_nodes
from avatar.training.loop import read_network

OPSET, IR_VERSION = 18, 10
TOLERANCE = 1e-5  # between ONNX and torch
#: The batched graph, which refers to weights by their places in the sdf.onnx beside it.
LINKED_GRAPH = "sdf_batch.onnx"


def load_run(run: Path) -> tuple[TorchAvatar, dict[str, History]]:
    """The three networks of a training run, and how each was trained."""
    checkpoints = {name: read_network(run / f"{name}.safetensors") for name in NETWORKS}
    model = TorchAvatar(*(restore(name, state) for name, (state, _) in checkpoints.items()))
    return model, {name: history for name, (_, history) in checkpoints.items()}


def export(model: TorchAvatar, folder: Path, histories: dict[str, History], like: Path | None = None) -> None:
    """Write the five ONNX files and their model card to `folder`, after checking each against torch.

    `like` is an exported avatar of the same sizes. Taking its graphs is many times faster than tracing them again.
    """
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    model.load_state_dict({name: stored(name, value) for name, value in model.state_dict().items()})
    card: dict[str, Any] = {"format_version": FORMAT_VERSION, "joints": JOINT_NAMES, "parents": PARENTS}
    card |= {"training": histories, "files": {}}
    contents = {}
    for kind, (function, example) in _functions(model).items():
        if like is not None:
            graph = _reweighted(like / f"{kind}.onnx", model)
        elif kind == "sdf":
            graph = _sdf_graph(model, example)
        else:
            graph = trace(model, function, example, list(CONTRACTS[kind]["outputs"]), batched=True)
        network = kind.removesuffix("_encoder").removesuffix("_decoder")
        content = contents[f"{kind}.onnx"] = finish(
            graph, model, kind, CONTRACTS[kind], histories[network]
        ).SerializeToString()
        inputs = {name: value.numpy() for name, value in example.items()}
        outputs = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, inputs)
        for actual, expected in zip(outputs, function(model, *example.values()), strict=True):
            if actual.dtype.kind == "f" and not (error := np.abs(actual - expected.numpy()).max()) <= TOLERANCE:
                raise ValueError(f"{kind}.onnx differs from torch by {error:.2g}, so nothing was written")
        card["files"][f"{kind}.onnx"] = CONTRACTS[kind] | {
            "sha256": hashlib.sha256(content).hexdigest(),
            "reference_inputs": {name: _listed(value) for name, value in inputs.items()},
            "reference_outputs": dict(zip(CONTRACTS[kind]["outputs"], map(_listed, outputs), strict=True)),
        }
    contents[MODEL_CARD] = (json.dumps(card, indent=1) + "\n").encode()
    with ExitStack() as stack:  # no old file is replaced until all the new ones are written
        for name, content in contents.items():
            stack.enter_context(atomic_path(folder / name)).write_bytes(content)
        (folder / LINKED_GRAPH).unlink(missing_ok=True)  # it would read the new weights at the old ones' places


def _listed(values: np.ndarray) -> Any:
    return (values.astype(float).round(7) if values.dtype.kind == "f" else values).tolist()


def _functions(model: TorchAvatar) -> dict[str, tuple[Callable[..., tuple[Tensor, ...]], dict[str, Tensor]]]:
    """What each file computes, and its reference inputs."""
    rng = np.random.default_rng(0)
    shape, codes, offsets = (
        torch.tensor(rng.normal(0, 0.7, size).round(2), dtype=torch.float32)
        for size in (SHAPE_SIZE, (2, SKELETON_SIZE), (NUM_JOINTS, 3))
    )
    joints, poses = (network.decode(codes).round(decimals=4) for network in (model.vjointer, model.pose_prior))
    translation = torch.tensor([0.1, 0.9, -0.2])
    points = model.joints(shape, poses[0], translation) + offsets * torch.logspace(-1.5, -0.3, NUM_JOINTS)[:, None]
    body = {"points": points.round(decimals=3), "shape": shape, "pose": poses[0], "translation": translation}
    return {
        "sdf": (lambda m, *inputs: (*m.query(*inputs), m.joints(*inputs[1:])), body),
        "vjointer_encoder": (lambda m, values: m.vjointer.encode(values), {"joints": joints}),
        "vjointer_decoder": (lambda m, values: (m.vjointer.decode(values),), {"code": codes}),
        "pose_prior_encoder": (lambda m, values: m.pose_prior.encode(values), {"pose": poses}),
        "pose_prior_decoder": (lambda m, values: (m.pose_prior.decode(values),), {"code": codes}),
    }


class _Call(nn.Module):
    """A function of the model, as a module whose weights keep the model's names for them."""

    def __init__(self, model: TorchAvatar, function: Callable[..., Any]) -> None:
        super().__init__()
        self.vjointer, self.pose_prior, self.sdf = model.children()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self, *inputs)


def trace(
    model: TorchAvatar, function: Callable[..., Any], example: dict[str, Tensor], outputs: list[str], batched: bool
) -> onnx.GraphProto:
    """The graph of `function(model, *example.values())`. If `batched`, its inputs' first axis has any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Call(model, function).eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=(({0: "N"},) * len(example),) if batched else None,
            opset_version=OPSET,
            optimize=False,  # it would merge and rename weights, which `avatar.load_torch` reads back by name
            verbose=False,
        )
    assert program is not None
    onnxscript.optimizer.fold_constants(program.model, input_size_limit=8)  # scalars and shapes, and no weights
    onnxscript.optimizer.remove_unused_nodes(program.model)
    traced = program.model_proto
    if [(entry.domain, entry.version) for entry in traced.opset_import] != [("", OPSET)]:
        raise ValueError(f"torch exported operators from outside opset {OPSET}: {traced.opset_import}")
    return traced.graph


def _sdf_graph(model: TorchAvatar, example: dict[str, Tensor]) -> onnx.GraphProto:
    def condition(m: TorchAvatar, shape: Tensor, pose: Tensor) -> tuple[Tensor, ...]:
        body = TorchAvatar.condition(m, shape, pose)
        return body.joints[0], *body[1:]

    inputs = {name: example[name] for name in ("shape", "pose")}
    traced = trace(model, condition, inputs, ["local_joints", *Conditioned._fields[1:]], batched=False)
    weights = {tensor.name: tensor for tensor in traced.initializer}
    for name, value in model.sdf.state_dict(prefix="sdf.").items():
        weights[name] = numpy_helper.from_array(value.numpy(), name)
    value_info, real = helper.make_tensor_value_info, TensorProto.FLOAT
    return helper.make_graph(
        [*traced.node, *point_nodes(model.sdf, "sdf.")],
        "sdf",
        [value_info("points", real, ["N", 3]), *traced.input, value_info("translation", real, [3])],
        [
            value_info("sdf", real, ["N"]),
            value_info("part", TensorProto.INT64, ["N"]),
            value_info("joints", real, [NUM_JOINTS, 3]),
        ],
        list(weights.values()),
    )


def _reweighted(path: Path, model: TorchAvatar) -> onnx.GraphProto:
    """The graph that `finish` was given for the file `path`, with the weights of `model`."""
    graph, state = onnx.load_model_from_string(path.read_bytes()).graph, model.state_dict()
    for tensor in graph.initializer:
        if (name := tensor.name.removesuffix(".half")) in state:
            tensor.CopyFrom(numpy_helper.from_array(state[name].numpy(), name))
    nodes = [node for node in graph.node if node.output[0] not in state]
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)


def finish(
    graph: onnx.GraphProto, model: TorchAvatar, kind: str, contract: dict[str, Any], history: History
) -> onnx.ModelProto:
    """`graph` with half-precision weights that are widened on loading, with our metadata in place of the exporter's."""
    state, nodes, weights = model.state_dict(), [], []
    for tensor in graph.initializer:
        name = tensor.name
        if name in state and (value := stored(name, state[name])).dtype == torch.float16:
            weights.append(numpy_helper.from_array(value.numpy(), f"{name}.half"))
            nodes.append(helper.make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
        else:
            weights.append(numpy_helper.from_array(numpy_helper.to_array(tensor), name))
    graph = helper.make_graph([*nodes, *graph.node], kind, graph.input, graph.output, weights)
    for item in (*graph.node, *graph.input, *graph.output):
        item.ClearField("metadata_props")  # stack traces, with the paths of this machine
    result = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, producer_name="shapegym"
    )
    metadata = {"kind": f"avatar/{kind}", "format_version": str(FORMAT_VERSION)}
    helper.set_model_props(result, metadata | {"contract": json.dumps(contract), "training": json.dumps(history)})
    onnx.checker.check_model(result, full_check=True)
    return result
