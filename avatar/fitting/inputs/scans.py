"""Reading point clouds and meshes, as a sample of their points that fits in memory whatever the file's size."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import trimesh
from numpy.typing import ArrayLike

from avatar.fitting.inputs.cloud_files import MAX_PIXELS, READERS, Mesh, array_rows, flattened
from avatar.fitting.inputs.depth_camera import DepthCamera, grid_camera, unproject
from avatar.fitting.inputs.tables import ROWS

#: The suffixes that mark a file in a folder as a scan. The others may be mere notes and pictures.
SUFFIXES = tuple(suffix for suffix in READERS if suffix not in (".csv", ".txt", ".png"))
SAMPLE = 200_000
_SEED = 0x5CA9  # not 0: points that were themselves drawn with seed 0 would be sorted by it, not shuffled
_FARTHEST = 1e15  # scanners mark a missing return with the largest float, as well as with NaN


@dataclass(frozen=True, eq=False)
class Scan:
    """Points in the frame and unit of their source, in random order."""

    points: np.ndarray  #: (N, 3) a uniform sample of a cloud's finite rows, or of a mesh's area.
    normals: np.ndarray | None  #: (N, 3) of a mesh's triangles. A cloud has none.
    total: int  #: The source's finite points or vertices.
    dropped: int  #: Its rows that were not finite numbers, or its pixels with no return.
    camera: DepthCamera | None = (
        None  #: That recorded it, if the source was a depth image or a camera's grid of points.
    )


#: A file, (N, 3) points, a trimesh geometry or scene, or a Scan.
ScanLike = Scan | str | os.PathLike[str] | trimesh.parent.Geometry | ArrayLike


@np.errstate(invalid="ignore", over="ignore")  # rows that are not finite are expected
def read_scan(source: ScanLike, limit: int = SAMPLE, *, intrinsics: ArrayLike | None = None) -> Scan:
    """At most `limit` points of a file, a trimesh geometry, or an array (N, 3).

    A file is PLY, OBJ, GLB, STL, PCD, NPY, or a text table: XYZ, CSV, PTS or TXT. An array may also be a depth camera's
    (H, W, 3), and columns after the third, such as colours, are ignored.

    intrinsics: (fx, fy, cx, cy) in pixels, for a depth image: a 16-bit PNG file, or an array or NPY file (H, W).
        Its points are in the unit of its values, with X right, Y down and Z forwards.
    """
    if isinstance(source, Scan):
        normals = None if source.normals is None else source.normals[:limit]
        return replace(source, points=source.points[:limit], normals=normals)
    if isinstance(source, trimesh.parent.Geometry):
        return _sample(flattened(source), limit, intrinsics)
    if not isinstance(source, str | os.PathLike):
        return _sample(np.asarray(source), limit, intrinsics)
    path = Path(source)
    try:
        return _read_file(path, limit, intrinsics)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_file(path: Path, limit: int, intrinsics: ArrayLike | None) -> Scan:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if path.is_dir():
        raise ValueError("this is a folder, not a scan")
    if suffix not in READERS:
        raise ValueError(f"a scan's name must end in one of {', '.join(READERS)}")
    if not size:
        raise ValueError("the file is empty")
    with path.open("rb") as file:
        return _sample(READERS[suffix](file, path), limit, intrinsics)


def _sample(content: Iterable[np.ndarray] | np.ndarray | Mesh, limit: int, intrinsics: ArrayLike | None) -> Scan:
    if isinstance(content, np.ndarray) and content.dtype.kind in "fiu":
        image = content[..., 0] if content.shape[2:] == (1,) else content
        if image.ndim == 2 and min(image.shape) > 16 and image.size <= MAX_PIXELS:
            if intrinsics is None:
                raise ValueError("a depth image needs its camera's intrinsics: fx, fy, cx and cy, in pixels")
            grid, camera = unproject(image, intrinsics)
            return replace(_sample_rows(array_rows(grid), limit), camera=camera)
    if isinstance(content, tuple):
        return _sample_mesh(content[0], content[1], limit)
    if not isinstance(content, np.ndarray):
        return _sample_rows(content, limit)
    scan = _sample_rows(array_rows(content), limit)
    is_grid = content.ndim == 3 and content[..., 0].size <= MAX_PIXELS
    return replace(scan, camera=grid_camera(content[..., :3])) if is_grid else scan


def _sample_rows(blocks: Iterable[np.ndarray], limit: int) -> Scan:
    """Each finite row draws a lot, and the `limit` lowest lots are kept."""
    rng, points, lots, total, dropped, bar = np.random.default_rng(_SEED), np.empty((0, 3)), np.empty(0), 0, 0, 1.0
    for block in blocks:
        finite = np.logical_and.reduce([np.abs(column, dtype=float) < _FARTHEST for column in block.T])
        total, dropped = total + int(finite.sum()), dropped + int((~finite).sum())
        drawn = rng.random(len(block))
        kept = finite & (drawn < bar)
        points, lots = np.concatenate([points, block[kept]]), np.concatenate([lots, drawn[kept]])
        if len(lots) > 2 * limit:
            bar = np.partition(lots, limit)[limit]
            points, lots = points[lots < bar], lots[lots < bar]
    return Scan(points[np.argsort(lots)[:limit]], None, total, dropped)


def _sample_mesh(vertices: np.ndarray, corners: np.ndarray, limit: int) -> Scan:
    finite = np.all(np.abs(vertices) < _FARTHEST, axis=1)
    corners = corners[finite[corners].all(axis=1)]
    blocks = np.array_split(corners, len(corners) // ROWS + 1)
    areas = np.concatenate([trimesh.triangles.area(vertices[block]) for block in blocks])
    if not areas.sum() > 0:
        return _sample_rows(array_rows(vertices), limit)
    rng = np.random.default_rng(_SEED)
    triangles = vertices[corners[rng.choice(len(corners), limit, p=areas / areas.sum())]]
    points = np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), limit), triangles)
    normals = trimesh.triangles.cross(triangles)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Scan(points, normals, int(finite.sum()), int((~finite).sum()))
