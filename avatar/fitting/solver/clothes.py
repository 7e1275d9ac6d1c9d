"""Clothes, hair and shoes, as a layer of unknown thickness outside the skin.

The thickness is a Gaussian process, whose main components become further modes of the proxy. A whole garment can then
be looser or tighter at the cost of one measurement, and what the points leave open falls back on the body's own prior.
"""

from dataclasses import replace

import numpy as np

from avatar.fitting.solver.distances import squared_distances
from avatar.fitting.solver.proxy import BONE_MODES, Proxy
from avatar.runtime.contract import SURFACE_SIZE
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES

#: Where the modes of clothing start in `Proxy.modes`.
FIRST_MODE = BONE_MODES + SURFACE_SIZE
_MODES, _ANCHORS = 28, 256
#: What covers each joint's bone, and how far from the skin indoor clothes usually lie there, in millimetres.
_GARMENTS = {
    "top": {"spine1": 17, "spine2": 15, "spine3": 10, "collar": 7, "neck": 3, "shoulder": 11},
    "sleeves": {"elbow": 7, "wrist": 1, "hand": 1},
    "trousers": {"pelvis": 16, "hip": 12, "knee": 17},
    "shoes": {"ankle": 9, "foot": 9},
    "hair": {"head": 12},
}
_SPREAD = 0.6  # of the thickness, over its mean
_SMOOTH = 0.13  # metres over which it varies
_FOLDS, _CURLS = 0.014, 0.025  # metres by which cloth and hair stray from that


def mean_thickness(bare: Proxy, dressed: Proxy, coefficients: np.ndarray) -> float:
    """In metres, of the clothes that `coefficients` (K,) of `dressed`, which is `dress(bare)`, put on the body."""
    outside = dressed.frozen(coefficients * (dressed.modes >= FIRST_MODE)).points
    return float(np.vecdot(outside - bare.points, bare.normals).mean())


def dress(proxy: Proxy) -> Proxy:
    """The proxy of the outside of `proxy`'s clothes."""
    names = [name.removeprefix("left_").removeprefix("right_") for name in JOINT_NAMES]
    table = np.array([[garment.get(name, 0) for garment in _GARMENTS.values()] for name in names]) / 1000
    shares, mean = proxy.weights @ (table > 0), proxy.weights @ table.sum(axis=1)
    head = proxy.points - proxy.joints[JOINT_INDEX["head"]]
    face = shares[:, -1] * (0.5 - (head[:, 1] - 0.8 * head[:, 2]) / 0.04).clip(0, 0.9)
    mean *= 1 - face

    folded = np.column_stack([np.abs(proxy.points[:, 0]), proxy.points[:, 1:]])  # most clothes are symmetric
    kernel = 0.25 + 0.35 * shares @ shares[:_ANCHORS].T
    for places in (proxy.points, folded):
        kernel += 0.25 * np.exp(-squared_distances(places, places[:_ANCHORS]) / (2 * _SMOOTH**2))
    kernel *= np.outer(mean, mean[:_ANCHORS]) * _SPREAD**2
    variances, axes = (values[..., -_MODES:] for values in np.linalg.eigh(kernel[:_ANCHORS]))
    thicknesses = (kernel @ axes / np.sqrt(variances)).T  # Nystrom's extension from the anchors to every point

    point_modes = np.concatenate([proxy.point_modes, thicknesses[..., None] * proxy.normals], dtype=np.float32)
    order = np.argsort(-np.square(point_modes).sum(axis=(1, 2)))
    return replace(
        proxy,
        points=(proxy.points + mean[:, None] * proxy.normals).astype(np.float32),
        point_modes=point_modes[order],
        joint_modes=np.pad(proxy.joint_modes, [(0, _MODES), (0, 0), (0, 0)])[order],
        modes=np.append(proxy.modes, FIRST_MODE + np.arange(_MODES))[order],
        folds=(_FOLDS + (_CURLS - _FOLDS) * shares[:, -1]).astype(np.float32),
    )
