"""The part of sdf_batch.onnx that handles points: `PartField.forward` for many bodies, and its gradient.

The points of all bodies form one list, which is sorted by part as in sdf.onnx. Each (part, point) pair looks up its own
body's first layer and biases. The gradient is written out in reverse mode, since ONNX has no operator for it.
"""

from typing import Any

from onnx import NodeProto, TensorProto

from avatar.networks.field import ABSENT, BLEND, FADE, OUTPUT_SCALE, REACH, SOFTNESS, SPHERES, PartField
from avatar.skeleton import NUM_JOINTS
from avatar.training.export.onnx_graph import Graph
from avatar.training.export.onnx_points import Merged, merge


def gradient_nodes(field: PartField, prefix: str) -> list[NodeProto]:
    """Nodes from `points`, `translation` and the fields of `Conditioned` for B bodies, to the four outputs.

    The bodies' joints are called `local_joints`, and the field's weights go by `prefix` and their names in torch.
    """
    g = Graph("batch_")
    pelvises = g.Unsqueeze("translation", [1])
    g.Add("local_joints", pelvises, outputs=["joints"])
    # Each body gets one more point, and the last of them goes to every part, so that no array is ever empty.
    padded = g.Pad(g.Sub("points", pelvises), [0, 0, 0, 0, 1, 0])
    size, points = g.Shape(padded, end=2), g.Reshape(padded, [-1, 3])
    bodies = g.Gather(size, 0)
    owners = g.Reshape(g.Expand(g.Unsqueeze(g.Range(0, bodies, 1), [1]), size), [-1])

    squared = g.ReduceSum(g.Mul(padded, padded), [2])
    lifted = g.Concat(padded, g.Expand(1.0, g.Shape(squared)), squared, axis=2)
    spheres, radii = (
        g.Reshape(g.Transpose(name, perm=[1, 0, 2, 3]), [0, NUM_JOINTS * SPHERES, -1]) for name in ("spheres", "radii")
    )
    to_spheres = g.Sub(g.Sqrt(g.MatMul(spheres, g.Transpose(lifted, perm=[0, 2, 1]))), radii)
    by_body = g.ReduceMin(g.Reshape(to_spheres, [0, NUM_JOINTS, SPHERES, -1]), [2], keepdims=0)
    coarse = g.Reshape(g.Transpose(by_body, perm=[1, 0, 2]), [NUM_JOINTS, -1])
    nearest = g.ReduceMin(coarse, [0], keepdims=0)

    reach = g.Where(g.Less(nearest, BLEND[1]), g.Add(nearest, REACH[1]), -ABSENT)
    routed = g.Less(coarse, g.Concat(g.Slice(reach, [0], [-1]), [float("inf")], axis=0))
    pairs = g.Squeeze(g.NonZero(g.Reshape(routed, [-1])), [0])
    parts, rows = (g.Squeeze(each, [0]) for each in g.Split(g.NonZero(routed), outputs=2, num_outputs=2))
    counts = g.ReduceSum(g.Cast(routed, to=TensorProto.INT32), [1], keepdims=0)
    inputs = (
        g.Split(g.Gather(each, rows), g.Cast(counts, to=TensorProto.INT64), outputs=NUM_JOINTS)
        for each in (points, owners)
    )
    weights = _weights(g, field, prefix)
    outputs, slopes = zip(
        *(
            _part(g, field, places, whose, {name: each[part] for name, each in weights.items()})
            for part, (places, whose) in enumerate(zip(*inputs, strict=True))
        ),
        strict=True,
    )
    merged = merge(g, coarse, nearest, pairs, rows, list(outputs))

    lifted = g.Reshape(lifted, [-1, 1, 5])
    of_nearest = _sphere_gradients(g, g.Add(g.Mul(g.ArgMin(coarse, keepdims=0), bodies), owners), lifted)
    of_pairs = _sphere_gradients(g, g.Add(g.Mul(parts, bodies), g.Gather(owners, rows)), g.Gather(lifted, rows))
    gradient = _merged_gradient(g, merged, nearest, rows, g.Concat(*slopes, axis=0), of_nearest, of_pairs)
    for name, values, shape in (
        ("sdf", merged.distances, size),
        ("gradient", gradient, g.Shape(padded)),
        ("part", merged.labels, size),
    ):
        g.Slice(g.Reshape(values, shape), [0], [-1], [1], outputs=[name])
    return g.nodes


def _weights(g: Graph, field: PartField, prefix: str) -> dict[str, list[str]]:
    """For each part, its own layers, and with a row for each body, its first layer and its biases."""
    width, inputs = field.last.weight.shape[1], field.warp + field.waves
    sizes = {"to_phases.weight": field.waves, "last.weight": 1, "last.bias": 1}
    sizes |= {f"layers.{layer}.weight": width for layer in range(3)}
    weights = {name: g.by_part(prefix + name, size) for name, size in sizes.items()}
    # OpenVINO 2026 gives wrong products if one matrix is used both with and without Gemm's transB.
    heights = {"to_phases": field.warp, "layers.0": inputs, "layers.1": width, "layers.2": width, "last": width}
    for name, size in heights.items():
        weights[f"{name}.transposed"] = g.by_part(g.Transpose(f"{prefix}{name}.weight", perm=[0, 2, 1]), size)
    weights["first"] = g.Split(g.Reshape("first", [-1, 3, inputs]), outputs=NUM_JOINTS, num_outputs=NUM_JOINTS)
    weights["first_bias"] = g.by_part("first_bias", inputs)
    for layer, biases in enumerate(g.Split("biases", axis=2, outputs=3, num_outputs=3)):
        weights[f"bias{layer}"] = g.by_part(biases, width)
    return weights


