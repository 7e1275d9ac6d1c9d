"""Shaded pictures of finely triangulated meshes, with no OpenGL and no display."""

import numpy as np
import trimesh
from PIL import Image

from avatar.skeleton import axis_angle_to_matrix, unit

_COLOUR = np.array([214, 200, 188])
_LIGHTS = unit([[0.45, 0.55, 0.7], [-0.8, 0.1, 0.6]]) * [[0.65], [0.22]]
_OVERSAMPLING = 2
_SHOW_THROUGH = 0.03
_PIXELS_AT_ONCE = 2_000_000


def picture(
    mesh: trimesh.Trimesh,
    yaws: tuple[float, ...] = (0, 45, 90),
    height: int = 800,
    bounds: np.ndarray | None = None,
    dots: trimesh.PointCloud | None = None,
) -> Image.Image:
    """Orthographic views side by side, each from `yaws` degrees to the left of the front, framing `bounds` (2, 3).

    `dots` are drawn in their own colours, and show through the first few centimetres of the mesh.
    """
    low, high = mesh.bounds if bounds is None else bounds
    vertices, rows = mesh.vertices - (low + high) / 2, height * _OVERSAMPLING
    framed = vertices[(np.abs(vertices) <= (high - low) / 2 + 1e-9).all(axis=1)]
    scale = 0.94 * rows / (high - low).max()
    views = []
    for yaw in yaws:
        turn = axis_angle_to_matrix([0, np.radians(yaw), 0])
        left, right = np.sort((framed @ turn)[:, 0])[[0, -1]] * scale + [-0.03 * rows, 0.03 * rows]
        screen = vertices @ turn * [scale, -scale, 1] + [-left, rows / 2, 0]
        light = 0.2 + (mesh.vertex_normals @ turn @ _LIGHTS.T).clip(0).sum(axis=1)
        shades, depths = _rasterise(np.column_stack([screen, light])[mesh.faces], rows, int(right - left))
        views.append(np.where(shades[..., None] < 0, 255, shades[..., None] * _COLOUR).astype(np.uint8))
        if dots is not None:
            spots = (dots.vertices - (low + high) / 2) @ turn * [scale, -scale, 1] + [-left, rows / 2, 0]
            _stamp(views[-1], depths, spots, dots.colors[:, :3])
    return Image.fromarray(np.hstack(views)).reduce(_OVERSAMPLING)


def _stamp(image: np.ndarray, depths: np.ndarray, spots: np.ndarray, colours: np.ndarray) -> None:
    """Draw on `image` a disc at each of `spots` (N, 3), which are x, y and depth, from the back to the front."""
    order, disc = np.argsort(spots[:, 2]), np.argwhere(np.hypot(*np.mgrid[-4:5, -4:5]) < 4.3) - 4
    pixels = (spots[order, None, 1::-1].round().astype(int) + disc).reshape(-1, 2)
    owners, inside = order.repeat(len(disc)), ((pixels >= 0) & (pixels < depths.shape)).all(axis=1)
    pixels, owners = pixels[inside], owners[inside]
    shown = spots[owners, 2] > depths[tuple(pixels.T)] - _SHOW_THROUGH
    image[tuple(pixels[shown].T)] = colours[owners[shown]]


def _rasterise(triangles: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's shade, or -1, and its depth. A corner of `triangles` (F, 3, 4) is x, y, depth and shade."""
    origins, first, second = triangles[:, 0], triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    areas = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    low = np.ceil(triangles[..., :2].min(axis=1)).clip(0).astype(int)
    sizes = (np.minimum(triangles[..., :2].max(axis=1) // 1 + 1, [columns, rows]).astype(int) - low).clip(0)
    counts = sizes.prod(axis=1) * (areas < 0)  # with y downwards, the triangles that face us turn clockwise
    depths, shades = np.full(rows * columns, -np.inf), np.full(rows * columns, -1.0)
    for batch in np.array_split(np.arange(len(counts)), counts.sum() // _PIXELS_AT_ONCE + 1):
        own = counts[batch]
        face = batch.repeat(own)
        y, x = np.divmod(np.arange(own.sum()) - (own.cumsum() - own).repeat(own), sizes[face, 0]) + low[face, ::-1].T
        dx, dy = x - origins[face, 0], y - origins[face, 1]
        u = (dx * second[face, 1] - dy * second[face, 0]) / areas[face]
        v = (dy * first[face, 0] - dx * first[face, 1]) / areas[face]
        hit = (u >= 0) & (v >= 0) & (u + v <= 1)
        face, pixel = face[hit], (y * columns + x)[hit]
        depth, shade = origins[face, 2:].T + u[hit] * first[face, 2:].T + v[hit] * second[face, 2:].T
        np.maximum.at(depths, pixel, depth)
        nearest = depth == depths[pixel]
        shades[pixel[nearest]] = shade[nearest]
    return shades.reshape(rows, columns), depths.reshape(rows, columns)
