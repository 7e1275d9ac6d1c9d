"""The part of sdf.onnx that handles points: `PartField.forward`, with each part run on just its own points.

Torch pads every part to the same number of points, which suits a GPU. This graph sorts the points by part instead,
and loops over them in chunks, so that its memory does not grow with their number.
"""

from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorProto, helper

from avatar.networks.field import ABSENT, BLEND, FADE, OUTPUT_SCALE, REACH, SOFTNESS, SPHERES, PartField
from avatar.skeleton import NUM_JOINTS
from avatar.training.export.onnx_graph import Graph

_CHUNK = 8192


def point_nodes(field: PartField, prefix: str) -> list[NodeProto]:
    """Nodes from `points`, `translation` and the fields of `Conditioned` for one body, to the three outputs.

    The body's joints are called `local_joints`, and the field's weights go by `prefix` and their names in torch.
    """
    g = Graph("outer_")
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
    g = Graph("chunk_")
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

    merged = merge(g, coarse, nearest, pairs, rows, outputs)

    again, value = g.Identity("running"), helper.make_tensor_value_info
    return helper.make_graph(
        g.nodes,
        "chunk",
        [value("iteration", TensorProto.INT64, []), value("running", TensorProto.BOOL, [])],
        [
            value(again, TensorProto.BOOL, []),
            value(merged.distances, TensorProto.FLOAT, ["n"]),
            value(merged.labels, TensorProto.INT64, ["n"]),
        ],
    )


class Merged(NamedTuple):
    """The names of the results of `merge`, and of the values on the way that a gradient needs."""

    distances: str
    labels: str
    fade: str  # of each pair, from 0 to 1
    fine: str  # each pair's distance
    shares: str  # each pair's weight in the soft minimum, before dividing by the point's total
    total: str
    minimum: str  # the soft one
    ramp: str  # from the spheres, at 0, to the networks
    smooth: str


def merge(g: Graph, coarse: str, nearest: str, pairs: str, rows: str, outputs: list[str]) -> Merged:
    """Distances and labels (N,), from the spheres' distances `coarse` (24, N) and their minimum `nearest` (N,).

    `pairs` are indices into `coarse` of the routed parts and points, `rows` are their points, and `outputs` are what
    each part's network gave for them.
    """
    flat = g.Reshape(coarse, [-1])
    paired = g.GatherElements(flat, pairs)
    fade = g.ramp(g.Sub(paired, g.GatherElements(nearest, rows)), *REACH)
    fading = g.Div(g.Mul(g.Mul(fade, fade), FADE), g.Sub(1.01, fade))
    fine = g.Add(g.Mul(g.Reshape(g.Concat(*outputs, axis=0), [-1]), OUTPUT_SCALE), fading)

    def gathered(start: float, values: str, reduction: str) -> str:
        return g.ScatterElements(g.Expand(start, g.Shape(nearest)), rows, values, reduction=reduction)

    shares = g.Exp(g.Div(g.Sub(g.GatherElements(gathered(ABSENT, fine, "min"), rows), fine), SOFTNESS))
    minimum = g.Div(gathered(0.0, g.Mul(shares, fine), "add"), total := gathered(1e-20, shares, "add"))
    ramp = g.ramp(nearest, BLEND[1], BLEND[0])
    smooth = g.Mul(g.Mul(ramp, ramp), g.Sub(3.0, g.Add(ramp, ramp)))
    distances = g.Add(nearest, g.Mul(smooth, g.Sub(minimum, nearest)))
    scores = g.ScatterElements(g.Add(flat, ABSENT), pairs, g.Add(fine, paired))
    labels = g.ArgMin(g.Reshape(scores, [NUM_JOINTS, -1]), keepdims=0)
    return Merged(distances, labels, fade, fine, shares, total, minimum, ramp, smooth)


def _part(g: Graph, points: str, w: dict[str, str]) -> str:
    """`PartField.surface_distances` for one part."""
    warp = g.silu(g.Gemm(points, w["first_warp"], w["first_bias_warp"]))
    waves = g.Sin(g.Gemm(warp, w["to_phases.weight"], g.Gemm(points, w["first_waves"], w["first_bias_waves"])))
    values = g.silu(g.Gemm(waves, w["layers.0.waves"], g.Gemm(warp, w["layers.0.warp"], w["bias0"])))
    for layer in (1, 2):
        values = g.silu(g.Gemm(values, w[f"layers.{layer}.weight"], w[f"bias{layer}"]))
    return g.Gemm(values, w["last.weight"], w["last.bias"])