def _part(g: Graph, field: PartField, points: str, owners: str, w: dict[str, str]) -> tuple[str, str]:
    """`PartField.surface_distances` (P, 1) for one part, before scaling, and its gradient (P, 3)."""

    def silu(values: str) -> tuple[str, str]:
        """The function's values and its derivatives."""
        sigmoid = g.Sigmoid(values)
        result = g.Mul(values, sigmoid)
        return result, g.Add(sigmoid, g.Sub(result, g.Mul(result, sigmoid)))

    def halves(values: str) -> Any:
        return g.Split(values, [field.warp, field.waves], axis=1, outputs=2)

    first = g.Gather(w["first"], owners)
    affine = g.Squeeze(g.MatMul(g.Unsqueeze(points, [1]), first), [1])
    warp, phases = halves(g.Add(affine, g.Gather(w["first_bias"], owners)))
    warp, warp_slopes = silu(warp)
    phases = g.Gemm(warp, w["to_phases.weight"], phases)
    values, slopes = g.Concat(warp, g.Sin(phases), axis=1), []
    for layer in range(3):
        values, slope = silu(g.Gemm(values, w[f"layers.{layer}.weight"], g.Gather(w[f"bias{layer}"], owners)))
        slopes.append(slope)

    back = w["last.transposed"]
    for layer in reversed(range(3)):
        back = g.Gemm(g.Mul(slopes[layer], back), w[f"layers.{layer}.transposed"])
    by_warp, by_waves = halves(back)
    by_phases = g.Mul(by_waves, g.Cos(phases))
    by_warp = g.Mul(g.Gemm(by_phases, w["to_phases.transposed"], by_warp), warp_slopes)
    gradient = g.ReduceSum(g.Mul(first, g.Unsqueeze(g.Concat(by_warp, by_phases, axis=1), [1])), [2], keepdims=0)
    return g.Gemm(values, w["last.weight"], w["last.bias"]), gradient


def _sphere_gradients(g: Graph, groups: str, lifted: str) -> str:
    """(P, 3) of the distance from each point in `lifted` (P, 1, 5) to the nearest sphere of one part of one body.

    `groups` (P,) are that part's number times B, plus that body's.
    """
    spheres = g.Gather(g.Reshape("spheres", [-1, SPHERES, 5]), groups)
    lengths = g.Sqrt(g.ReduceSum(g.Mul(spheres, lifted), [2], keepdims=0))
    best = g.ArgMin(g.Sub(lengths, g.Gather(g.Reshape("radii", [-1, SPHERES]), groups)), axis=1)
    # A sphere's first three numbers are its centre times -2.
    doubled = g.Slice(g.GatherND(spheres, best, batch_dims=1), [0], [3], [1])
    outwards = g.Add(g.Slice(g.Squeeze(lifted, [1]), [0], [3], [1]), g.Mul(doubled, 0.5))
    return g.Div(outwards, g.GatherElements(lengths, best, axis=1))


def _merged_gradient(
    g: Graph, m: Merged, nearest: str, rows: str, of_networks: str, of_nearest: str, of_pairs: str
) -> str:
    """(N, 3) the gradient of `merge`'s distances, given those of the pairs' networks and spheres and of `nearest`."""

    def scaled(vectors: str, factors: str) -> str:
        return g.Mul(vectors, g.Unsqueeze(factors, [1]))

    rest = g.Sub(1.01, m.fade)
    fading = g.Div(g.Mul(g.Mul(m.fade, g.Add(rest, 1.01)), FADE / (REACH[1] - REACH[0])), g.Mul(rest, rest))
    of_fine = g.Add(g.Mul(of_networks, OUTPUT_SCALE), scaled(g.Sub(of_pairs, g.Gather(of_nearest, rows)), fading))
    # The derivative of the soft minimum m by a distance d of weight w is w (1 + (m - d) / SOFTNESS).
    excess = g.Div(g.Sub(g.Gather(m.minimum, rows), m.fine), SOFTNESS)
    terms = scaled(of_fine, g.Mul(g.Div(m.shares, g.Gather(m.total, rows)), g.Add(excess, 1.0)))
    targets = g.Expand(g.Unsqueeze(rows, [1]), g.Shape(terms))
    of_minimum = g.ScatterElements(g.Expand(0.0, g.Shape(of_nearest)), targets, terms, reduction="add")
    of_smooth = g.Mul(g.Mul(m.ramp, g.Sub(1.0, m.ramp)), 6 / (BLEND[0] - BLEND[1]))
    by_nearest = g.Add(g.Sub(1.0, m.smooth), g.Mul(of_smooth, g.Sub(m.minimum, nearest)))
    return g.Add(scaled(of_nearest, by_nearest), scaled(of_minimum, m.smooth))
