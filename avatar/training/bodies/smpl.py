"""Training bodies from a user's own SMPL model."""

from pathlib import Path
from typing import Any

import numpy as np

from avatar.runtime.inputs import checked
from avatar.skeleton import NUM_JOINTS
from avatar.support.files import reading
from avatar.training.bodies.meshes import Bodies
from avatar.training.bodies.smpl_file import load_smpl


def shaped(smpl: Any, betas: np.ndarray) -> Bodies:
    """The rest bodies of an `smplx.SMPL` for `betas` (N, K), each moved to put its pelvis at the origin."""
    import torch
    from smplx.lbs import blend_shapes, vertices2joints

    vertices = smpl.v_template + blend_shapes(torch.tensor(betas, dtype=torch.float32), smpl.shapedirs)
    joints = vertices2joints(smpl.J_regressor, vertices)
    correctives = smpl.posedirs.reshape(9 * (NUM_JOINTS - 1), -1, 3)
    centred = (values - joints[:, :1] for values in (vertices, joints))
    return Bodies(*(values.numpy() for values in (*centred, smpl.faces_tensor, smpl.lbs_weights, correctives)))


def smpl_bodies(model: Path, shapes: Path | None, count: int, test: bool) -> Bodies:
    """Up to `count` training bodies, or the test bodies: every tenth row of `shapes`, at most 100 of them."""
    betas = (
        np.random.default_rng(0).standard_normal((count + count // 9 + 1, 10))
        if shapes is None
        else _read_betas(shapes)
    )
    betas = betas[np.sort(np.unique(betas, axis=0, return_index=True)[1])]  # a repeated row must not be on both sides
    if len(betas) < 10:
        raise ValueError(f"there are {len(betas)} different shapes, and training needs at least 10")
    withheld = np.arange(len(betas)) % 10 == 9
    return shaped(load_smpl(model, betas.shape[1]), betas[withheld][:100] if test else betas[~withheld][:count])


def _read_betas(path: Path) -> np.ndarray:
    with reading(path, "a table of betas"):
        if path.suffix.lower() == ".npy":
            betas = np.load(path, allow_pickle=False)
        else:
            lines = path.read_text(encoding="utf-8-sig").replace(",", " ").strip().splitlines()
            betas = np.loadtxt(lines, ndmin=2, skiprows=sum(line.lstrip('" ')[:1].isalpha() for line in lines[:1]))
    return checked(str(path), betas, "bodies", "betas")
