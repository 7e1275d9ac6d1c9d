"""Pose correctives, in SMPL's form, that give back the volume which linear blend skinning takes from bent joints."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from avatar.runtime.meshing import adjacency
from avatar.skeleton import NUM_JOINTS, axis_angle_to_matrix
from avatar.training.bodies.meshes import Bodies

#: For each joint whose bending costs a noticeable volume, the parts that swell to make up for it.
_SWELLING = {
    **{1: (0, 1), 2: (0, 2), 4: (1, 4), 5: (2, 5)},  # hips and knees
    **{3: (0, 3, 6), 6: (3, 6, 9), 9: (3, 6, 9)},  # spine
    **{13: (6, 9, 13), 14: (6, 9, 14), 16: (9, 13, 16), 17: (9, 14, 17), 18: (16, 18), 19: (17, 19)},  # arms
}
_TRIALS = 60


def volume_correctives(reference: Bodies) -> np.ndarray:
    """(207, V, 3) offsets, linear in each joint's rotation matrix, fitted to keep the first body's volume."""
    rest = reference.posed(0, np.zeros((NUM_JOINTS, 3)))
    links, outwards = adjacency(rest), np.array(rest.vertex_normals)
    for _ in range(5):  # exact normals would fold the skin in creases such as the armpit
        outwards = sparse.diags_array(1 / links.sum(axis=1)) @ links @ outwards
    turns = np.random.default_rng(0).normal(0, 0.6, (_TRIALS // 2, 3))
    turns = np.vstack([turns, turns * (1, -1, -1)])  # mirrored, so that both sides get the same fit
    features = (axis_angle_to_matrix(turns) - np.eye(3)).reshape(_TRIALS, 9)

    correctives = np.zeros((NUM_JOINTS - 1, 9, *outwards.shape), np.float32)
    for joint, parts in _SWELLING.items():
        swelling = outwards * reference.weights[:, parts].sum(axis=1, keepdims=True)
        swollen = replace(reference, vertices=reference.vertices + 0.001 * swelling)
        depths = []
        for turn in turns:
            pose = np.outer(np.arange(NUM_JOINTS) == joint, turn)
            plain, fuller = (_volume(body.posed_vertices(0, pose)[reference.faces]) for body in (reference, swollen))
            depths.append(0.001 * (rest.volume - plain) / (fuller - plain))
        correctives[joint - 1] = np.multiply.outer(np.linalg.lstsq(features, np.array(depths))[0], swelling)
    return correctives.reshape(-1, *outwards.shape)


def _volume(triangles: np.ndarray) -> float:
    return float(np.vdot(triangles[:, 0], np.cross(triangles[:, 1], triangles[:, 2])) / 6)
