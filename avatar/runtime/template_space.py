"""The linear model behind the template: the bodies that the shipped field learned, on one mesh."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from avatar.runtime.contract import SKELETON_SIZE
from avatar.runtime.unfolding import Unfolder, face_normals
from avatar.support.files import EXPORTED, reading

TEMPLATE_FILE = EXPORTED / "avatar" / "template.npz"
MODE_STEP = 2.0**-16  # metres in one unit of the stored modes
_CONTACT = 0.004  # metres from the middle at which flesh starts to flatten against the other side's


@dataclass(frozen=True, eq=False)
class TemplateSpace:
    """A closed mesh of C vertices, which are `mean` + coefficients . `modes` on its left half, and mirrored.

    The 96 coefficients are the joints along `skeleton_axes`, and then the shape's surface code.
    """

    mean: np.ndarray  # (H, 3) T-posed, with the pelvis at the origin
    modes: np.ndarray  # (96, H, 3)
    sources: np.ndarray  # (C,) the vertex of the half that each vertex is, or mirrors
    sides: np.ndarray  # (C,) 1 on the left, -1 on the right and 0 in the middle
    mean_joints: np.ndarray  # (24, 3)
    skeleton_axes: np.ndarray  # (72, 32)
    bones: np.ndarray  # (C, 4)
    weights: np.ndarray  # (C, 4)
    shoulder_offsets: np.ndarray  # (H, 3) of `mean` from the training bodies' average, which help it to skin well
    arm_shares: np.ndarray  # (H,) the arm's skinning weight on the training bodies
    welded: np.ndarray  # (V,) the C vertices in order, and then those that the texture's seams repeat
    faces: np.ndarray  # (F, 3) of the V vertices
    uv: np.ndarray  # (V, 2)
    field_sha256: np.ndarray  # () the field whose surface code this is
    standoff: np.ndarray  # (C,) that field at the average body's vertices, with the legs apart
    measure_mean: np.ndarray  # (12,) of the logarithms of its training bodies' `Measurements`
    measure_covariance: np.ndarray  # (12, 12)

    @cached_property
    def closed_faces(self) -> np.ndarray:
        """(F, 3) of the C vertices."""
        return np.asfortranarray(self.welded[self.faces])

    @cached_property
    def _corners(self) -> sparse.csr_array:
        rows = self.closed_faces.ravel()
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)) // 3)))

    @cached_property
    def unfolded(self) -> Unfolder:
        """A function of vertices (C, 3). Being linear, the model overshoots on very thin arms and flat chests."""
        return Unfolder(self.mirrored(self.mean), self.closed_faces)

    def coefficients(self, joints: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """(..., 96) of the shipped avatar's `shape` (..., 96), which has the T-posed `joints` (..., 24, 3)."""
        skeleton = (joints - self.mean_joints).reshape(*shape.shape[:-1], -1) @ self.skeleton_axes
        return np.concatenate([skeleton, shape[..., SKELETON_SIZE:]], axis=-1, dtype=np.float32)

    def vertices(self, coefficients: np.ndarray) -> np.ndarray:
        """(..., C, 3) for `coefficients` (..., 96)."""
        return self.mirrored(self.mean + np.tensordot(coefficients.astype(np.float32), self.modes, 1))

    def mirrored(self, half: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(..., C, 3), or these `rows` of it, from positions or movements (..., H, 3) of the left half."""
        whole = half.take(self.sources[rows], axis=-2)
        whole[..., 0] *= self.sides[rows]
        return whole

    def parted(self, vertices: np.ndarray) -> np.ndarray:
        """`vertices` (C, 3) with each leg kept on its side, so that the thighs flatten where they would overlap."""
        start = np.minimum(_CONTACT, self.mean[self.sources, 0] / 2)
        outwards, result = self.sides * vertices[:, 0], vertices.copy()
        rows = np.flatnonzero((outwards < start) & (vertices[:, 1] < 0))
        result[rows, 0] = self.sides[rows] * start[rows] ** 2 / (2 * start[rows] - outwards[rows])
        return result

    def normals(self, vertices: np.ndarray) -> np.ndarray:
        """(C, 3) of `vertices` (C, 3), weighted by area."""
        sums = self._corners @ face_normals(vertices, self.closed_faces).T
        return sums / np.sqrt(np.einsum("vx,vx->v", sums, sums) + 1e-30)[:, None]


@cache
def template_space() -> TemplateSpace:
    """The shipped one."""
    with reading(TEMPLATE_FILE, "the avatar's template"), np.load(TEMPLATE_FILE, allow_pickle=False) as archive:
        arrays = dict(archive)
    arrays["modes"] = (arrays["modes"].astype(np.float32) * MODE_STEP).transpose(0, 2, 1).copy()
    arrays |= {name: arrays[name].astype(np.intp) for name in ("sources", "bones", "welded", "faces")}
    for values in arrays.values():
        values.flags.writeable = False
    return TemplateSpace(**arrays)
