"""Rounding the sharpest creases of a linear body model, until its lips, eyelids and toes do not cross."""

from dataclasses import replace

import numpy as np
import trimesh
from igl.predicates import find_self_intersections
from scipy import sparse

from avatar.runtime.meshing import adjacency
from avatar.runtime.template_space import TemplateSpace
from avatar.skeleton import JOINT_INDEX

_FINE_PARTS = [JOINT_INDEX[name] for name in ("head", "left_wrist", "left_hand", "left_ankle", "left_foot")]
_SHARPEST_AVERAGE, _SHARPEST = np.radians([100, 125])  # between neighbouring triangles
_RATE = 0.3
_MOST_PASSES = 60


def untangle(space: TemplateSpace, samples: np.ndarray) -> TemplateSpace:
    """`space`, smoothed on its average body, and on the fine parts of those with the coefficients `samples` (N, 96).

    The rest of a body is left to `Unfolder`: to smooth every arm for the sake of the thinnest would shrink them all.
    """
    stack, left = np.concatenate([space.mean[None], space.modes]), space.sides >= 0
    space = replace(space, mean=stack[0], modes=stack[1:])
    links = adjacency(trimesh.Trimesh(space.mirrored(space.mean), space.closed_faces, process=False))[left]
    average = sparse.diags_array(1 / links.sum(axis=1)) @ links

    def smooth(bodies: np.ndarray, faces: np.ndarray, sharpest: float) -> None:
        used, faces = np.unique(faces, return_inverse=True)
        pairs = trimesh.graph.face_adjacency(faces)
        for coefficients in bodies:
            for _ in range(_MOST_PASSES):
                mesh = trimesh.Trimesh(space.vertices(coefficients)[used], faces, process=False)
                folded = pairs[np.vecdot(*mesh.face_normals[pairs.T]) < np.cos(sharpest)]
                crossing = find_self_intersections(mesh.vertices, np.ascontiguousarray(faces))[1]
                if not len(rows := np.unique(space.sources[used[faces[np.append(folded, crossing)]]])):
                    break
                around = np.unique(average[rows].indices)
                centres = average[rows][:, around].toarray() @ space.mirrored(stack, around)
                stack[:, rows] += _RATE * (centres - stack[:, rows])

    smooth(np.zeros_like(samples[:1]), space.closed_faces, _SHARPEST_AVERAGE)
    fine = left & np.isin(space.bones[:, 0], _FINE_PARTS)
    smooth(samples, space.closed_faces[fine[space.closed_faces].all(axis=1)], _SHARPEST)
    return space
