"""The part of sdf.onnx that handles points: `PartField.forward`, with each part run on just its own points.

Torch pads every part to the same number of points, which suits a GPU. This graph sorts the points by part instead,
and loops over them in chunks, so that its memory does not grow with their number.
"""

from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from avatar.networks.field import ABSENT, BLEND, FADE, OUTPUT_SCALE, REACH, SOFTNESS, SPHERES, PartField
from avatar.skeleton import NUM_JOINTS

_CHUNK = 8192


class _Graph:
    """Collects nodes. `graph.Add(a, 1.0)` adds one and returns its output's name; Python values become constants."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._names = (f"{prefix}{index}" for index in count())

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, outputs: int | list[str] = 1, **attributes: Any) -> Any:
            names = [next(self._names) for _ in range(outputs)] if isinstance(outputs, int) else outputs
            operands = [value if isinstance(value, str) else self._constant(value) for value in inputs]
            self.nodes.append(helper.make_node(operator, operands, names, **attributes))
            return names[0] if len(names) == 1 else names

        return add

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        return self.Constant(
            value=numpy_helper.from_array(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
        )

    def silu(self, values: str) -> str:
        return self.Mul(values, self.Sigmoid(values))

    def ramp(self, values: str, start: float, end: float) -> str:
        return self.Clip(self.Div(self.Sub(values, start), end - start), 0.0, 1.0)

    def by_part(self, values: str, columns: int) -> list[str]:
        """24 matrices from a stack of them."""
        return self.Split(self.Reshape(values, [-1, columns]), outputs=NUM_JOINTS, num_outputs=NUM_JOINTS)


def point_nodes(field: PartField, prefix: str) -> list[NodeProto]:
    """Nodes from `points`, `translation` and the fields of `Conditioned` for one body, to the three outputs.

    The body's joints are called `local_joints`, and the field's weights go by `prefix` and their names in torch.
    """
    g = _Graph("outer_")
    width, split = field.last.weight.shape[1], [field.warp, field.waves]
    weights = {}
    for name in ("first", "first_bias"):
        for half, values, size in zip(("warp", "waves"), g.Split(name, split, axis=-1, outputs=2), split, strict=True):
            weights[f"{name}_{half}"] = g.by_part(values, size)
    for half, values in zip(
        ("warp", "waves"), g.Split(f"{prefix}layers.0.weight", split, axis=1, outputs=2), strict=True
    ):
        weights[f"layers.0.{half}"] = g.by_part(values, width)
    for layer, biases in enumerate(g.Split("biases", axis=2, outputs=3, num_outputs=3)):
        weights[f"bias{layer}"] = g.by_part(biases, width)
    sizes = {"to_phases.weight": field.waves, "layers.1.weight": width, "layers.2.weight": width}
    for name, size in (sizes | {"last.weight": 1, "last.bias": 1}).items():
        weights[name] = g.by_part(prefix + name, size)
    spheres, radii = g.Reshape("spheres", [-1, 5]), g.Reshape("radii", [-1, 1])

    # Equal chunks, padded with at least one point, so that no chunk is ever empty.
    total = g.Shape("points", end=1)
    chunks = g.Add(g.Div(total, [_CHUNK]), [1])
    padding = g.Sub(g.Mul(chunks, g.Add(g.Div(total, chunks), [1])), total)
    padded = g.Pad(g.Sub("points", "translation"), g.Concat([0, 0], padding, [0], axis=0))
    body = _chunk_graph(g.Reshape(padded, g.Concat(chunks, [-1, 3], axis=0)), spheres, radii, weights)
    results = g.Loop(g.Squeeze(chunks), g.Cast(1, to=TensorProto.BOOL), body=body, outputs=2)
    for name, values in zip(("sdf", "part"), results, strict=True):
        g.Slice(g.Reshape(values, [-1]), [0], total, outputs=[name])
    g.Add("local_joints", "translation", outputs=["joints"])
    return g.nodes


def _chunk_graph(chunks: str, spheres: str, radii: str, weights: dict[str, list[str]]) -> GraphProto:
    g = _Graph("chunk_")
    points = g.Gather(chunks, "iteration")
    columns = g.Transpose(points)
    squared = g.ReduceSum(g.Mul(columns, columns), [0])
    lifted = g.Concat(columns, g.Expand(1.0, g.Shape(squared)), squared, axis=0)
    to_spheres = g.Sub(g.Sqrt(g.MatMul(spheres, lifted)), radii)
    coarse = g.ReduceMin(g.Reshape(to_spheres, [NUM_JOINTS, SPHERES, -1]), [1], keepdims=0)
    nearest = g.ReduceMin(coarse, [0], keepdims=0)

    routed = g.Less(coarse, g.Where(g.Less(nearest, BLEND[1]), g.Add(nearest, REACH[1]), -ABSENT))
    pairs = g.Squeeze(g.NonZero(g.Reshape(routed, [-1])), [0])  # indices into (24, N), so sorted by part
    rows = g.Mod(pairs, g.Size(nearest))
    counts = g.Cast(g.ReduceSum(g.Cast(routed, to=TensorProto.FLOAT), [1], keepdims=0), to=TensorProto.INT64)
    inputs = g.Split(g.Gather(points, rows), counts, outputs=NUM_JOINTS)
    outputs = [_part(g, own, {name: each[part] for name, each in weights.items()}) for part, own in enumerate(inputs)]

    flat = g.Reshape(coarse, [-1])
    paired = g.GatherElements(flat, pairs)
    fade = g.ramp(g.Sub(paired, g.GatherElements(nearest, rows)), *REACH)
    fading = g.Div(g.Mul(g.Mul(fade, fade), FADE), g.Sub(1.01, fade))
    fine = g.Add(g.Mul(g.Reshape(g.Concat(*outputs, axis=0), [-1]), OUTPUT_SCALE), fading)

    def gathered(start: float, values: str, reduction: str) -> str:
        return g.ScatterElements(g.Expand(start, g.Shape(nearest)), rows, values, reduction=reduction)

    shares = g.Exp(g.Div(g.Sub(g.GatherElements(gathered(ABSENT, fine, "min"), rows), fine), SOFTNESS))
    merged = g.Div(gathered(0.0, g.Mul(shares, fine), "add"), gathered(1e-20, shares, "add"))
    ramp = g.ramp(nearest, BLEND[1], BLEND[0])
    smooth = g.Mul(g.Mul(ramp, ramp), g.Sub(3.0, g.Add(ramp, ramp)))
    distances = g.Add(nearest, g.Mul(smooth, g.Sub(merged, nearest)))
    scores = g.ScatterElements(g.Add(flat, ABSENT), pairs, g.Add(fine, paired))
    labels = g.ArgMin(g.Reshape(scores, [NUM_JOINTS, -1]), keepdims=0)

    again, value = g.Identity("running"), helper.make_tensor_value_info
    return helper.make_graph(
        g.nodes,
        "chunk",
        [value("iteration", TensorProto.INT64, []), value("running", TensorProto.BOOL, [])],
        [
            value(again, TensorProto.BOOL, []),
            value(distances, TensorProto.FLOAT, ["n"]),
            value(labels, TensorProto.INT64, ["n"]),
        ],
    )


def _part(g: _Graph, points: str, w: dict[str, str]) -> str:
    """`PartField.surface_distances` for one part."""
    warp = g.silu(g.Gemm(points, w["first_warp"], w["first_bias_warp"]))
    waves = g.Sin(g.Gemm(warp, w["to_phases.weight"], g.Gemm(points, w["first_waves"], w["first_bias_waves"])))
    values = g.silu(g.Gemm(waves, w["layers.0.waves"], g.Gemm(warp, w["layers.0.warp"], w["bias0"])))
    for layer in (1, 2):
        values = g.silu(g.Gemm(values, w[f"layers.{layer}.weight"], w[f"bias{layer}"]))
    return g.Gemm(values, w["last.weight"], w["last.bias"])
