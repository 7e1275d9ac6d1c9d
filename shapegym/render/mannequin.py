"""What a body looks like: its collision solids, dressed with a neck, shoulders, joints, shoes and a visor."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import mujoco
import numpy as np

from avatar.skeleton import quaternion_to_matrix
from shapegym.body.anatomy import SIDES
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape

_SPHERE, _CAPSULE, _ELLIPSOID, _BOX = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")) for kind in ("SPHERE", "CAPSULE", "ELLIPSOID", "BOX")
)
SUIT, JOINT, SHELL = range(3)


@dataclass(frozen=True)
class Mannequin:
    """K primitives, each fixed in a link's frame."""

    kinds: tuple[int, ...]
    paints: tuple[int, ...]  # SUIT, JOINT or SHELL
    bodies: np.ndarray  # (K,) MuJoCo body ids
    sizes: np.ndarray  # (K, 3), as in MjModel.geom_size
    positions: np.ndarray  # (K, 3)
    rotations: np.ndarray  # (K, 3, 3)
    height: float  # to the top of the head, standing


@lru_cache(maxsize=256)
def mannequin(shape: BodyShape) -> Mannequin:
    body = build_body(shape)
    model, parts = body.model, []

    def add(link: str, kind: int, paint: int, size: Any, position: Any, rotation: Any = None) -> None:
        turned = np.eye(3) if rotation is None else rotation
        parts.append((kind, paint, model.body(link).id, np.ones(3) * size, np.zeros(3) + position, turned))

    def rod(link: str, paint: int, radius: float, start: np.ndarray, end: np.ndarray) -> None:
        quaternion = np.empty(4)
        mujoco.mju_quatZ2Vec(quaternion, end - start)
        size = (radius, np.linalg.norm(end - start) / 2, 0.0)
        add(link, _CAPSULE, paint, size, (start + end) / 2, quaternion_to_matrix(quaternion))

    for geom in map(model.geom, range(1, model.ngeom)):
        link = model.body(geom.bodyid[0]).name
        if geom.type == _CAPSULE:
            paint = SHELL if link.endswith(("forearm", "shin")) else JOINT if geom.name == "torso" else SUIT
            add(link, _CAPSULE, paint, geom.size, geom.pos, quaternion_to_matrix(geom.quat))

    head, chest, neck = model.geom("head"), model.geom("torso1"), model.body("head").pos
    radius = head.size[0]
    add("head", _ELLIPSOID, SHELL, radius * np.array([0.98, 0.88, 1.1]), head.pos - (0, 0, 0.1 * radius))
    add("head", _ELLIPSOID, JOINT, radius * np.array([0.6, 0.76, 0.4]), head.pos + radius * np.array([0.45, 0, 0.02]))
    rod("head", JOINT, 0.42 * radius, np.array([0, 0, -0.03]), head.pos - (0.01, 0, 0.5 * radius))
    ribs = (0.97 * chest.size[0], 0.9 * chest.size[:2].sum(), 1.55 * chest.size[0])
    add("torso", _ELLIPSOID, SUIT, ribs, chest.pos - (0, 0, 0.3 * chest.size[0]))
    if shape.torso > shape.girth:  # the trunk's capsules have drawn apart
        thickness, width = model.geom("torso").size[:2]
        for left in (-width, width):
            lowest = np.array([0, left, -0.6 * model.body("torso").pos[2]])
            rod("torso", JOINT, 0.9 * thickness, lowest, chest.pos + np.array([0, left, -chest.size[0]]))
    for side in SIDES:
        girth = {part: model.geom(f"{side}_{part}").size[0] for part in ("upper_arm", "forearm", "thigh", "shin")}
        shoulder, hip = model.body(f"{side}_upper_arm").pos, model.body(f"{side}_thigh").pos
        rod("torso", SUIT, 0.026 + 0.5 * girth["upper_arm"], neck - (0, 0, 0.07), shoulder - (0, 0.12 * shoulder[1], 0))
        rod("pelvis", SUIT, 0.85 * min(girth["thigh"], 0.1), np.zeros(3), hip)
        for part, swell in (("upper_arm", 1.28), ("forearm", 1.1), ("thigh", 1.1), ("shin", 1.15)):
            add(f"{side}_{part}", _SPHERE, SUIT if part == "thigh" else JOINT, swell * girth[part], 0.0)
        hand = model.geom(f"{side}_hand").size[0]
        rod(f"{side}_hand", JOINT, 0.55 * hand, np.array([0, 0, 1.6 * hand]), np.zeros(3))
        add(f"{side}_hand", _ELLIPSOID, SHELL, hand * np.array([1.0, 0.8, 1.15]), (0, 0, 0.15 * hand))
        foot, link = model.geom(f"{side}_foot"), f"{side}_foot"
        add(link, _SPHERE, JOINT, 0.85 * girth["shin"], 0.0)
        add(link, _BOX, JOINT, foot.size * (0.94, 0.86, 0.3), foot.pos + foot.size * (0, 0, -0.7))
        add(link, _ELLIPSOID, SUIT, foot.size * (1.08, 1.1, 1.2), foot.pos + foot.size * (0, 0, 0.2))
        add(link, _ELLIPSOID, SUIT, foot.size * (0.6, 0.9, 1.8), foot.pos + foot.size * (-0.35, 0, 0.8))

    kinds, paints, *arrays = zip(*parts, strict=True)
    bodies, sizes, positions, rotations = map(np.array, arrays)
    top = body.sizes.pelvis_height + model.body("torso").pos[2] + neck[2] + head.pos[2] + radius
    return Mannequin(kinds, paints, bodies, sizes, positions, rotations, float(top))
