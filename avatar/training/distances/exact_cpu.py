"""Exact distances and winding numbers on a CPU, in numba: `exact_kernel`'s search, a cluster to a vector loop.

With a thousand points a body, building a tree for each posed mesh would cost twenty times as much as this.
"""

from typing import Any

import numba
import numpy as np

_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-30)
_compiled = numba.njit(fastmath=True, error_model="numpy", cache=True)
_inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")
Vector = tuple[Any, Any, Any]  # of float32


@_inlined
def _corner(cluster: np.ndarray, row: int, lane: int, point: Vector) -> Vector:
    return cluster[row, lane] - point[0], cluster[row + 1, lane] - point[1], cluster[row + 2, lane] - point[2]


@_inlined
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@_inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_inlined
def _segment(a: Vector, b: Vector, normal: Vector) -> tuple[Any, Any]:
    """The squared distance from the origin to segment ab, and whether the origin is on its inner side."""
    edge = _minus(b, a)
    along = min(max(-_dot(a, edge) / (_dot(edge, edge) + _TINY), _ZERO), _ONE)
    closest = a[0] + along * edge[0], a[1] + along * edge[1], a[2] + along * edge[2]
    return _dot(closest, closest), _dot(normal, _cross(a, edge)) > _ZERO


@_compiled
def _squared_distances(cluster: np.ndarray, point: Vector, squared: np.ndarray) -> None:
    for lane in range(len(squared)):
        a, b, c = _corner(cluster, 0, lane, point), _corner(cluster, 3, lane, point), _corner(cluster, 6, lane, point)
        normal = _cross(_minus(b, a), _minus(c, a))
        ab, within_ab = _segment(a, b, normal)
        bc, within_bc = _segment(b, c, normal)
        ca, within_ca = _segment(c, a, normal)
        plane = _dot(a, normal) * _dot(a, normal) / (_dot(normal, normal) + _TINY)
        squared[lane] = plane if within_ab & within_bc & within_ca else min(ab, bc, ca)


@_compiled
def _crossings(cluster: np.ndarray, point: Vector, count: int) -> int:
    """The signed count of the cluster's first `count` triangles that a ray along +Z crosses."""
    total = 0
    for lane in range(count):
        a, b, c = _corner(cluster, 0, lane, point), _corner(cluster, 3, lane, point), _corner(cluster, 6, lane, point)
        u, v, w = _cross(b, c)[2], _cross(c, a)[2], _cross(a, b)[2]
        depth = u * a[2] + v * b[2] + w * c[2]
        total += int((u > 0) & (v > 0) & (w > 0) & (depth > 0)) - int((u < 0) & (v < 0) & (w < 0) & (depth < 0))
    return total


@_compiled
def search(vertices: np.ndarray, faces: np.ndarray, points: np.ndarray, size: int) -> np.ndarray:
    """Rows (3, N) of unsigned distance, nearest face and winding number, for one mesh in clusters of `size` faces."""
    count = -(-len(faces) // size)
    clusters, boxes = np.empty((count, 9, size), np.float32), np.empty((6, count), np.float32)
    for index in range(count):
        for axis in range(3):
            low = high = vertices[faces[index * size, 0], axis]
            for lane in range(size):
                for corner in range(3):
                    value = vertices[faces[min(index * size + lane, len(faces) - 1), corner], axis]
                    clusters[index, 3 * corner + axis, lane], low, high = value, min(low, value), max(high, value)
            boxes[axis, index], boxes[3 + axis, index] = low, high

    result = np.zeros((3, len(points)), np.float32)
    bounds, flat, squared = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(size, np.float32)
    for row in range(len(points)):
        x, y, z = point = points[row, 0], points[row, 1], points[row, 2]
        for index in range(count):
            gap_x = max(boxes[0, index] - x, x - boxes[3, index], _ZERO)
            gap_y = max(boxes[1, index] - y, y - boxes[4, index], _ZERO)
            gap_z = max(boxes[2, index] - z, z - boxes[5, index], _ZERO)
            flat[index], bounds[index] = gap_x + gap_y, gap_x * gap_x + gap_y * gap_y + gap_z * gap_z
        best, first = np.float32(1e30), int(bounds.argmin())
        for turn in range(-1, count):
            index = first if turn < 0 else turn
            if bounds[index] < best and turn != first:
                _squared_distances(clusters[index], point, squared)
                for lane in range(size):
                    if squared[lane] < best:
                        best, result[1, row] = squared[lane], min(index * size + lane, len(faces) - 1)
            if flat[index] == 0 and turn >= 0:
                result[2, row] += _crossings(clusters[index], point, min(size, len(faces) - index * size))
        result[0, row] = np.sqrt(best)
    return result
