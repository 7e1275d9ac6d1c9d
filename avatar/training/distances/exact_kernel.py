"""Exact distances and winding numbers on a GPU, in Triton: one warp a point, searching clusters nearest first."""
# Triton compiles annotations too, and accepts only its own.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

CLUSTER = 64  # consecutive triangles that share a bounding box


@triton.jit
def _segment(ax, ay, az, bx, by, bz, nx, ny, nz):
    """The squared distance from the origin to segment ab, and whether the origin is on its inner side about n."""
    ex, ey, ez = bx - ax, by - ay, bz - az
    along = -(ax * ex + ay * ey + az * ez) / (ex * ex + ey * ey + ez * ez + 1e-20)
    along = tl.minimum(tl.maximum(along, 0.0), 1.0)
    x, y, z = ax + along * ex, ay + along * ey, az + along * ez
    return x * x + y * y + z * z, nx * (ay * ez - az * ey) + ny * (az * ex - ax * ez) + nz * (ax * ey - ay * ex) > 0


@triton.jit
def _corner(triangles, corner: tl.constexpr, x, y, z):
    at = triangles + 3 * corner
    return tl.load(at) - x, tl.load(at + 1) - y, tl.load(at + 2) - z


@triton.jit
def _search(
    points, triangles, boxes, distances, nearest, windings, count, faces, clusters,
    SIZE: tl.constexpr, BOXES: tl.constexpr,
):  # fmt: skip
    point = tl.program_id(0).to(tl.int64)
    body = point // count
    x, y, z = tl.load(points + 3 * point), tl.load(points + 3 * point + 1), tl.load(points + 3 * point + 2)
    lanes, ids = tl.arange(0, SIZE), tl.arange(0, BOXES)
    triangles += (body * clusters * SIZE + lanes) * 9
    boxes += body * 6 * clusters + tl.minimum(ids, clusters - 1)
    gap_x = tl.maximum(tl.maximum(tl.load(boxes) - x, x - tl.load(boxes + 3 * clusters)), 0.0)
    gap_y = tl.maximum(tl.maximum(tl.load(boxes + clusters) - y, y - tl.load(boxes + 4 * clusters)), 0.0)
    above = z - tl.load(boxes + 5 * clusters)
    gap_z = tl.maximum(tl.maximum(tl.load(boxes + 2 * clusters) - z, above), 0.0)

    bounds = tl.where(ids < clusters, gap_x * gap_x + gap_y * gap_y + gap_z * gap_z, 1e9)
    best, best_face = tl.full((SIZE,), 1e8, tl.float32), tl.zeros((SIZE,), tl.int32)
    while tl.min(bounds, 0) < tl.min(best, 0):
        cluster = tl.argmin(bounds, 0).to(tl.int32)
        bounds = tl.where(ids == cluster, 1e9, bounds)
        ax, ay, az = _corner(triangles + cluster * SIZE * 9, 0, x, y, z)
        bx, by, bz = _corner(triangles + cluster * SIZE * 9, 1, x, y, z)
        cx, cy, cz = _corner(triangles + cluster * SIZE * 9, 2, x, y, z)
        nx = (by - ay) * (cz - az) - (bz - az) * (cy - ay)
        ny = (bz - az) * (cx - ax) - (bx - ax) * (cz - az)
        nz = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        ab, within_ab = _segment(ax, ay, az, bx, by, bz, nx, ny, nz)
        bc, within_bc = _segment(bx, by, bz, cx, cy, cz, nx, ny, nz)
        ca, within_ca = _segment(cx, cy, cz, ax, ay, az, nx, ny, nz)
        height = ax * nx + ay * ny + az * nz
        plane = height * height / (nx * nx + ny * ny + nz * nz + 1e-30)
        squared = tl.where(within_ab & within_bc & within_ca, plane, tl.minimum(tl.minimum(ab, bc), ca))
        closer = (squared < best) & (cluster * SIZE + lanes < faces)
        best, best_face = tl.where(closer, squared, best), tl.where(closer, cluster * SIZE + lanes, best_face)
    tl.store(distances + point, tl.sqrt(tl.min(best, 0)))
    tl.store(nearest + point, tl.max(tl.where(best == tl.min(best, 0), best_face, 0), 0))

    # The winding number is the signed count of the triangles that a ray along +Z crosses.
    pending = tl.where((ids < clusters) & (gap_x + gap_y == 0) & (above <= 0), ids, -1)
    crossings = tl.zeros((SIZE,), tl.int32)
    while tl.max(pending, 0) >= 0:
        crossed = tl.max(pending, 0)
        pending = tl.where(ids == crossed, -1, pending)
        px, py, pz = _corner(triangles + crossed * SIZE * 9, 0, x, y, z)
        qx, qy, qz = _corner(triangles + crossed * SIZE * 9, 1, x, y, z)
        rx, ry, rz = _corner(triangles + crossed * SIZE * 9, 2, x, y, z)
        u, v, w = qx * ry - qy * rx, rx * py - ry * px, px * qy - py * qx
        depth, real = u * pz + v * qz + w * rz, crossed * SIZE + lanes < faces
        crossings += tl.where(real & (u > 0) & (v > 0) & (w > 0) & (depth > 0), 1, 0)
        crossings -= tl.where(real & (u < 0) & (v < 0) & (w < 0) & (depth < 0), 1, 0)
    tl.store(windings + point, tl.sum(crossings, 0))


def search(vertices: Tensor, faces: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unsigned distance, nearest face and winding number, each (B, N), of `points` (B, N, 3).

    Any order of `faces` gives the same result; one that keeps neighbours together is much faster.
    """
    padded = torch.cat([faces, faces[-1:].expand(-len(faces) % CLUSTER, 3)])
    triangles = vertices.index_select(1, padded.flatten()).contiguous()
    boxes = torch.cat(triangles.unflatten(1, (-1, 3 * CLUSTER)).aminmax(dim=2), dim=2).mT.contiguous()
    distances = points.new_empty(points.shape[:2])
    nearest, windings = (torch.empty_like(distances, dtype=torch.int32) for _ in range(2))
    clusters = boxes.shape[2]
    _search[(distances.numel(),)](
        *(points.contiguous(), triangles, boxes, distances, nearest, windings, points.shape[1], len(faces), clusters),
        SIZE=CLUSTER,
        BOXES=triton.next_power_of_2(clusters),
        num_warps=1,
    )
    return distances, nearest.long(), windings
