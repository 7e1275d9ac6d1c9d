"""The colours of a scan, which fitting's own readers leave out."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from scipy import sparse

from avatar.gltf.materials import vertex_colours
from avatar.gltf.scene import Scene
from avatar.support.files import reading
from avatar.support.glb import read_glb

MAX_BYTES = 500_000_000  # colours are read from the whole file at once
_POINTS = 800_000
_FARTHEST = 1e15
_ROW = re.compile(r"(?m)^[ \t]*(?:[-+.\d]\S*[ \t]+){5,}\S+")
#: Points (N, 3), and their sRGB colours (N, 3) from 0 to 255.
Coloured = tuple[np.ndarray, np.ndarray]


@np.errstate(invalid="ignore", over="ignore")  # rows that are not finite are expected
def read_colours(scan: Any) -> Coloured | None:
    """Points of a scan that `read_scan` has accepted, in its own frame; or None if it is all of one colour."""
    if isinstance(scan, str | os.PathLike):
        with reading(scan, "a scan whose colours can be read"):
            pieces = _from_file(Path(scan))
    else:
        pieces = _from_trimesh(scan) if isinstance(scan, trimesh.parent.Geometry) else _from_columns(np.asarray(scan))
    if not pieces:
        return None
    points, colours = (np.concatenate(values) for values in zip(*pieces, strict=True))
    rows = np.random.default_rng(0).permutation(np.flatnonzero((np.abs(points) < _FARTHEST).all(axis=1)))[:_POINTS]
    return (points[rows], colours[rows]) if (colours[rows] != colours[rows[:1]]).any() else None


def _from_file(path: Path) -> list[Coloured]:
    suffix = path.suffix.lower()
    if suffix in (".stl", ".png"):
        return []
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"it has {size:,} bytes, over the limit of {MAX_BYTES:,}")
    if suffix == ".glb":
        return _from_glb(path)
    if suffix in (".ply", ".obj"):
        return _from_trimesh(trimesh.load_scene(path, process=False))
    if suffix == ".pcd":
        return _from_pcd(path)
    if suffix == ".npy":
        return _from_columns(np.load(path, allow_pickle=False))
    text = path.read_text("utf-8-sig", "replace")
    rows = _ROW.findall(text.replace(",", ".").replace(";", " ") if ";" in text else text.replace(",", " "))
    return _from_columns(np.loadtxt(rows, ndmin=2)) if rows else []


def _from_columns(array: np.ndarray) -> list[Coloured]:
    """Red, green and blue are the first three columns that could be: before or after normals, or after an intensity."""
    if array.ndim not in (2, 3) or not 6 <= array.shape[-1] <= 16:
        return []
    rows = array.reshape(-1, array.shape[-1])
    rows = rows[np.isfinite(rows).all(axis=1)]
    for start in (4, 3) if rows.shape[1] == 7 and np.ptp(rows[:, 6]) else (3, 6):  # a constant is an opacity
        values = rows[:, start : start + 3]
        if values.shape[1] == 3 and values.size and values.min() >= 0 and values.max() <= 255:
            return [(rows[:, :3], values * (255.0 if values.max() <= 1 else 1))]
    return []


def _from_pcd(path: Path) -> list[Coloured]:
    from pypcd4 import PointCloud

    rows = PointCloud.from_path(path).pc_data
    packed = [np.ascontiguousarray(rows[name]) for name in ("rgb", "rgba") if name in (rows.dtype.names or ())]
    points = np.column_stack([rows[axis] for axis in "xyz"])
    return [(points, each.view(np.uint8).reshape(len(rows), 4)[:, 2::-1]) for each in packed[:1]]


def _from_glb(path: Path) -> list[Coloured]:
    scene = Scene(read_glb(path))
    world, primitives = scene.world({}), [piece.primitive for piece in scene.pieces]
    meshes = [(piece.vertices(world), piece.primitive.faces) for piece in scene.pieces]
    blends = [blend for blend, _ in _samples(meshes)]
    points = np.vstack([blend @ vertices for blend, (vertices, _) in zip(blends, meshes, strict=True)])
    return [(points, vertex_colours(scene.glb, primitives, blends))]


def _from_trimesh(geometry: trimesh.parent.Geometry) -> list[Coloured]:
    shown: list[Any] = geometry.dump() if isinstance(geometry, trimesh.Scene) else [geometry]
    shown = [each for each in shown if getattr(getattr(each, "visual", None), "kind", None)]
    meshes, pieces = [(each.vertices, getattr(each, "faces", np.empty((0, 3), int))) for each in shown], []
    for each, (blend, faces) in zip(shown, _samples(meshes), strict=True):
        visual = each.visual
        if visual.kind == "texture":
            colours = None if visual.uv is None else visual.material.to_color(blend @ visual.uv)
            colours = visual.material.main_color if colours is None else colours
        elif visual.kind == "face":
            colours = visual.face_colors[faces]
        elif len(visual.vertex_colors):
            colours = blend @ visual.vertex_colors
        else:
            continue
        pieces.append((blend @ each.vertices, np.broadcast_to(colours[..., :3], (blend.shape[0], 3))))
    return pieces


def _samples(meshes: list[tuple[np.ndarray, np.ndarray]]) -> list[tuple[sparse.csr_array, np.ndarray]]:
    """Points spread evenly over all the meshes: each one's matrix (N, V) of barycentric weights, and their faces."""
    areas = [np.nan_to_num(trimesh.triangles.area(vertices[faces]), posinf=0) for vertices, faces in meshes]
    rng, total, samples = np.random.default_rng(0), sum(each.sum() for each in areas), []
    for (vertices, faces), own in zip(meshes, areas, strict=True):
        if not own.any():  # a cloud
            samples.append((sparse.eye_array(len(vertices), format="csr"), np.zeros(len(vertices), int)))
            continue
        chosen = np.arange(len(faces)).repeat(rng.poisson(_POINTS * own / total))
        entries = rng.dirichlet(np.ones(3), len(chosen)).ravel(), faces[chosen].ravel(), 3 * np.arange(len(chosen) + 1)
        samples.append((sparse.csr_array(entries, (len(chosen), len(vertices))), chosen))
    return samples
