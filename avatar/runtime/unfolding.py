"""Smoothing away the folds that a deformation puts in a closed mesh."""

import numpy as np
from scipy import sparse

_MOST_TURN, _SHARPEST = np.cos(np.radians([85, 135]))  # from a triangle's usual normal, and from a neighbour's
_GENTLE_PASSES, _MOST_PASSES = 4, 16


def face_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(3, F), each twice as long as its triangle's area. With the coordinates first, numpy is three times as fast."""
    corners = vertices.T.take(faces.T, axis=1)
    (x, y, z), (u, v, w) = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    return np.array([y * w - z * v, z * u - x * w, x * v - y * u])


class Unfolder:
    """For deformations of the vertices `rest` (V, 3), whose own creases are less sharp than a fold."""

    def __init__(self, rest: np.ndarray, faces: np.ndarray) -> None:
        self._rest, self._faces, self._usual = rest, np.asfortranarray(faces), _directions(rest, faces)
        starts, ends, owners = faces.ravel(), faces[:, [1, 2, 0]].ravel(), np.arange(faces.size) // 3
        self._neighbours = sparse.csr_array((owners, (starts, ends)))[ends, starts].reshape(-1, 3).T.copy()
        self._corners = sparse.csr_array((np.ones(faces.size, np.float32), (starts, owners)))
        self._average = sparse.csr_array(
            (np.float32(1) / np.bincount(starts)[starts].astype(np.float32), (starts, ends))
        )

    def _folded(self, normals: np.ndarray, among: np.ndarray | slice) -> np.ndarray:
        """Whether each of these faces has turned over, or lies folded against a neighbour."""
        own, beside = normals[:, among], normals.take(self._neighbours[:, among], axis=1)
        turned = np.einsum("xf,xf->f", own, self._usual[:, among]) < _MOST_TURN
        return turned | (np.einsum("xf,xnf->nf", own, beside) < _SHARPEST).any(axis=0)

    def __call__(self, vertices: np.ndarray) -> np.ndarray:
        """`vertices` (V, 3), smoothed around each fold, ever more, until it is gone.

        At first only their movement from rest is smoothed, which shrinks nothing.
        """
        vertices, normals = vertices.copy(), _directions(vertices, self._faces)
        folds = np.flatnonzero(self._folded(normals, slice(None)))
        for done in range(_MOST_PASSES):
            if not len(folds):
                break
            rows = np.unique(self._faces[np.append(folds, self._neighbours[:, folds])])
            average, base = self._average[rows], self._rest * (done < _GENTLE_PASSES)
            movement = vertices - base
            for _ in range(2 + done):
                movement[rows] = (movement[rows] + average @ movement) / 2
            vertices[rows], touched = base[rows] + movement[rows], np.unique(self._corners[rows].indices)
            normals[:, touched] = _directions(vertices, self._faces[touched])
            folds = touched[self._folded(normals, touched)]
        return vertices


def _directions(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    normals = face_normals(vertices, faces)
    return normals / np.sqrt(np.einsum("xf,xf->f", normals, normals) + 1e-30)
