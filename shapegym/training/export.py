"""Writing a torch network as one ONNX file that states its own contract."""

import copy
import io
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from avatar.support.files import atomic_path
from shapegym.policies.network import FORMAT_VERSION, METADATA_KEY, Network

OPSET, IR_VERSION = 18, 10


def write_network(
    module: nn.Module,
    inputs: Mapping[str, int],
    output: str,
    path: str | os.PathLike[str],
    contract: Mapping[str, Any],
    example: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write `module`, which maps float32 (batch, width) `inputs`, in order, to one `output`.

    `contract` must be JSON and name the file's `kind`. It is stored with the format version and a `reference`
    input and output: the first row of `example`, or of random numbers. `path` is replaced only once onnxruntime
    has reproduced the module's results from the new file.
    """
    module = copy.deepcopy(module).cpu().eval()
    if example is None:
        random = np.random.default_rng(0)
        example = {name: random.normal(size=(4, width)).round(3) for name, width in inputs.items()}
    feed = {name: np.asarray(example[name], dtype=np.float32) for name in inputs}
    with torch.no_grad():
        expected = module(*map(torch.from_numpy, feed.values())).numpy()
    if not np.isfinite(expected).all():
        raise ValueError(f"The network gives a NaN or an infinity, so {path} was not written")
    model = _graph(module, inputs, output)
    reference = {name: [float(str(x)) for x in rows[0]] for name, rows in (feed | {output: expected}).items()}
    stated = {"format_version": FORMAT_VERSION, **contract, "reference": reference}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(stated, allow_nan=False)})
    with atomic_path(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
        if not np.allclose(Network(scratch, contract["kind"]).run(**feed), expected, rtol=1e-3, atol=1e-3):
            raise ValueError(f"ONNX does not reproduce this network's results, so {path} was not written")


def _graph(module: nn.Module, inputs: Mapping[str, int], output: str) -> onnx.ModelProto:
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # The tracing exporter takes 10 ms where the default one takes a second, and training writes every checkpoint.
        torch.onnx.export(
            module,
            tuple(torch.zeros(2, width) for width in inputs.values()),
            buffer,
            dynamo=False,
            opset_version=OPSET,
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes={name: {0: "batch"} for name in (*inputs, output)},
            do_constant_folding=False,  # it would store mirrored weights twice; runtimes fold them on loading
        )
    model = onnx.load_from_string(buffer.getvalue())
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    if opsets != {"": OPSET} or model.ir_version > IR_VERSION:
        raise RuntimeError(f"torch wrote opsets {opsets} with IR {model.ir_version}, not {OPSET} with {IR_VERSION}")
    model.ir_version = IR_VERSION
    return model
