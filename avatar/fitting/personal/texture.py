"""Baking the colours of a person's scans into the texture of their template."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import trimesh
from PIL import Image, ImageDraw
from scipy import sparse
from scipy.ndimage import distance_transform_edt
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from avatar.fitting.personal.colours import Coloured, read_colours
from avatar.fitting.result import Fit
from avatar.runtime.contract import PERSONAL_TEXTURE
from avatar.runtime.meshing import adjacency
from avatar.runtime.model import Avatar
from avatar.runtime.template import Template
from avatar.support.files import atomic_path

SIDE = 1024
MOST_SCANS = 12
_REACH = (0.015, 0.03)  # metres from the nearest point over which a texel goes from seen to filled in
_SHARPNESS = 0.001  # metres within which points count alike


def write_texture(model: Avatar, scans: Sequence[Any], fits: Sequence[Fit]) -> None:
    """Give the personal avatar `model` the colours of `scans`, if they have any, in place of any that it had."""
    path = model.path.with_name(PERSONAL_TEXTURE)
    path.unlink(missing_ok=True)
    step = -(-len(scans) // MOST_SCANS)
    views = ((found, fit) for scan, fit in zip(scans[::step], fits[::step], strict=True) if (found := _colours(scan)))
    if (first := list(islice(views, 1))) and (texture := bake(model.template(), chain(first, views))):
        with atomic_path(path) as scratch:
            texture.save(scratch, quality=95)


def _colours(scan: Any) -> Coloured | None:
    try:
        return read_colours(scan)
    except ValueError as error:  # its shape was read, and that is the greater part of the work
        warnings.warn(f"left out of the texture: {error}", stacklevel=1)
        return None


def bake(template: Template, views: Iterable[tuple[Coloured, Fit]]) -> Image.Image | None:
    """Each texel takes the colours of the points nearest to it in any view, or None if none is near."""
    covered, blend = _texels(template)
    sums, nearest = np.zeros((blend.shape[0], 4)), np.full(blend.shape[0], np.inf)
    for (points, colours), fit in views:
        tree = KDTree(fit.from_scan(points), balanced_tree=False, compact_nodes=False)
        places = blend @ template.posed_vertices(fit.pose, fit.translation)
        distances, rows = tree.query(places, 3, eps=0.1, distance_upper_bound=_REACH[1])
        weights, table = np.hypot(distances, _SHARPNESS) ** -4, np.pad(colours, (0, 1), constant_values=1)
        sums += np.einsum("nk,nkc->nc", weights, table[rows])
        nearest = np.minimum(nearest, distances[:, 0])
    trust = np.interp(nearest, _REACH, (1, 0))[:, None]
    if not trust.any():
        return None
    seen = sums[:, :3] / sums[:, 3:].clip(1e-30)
    filled = blend @ _spread(template, blend.T @ (trust * np.pad(seen, [(0, 0), (0, 1)], constant_values=1)))
    pixels = np.zeros((SIDE, SIDE, 3), np.uint8)
    pixels[covered] = (trust * seen + (1 - trust) * filled).round().clip(0, 255)
    # Outside the islands each pixel repeats the nearest inside, or filtering would darken the seams.
    return Image.fromarray(pixels[tuple(distance_transform_edt(~covered, return_indices=True)[1])])


def _texels(template: Template) -> tuple[np.ndarray, sparse.csr_array]:
    """Which pixels (SIDE, SIDE) lie on the body, and the matrix (N, V) that interpolates the vertices at them."""
    corners = (template.uv * (1, -1) + (0, 1))[template.faces] * SIDE
    drawn = Image.new("I", (SIDE, SIDE), -1)
    pen = ImageDraw.Draw(drawn)
    for face, triangle in enumerate(corners.reshape(-1, 6).tolist()):
        pen.polygon(triangle, face)
    covered = np.asarray(drawn) >= 0
    faces, centres = np.asarray(drawn)[covered], np.argwhere(covered)[:, ::-1] + 0.5
    inverses = np.linalg.pinv(np.dstack([corners, np.ones(corners.shape[:2])]))[faces]
    shares = (np.einsum("nx,nxc->nc", centres, inverses[:, :2]) + inverses[:, 2]).clip(1e-6)
    entries = (shares / shares.sum(axis=1, keepdims=True)).ravel(), template.faces[faces].ravel()
    return covered, sparse.csr_array((*entries, 3 * np.arange(len(faces) + 1)), (len(faces), len(template.vertices)))


def _spread(template: Template, sums: np.ndarray) -> np.ndarray:
    """(V, 3) smooth colours for all vertices, from the `sums` (V, 4) of the colours and the texels seen at each."""
    count = template.welded.max() + 1
    links = adjacency(trimesh.Trimesh(template.vertices[:count], template.welded[template.faces], process=False))
    sums = np.column_stack([np.bincount(template.welded, column) for column in sums.T])
    system = sparse.diags_array(links.sum(axis=1) + sums[:, 3]) - links
    return spsolve(system.tocsc(), sums[:, :3])[template.welded]
