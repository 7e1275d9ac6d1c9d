"""One mesh, with texture coordinates and skinning weights, for every body."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from PIL import Image

from avatar.runtime.skin import A_POSE, Skin
from avatar.runtime.template_space import TemplateSpace, template_space
from avatar.skeleton import NUM_JOINTS, both
from avatar.support.files import reading

#: The T-pose, but with thighs that do not touch.
LEGS_APART = A_POSE * np.isin(np.arange(NUM_JOINTS), both("hip"))[:, None]


@dataclass(frozen=True, eq=False)
class Template(Skin):
    """A Skin whose faces, weights and texture coordinates are the same for every body.

    A vertex on a seam of the texture is repeated, once for each side.
    """

    uv: np.ndarray  #: (V, 2) from the bottom left corner of the texture, in MakeHuman's layout.
    welded: np.ndarray  #: (V,) each vertex's first copy. `welded[faces]` is a closed surface.
    texture: Image.Image | None = None  #: A personal avatar's colours.

    def posed(self, pose: ArrayLike | None = None, translation: ArrayLike | None = None) -> trimesh.Trimesh:
        mesh = super().posed(pose, translation)
        colour = self.texture or Image.new("RGB", (1, 1), (205, 210, 217))
        material = trimesh.visual.material.SimpleMaterial(colour, diffuse=(255, 255, 255))
        mesh.visual = trimesh.visual.TextureVisuals(self.uv.copy(), material)
        return mesh


def closed_skin(space: TemplateSpace, vertices: np.ndarray, joints: np.ndarray) -> Skin:
    """The template's closed mesh at `vertices` (C, 3), not yet cut at its seams."""
    return Skin(vertices, space.normals(vertices), space.closed_faces, joints, space.bones, space.weights)


def read_texture(path: Path) -> Image.Image | None:
    """The picture at `path`, if there is one."""
    if not path.is_file():
        return None
    with reading(path, "a readable picture"), Image.open(path) as picture:
        return picture.convert("RGB")


def make_template(vertices: np.ndarray, joints: np.ndarray, texture: Image.Image | None = None) -> Template:
    """The template whose closed mesh has these `vertices` (C, 3). Its arrays are its own."""
    space = template_space()
    skin = closed_skin(space, space.unfolded(space.parted(vertices)), joints)
    cut = {name: getattr(skin, name).take(space.welded, axis=0) for name in ("vertices", "normals", "bones", "weights")}
    shared = {name: getattr(space, name).copy() for name in ("faces", "uv", "welded")}
    return Template(**cut, **shared, joints=joints, texture=texture)


def thinned(template: Template, spacing: float) -> Template:
    """`template` with one vertex for all of a bone's that face alike in each cell of a grid, for drawing from afar."""
    cells = [template.vertices // spacing, template.normals > 0, template.bones[:, :1]]
    _, kept, rows = np.unique(np.hstack(cells), axis=0, return_index=True, return_inverse=True)
    faces = rows[template.faces]
    arrays = {name: getattr(template, name)[kept] for name in ("vertices", "normals", "bones", "weights", "uv")}
    faces = faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)]
    return replace(template, **arrays, faces=faces, welded=np.arange(len(kept)))
