"""A camera's points on a coarse grid, and the floor, walls and other flat surfaces among them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from avatar.fitting.inputs.depth_camera import DepthCamera
from avatar.skeleton import unit

#: A depth camera's error is under this times the depth squared, in metres. It is 2.5 cm at 2.5 m.
DEPTH_ERROR = 0.004
_CELL = 1 / 140  # radians, at the least: 2 cm at 2.8 m
_SPARSE = 0.1  # the share of cells with a single point, above which many would have none
_PLANES, _TRIALS = 14, 60
_PARALLEL = np.cos(np.radians(22))
_WIDE = 0.17  # metres: the standard deviation across a patch 0.6 m wide, which is wider than any flat of a body
_LEVEL = np.cos(np.radians(62))  # how far the camera may look down, or be rolled


@dataclass(frozen=True, eq=False)
class RangeImage:
    """One of the scan's points for each cell, in metres. A cell with none has NaN."""

    points: np.ndarray  # (H, W, 3)
    depths: np.ndarray  # (H, W)
    areas: np.ndarray  # (H, W) that each cell covers, square to the camera
    cells: np.ndarray  # (N,) the flat index of each of the scan's points' cell


def range_image(points: np.ndarray, camera: DepthCamera) -> RangeImage:
    """Of `points` (N, 3), with cells large enough that few inside a surface are empty."""
    pixels, depths = camera.project(points)
    pixels = (pixels.clip(*camera.frame) - camera.frame[0]) * np.linalg.norm(
        np.linalg.inv(camera.projection[:, :3])[:, :2], axis=0
    )
    size = max(_CELL, pixels.max() / 400)
    while True:
        columns, rows = (pixels / size).astype(int).T
        shape = rows.max() + 1, columns.max() + 1
        chosen = np.full(shape[0] * shape[1], -1)
        chosen[cells := rows * shape[1] + columns] = np.arange(len(points))
        if (np.bincount(cells) == 1).sum() < _SPARSE * (chosen >= 0).sum() or size > 1:
            break
        size *= 1.2
    depths = np.append(depths, np.nan)[chosen].reshape(shape)
    picked = np.where(np.isnan(depths)[..., None], np.nan, points[chosen].reshape(*shape, 3))
    return RangeImage(picked, depths, np.square(size * depths), cells)


def find_planes(image: RangeImage, camera: DepthCamera) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Which cells (H, W) are on flat surfaces; the planes (P, 5) that bound the room; and which (5,) is its floor.

    A plane is a unit normal towards the camera, the offset added to give heights, and half its thickness.
    """
    points, position, rng = image.points, camera.position, np.random.default_rng(0)
    normals, valid = _normals(image, position), np.isfinite(image.depths)
    flat, untried, bounds = np.zeros(valid.shape, bool), np.isfinite(normals[..., 0]), []
    for _ in range(_PLANES):
        if untried.sum() < 50:
            break
        sample = rng.permutation(np.flatnonzero(untried))[:1500]
        spots, facing = points.reshape(-1, 3)[sample], normals.reshape(-1, 3)[sample]
        plane = _best_plane(spots, facing, image.depths.flat[sample][:, None], position)
        for _ in range(3):
            heights = points @ plane[:3] + plane[3]
            thickness = _thickness(image.depths, plane[:3] @ position + plane[3])
            support = untried & (np.abs(heights) < thickness) & (normals @ plane[:3] > _PARALLEL)
            if support.sum() < 10:
                break
            plane = _fitted_plane(points[support], thickness[support] ** -2, position)
        untried &= ~support
        if support.sum() < 20:
            continue
        # A row of people's backs is a plane too, but in narrow pieces. The floor may show only in narrow pieces.
        pieces = ndimage.label(support)[0]
        sizes = np.bincount(pieces[support])
        wide = [
            piece for piece in np.argsort(-sizes)[:4] if sizes[piece] > 20 and _width(points[pieces == piece]) > _WIDE
        ]
        outermost = (heights < -2 * thickness).sum() < 0.03 * valid.sum()
        level = plane[:3] @ camera.up > _LEVEL and plane[:3] @ position + plane[3] > 0.2
        if outermost and (wide or (level and _width(points[support]) > _WIDE / 2)):
            flat |= heights < thickness
            bounds.append(np.append(plane, np.median(thickness[support])))
        elif wide:
            flat |= ndimage.binary_dilation(np.isin(pieces, wide), iterations=3) & (np.abs(heights) < thickness)
        untried &= ~flat
    planes = np.reshape(bounds, (-1, 5))
    upright = planes[:, :3] @ camera.up
    if camera.guessed and not (upright > _LEVEL).any():
        upright = -upright
    return flat, planes, planes[np.argmax(upright > _LEVEL)] if (upright > _LEVEL).any() else None


def _thickness(depths: np.ndarray, distance: np.ndarray | float) -> np.ndarray:
    """How far points at `depths` stray from a plane at that `distance` from the camera. They err along their rays."""
    return 0.012 + DEPTH_ERROR * depths * np.abs(distance)


def _normals(image: RangeImage, position: np.ndarray) -> np.ndarray:
    """(H, W, 3) towards the camera, from sums of 3 x 3 cells that are four cells apart."""
    valid = np.isfinite(image.depths)[..., None]
    sums = ndimage.uniform_filter(np.dstack([np.where(valid, image.points, 0), valid]), (3, 3, 1))
    smooth = sums[..., :3] / np.where(sums[..., 3:] > 0.3, sums[..., 3:], np.nan)
    smooth = np.pad(smooth, [(2, 2), (2, 2), (0, 0)], "edge")
    normals = unit(np.cross(smooth[4:, 2:-2] - smooth[:-4, 2:-2], smooth[2:-2, 4:] - smooth[2:-2, :-4]))
    return normals * np.sign(np.vecdot(normals, position - image.points))[..., None]


def _best_plane(points: np.ndarray, normals: np.ndarray, depths: np.ndarray, position: np.ndarray) -> np.ndarray:
    """(4,) of the tangent planes at the first few `points`, the one that most of them share."""
    planes = np.column_stack([normals, -np.vecdot(normals, points)])[:_TRIALS]
    near = np.abs(points @ planes[:, :3].T + planes[:, 3]) < _thickness(depths, planes @ [*position, 1])
    return planes[(near & (normals @ planes[:, :3].T > _PARALLEL)).sum(axis=0).argmax()]


def _fitted_plane(points: np.ndarray, weights: np.ndarray, position: np.ndarray) -> np.ndarray:
    centre = np.average(points, axis=0, weights=weights)
    normal = np.linalg.eigh(np.cov(points.T, aweights=weights))[1][:, 0]
    return np.append(normal, -normal @ centre) * np.copysign(1, normal @ (position - centre))


def _width(points: np.ndarray) -> float:
    return float(np.sqrt(np.linalg.eigvalsh(np.cov(points.T))[1].clip(0)))
