"""The avatar on onnxruntime."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from avatar.runtime.contract import PERSONAL_TEXTURE, POSE_CODE_SIZE, SHAPE_SIZE, SKELETON_SIZE, SURFACE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.sessions import open_session
from avatar.skeleton import NUM_JOINTS
from avatar.support.cores import usable_cores
from avatar.support.files import EXPORTED

if TYPE_CHECKING:
    import trimesh

    from avatar.runtime.measuring import Measurements
    from avatar.runtime.skin import Skin
    from avatar.runtime.template import Template

_SLICE = (2048, 65536)  # the fewest and most points that a thread takes at once
#: Central differences at the corners of a tetrahedron take four evaluations, where the axes take six.
_TETRAHEDRON = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)
_DIFFERENCE = 1e-4


class Query(NamedTuple):
    sdf: np.ndarray  #: (N,) signed distances in metres, negative inside.
    part: np.ndarray  #: (N,) the joint that moves the nearest surface; see `avatar.JOINT_NAMES`.


class Avatar:
    """A poseable signed distance field of the human body. Y is up, it faces +Z, its left is +X, and units are metres.

    A `shape` is (96,): 32 numbers for the skeleton, then 64 for the surface. A `pose` is (24, 3) axis-angle rotations.
    A `translation` is (3,), the pelvis's position. Each defaults to zeros: the average body, T-posed at the origin.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self.path = field_file(path)
        self.threads = threads or usable_cores()
        session, self.sha256 = open_session(self.path, "sdf")
        self._sessions = {"sdf": session}

    def __repr__(self) -> str:
        return f"Avatar({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Avatar, (self.path, self.threads)

    def _run(self, kind: str, **inputs: np.ndarray) -> list[np.ndarray]:
        if kind not in self._sessions:
            self._sessions[kind] = open_session(self.path.with_name(f"{kind}.onnx"), kind)[0]
        return self._sessions[kind].run(None, {name: np.asarray(value, np.float32) for name, value in inputs.items()})

    def query(
        self,
        points: ArrayLike,
        shape: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        translation: ArrayLike | None = None,
    ) -> Query:
        """Signed distances and part labels at `points` (N, 3)."""
        array, origin = checked("points", points, "N", 3), checked("translation", translation, 3)
        body = _body(shape, pose)
        result = Query(np.empty(len(array), np.float32), np.empty(len(array), np.int64))
        size = int(np.clip(-(-len(array) // (self.threads * (1 + len(array) // (self.threads * _SLICE[1])))), *_SLICE))

        def run(start: int) -> None:
            rows = slice(start, start + size)  # subtracting before rounding to float32 keeps distant bodies accurate
            result.sdf[rows], result.part[rows], _ = self._run("sdf", points=array[rows] - origin, **body)

        if len(array) <= size:
            run(0)
        else:
            with ThreadPoolExecutor(self.threads) as pool:
                list(pool.map(run, range(0, len(array), size)))
        if not np.isfinite(result.sdf).all():
            raise ValueError(
                f"the field is not finite for this shape, whose largest value is {np.abs(body['shape']).max():g}"
            )
        return result

    def sdf(
        self,
        points: ArrayLike,
        shape: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        translation: ArrayLike | None = None,
    ) -> np.ndarray:
        """(N,) signed distances in metres at `points` (N, 3), negative inside."""
        return self.query(points, shape, pose, translation).sdf

    def parts(
        self,
        points: ArrayLike,
        shape: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        translation: ArrayLike | None = None,
    ) -> np.ndarray:
        """(N,) the index of the joint that moves the surface nearest to each of `points` (N, 3)."""
        return self.query(points, shape, pose, translation).part

    def gradient(
        self,
        points: ArrayLike,
        shape: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        translation: ArrayLike | None = None,
    ) -> np.ndarray:
        """(N, 3) gradients of the distance at `points` (N, 3). On the surface they are its outward normals."""
        array, origin = checked("points", points, "N", 3), checked("translation", translation, 3)
        gradients = np.empty(array.shape, np.float32)
        for start in range(0, max(len(array), 1), 4 * _SLICE[1]):
            local = array[start : start + 4 * _SLICE[1]] - origin
            steps = _DIFFERENCE * np.maximum(np.square(local).sum(axis=1, keepdims=True) ** 0.5, 1)  # above rounding
            corners = (local[:, None] + steps[:, None] * _TETRAHEDRON).reshape(-1, 3)
            gradients[start : start + len(local)] = (
                self.sdf(corners, shape, pose).reshape(-1, 4) @ _TETRAHEDRON / (4 * steps)
            )
        return gradients

    def joints(
        self, shape: ArrayLike | None = None, pose: ArrayLike | None = None, translation: ArrayLike | None = None
    ) -> np.ndarray:
        """(24, 3) positions of the joints."""
        origin = checked("translation", translation, 3)
        return self._run("sdf", points=np.empty((0, 3)), **_body(shape, pose))[2] + origin

    def mesh(
        self,
        shape: ArrayLike | None = None,
        pose: ArrayLike | None = None,
        translation: ArrayLike | None = None,
        *,
        spacing: float = 0.005,
    ) -> "trimesh.Trimesh":
        """The watertight surface, from a grid `spacing` metres apart that is evaluated only near it."""
        from avatar.runtime.meshing import mesh_body

        origin = checked("translation", translation, 3)
        surface = mesh_body(lambda points: self.sdf(points, shape, pose), self.joints(shape, pose), spacing)
        surface.vertices += origin
        return surface

    def template(self, shape: ArrayLike | None = None) -> "Template":
        """The T-posed surface, to pose or to write as glTF. Faces, weights and UVs are the same for every shape."""
        from avatar.runtime.template import make_template, read_texture
        from avatar.runtime.template_fitting import closed_vertices

        code = checked("shape", shape, SHAPE_SIZE)
        joints = self.joints(code)
        texture = read_texture(self.path.with_name(PERSONAL_TEXTURE))
        return make_template(closed_vertices(self, code, joints), joints, texture)

    def skin(self, shape: ArrayLike | None = None, *, spacing: float = 0.006) -> "Skin":
        """The T-posed `mesh` with skinning weights. Unlike a `template`, it can follow a skirt or a hat."""
        from avatar.runtime.skin import A_POSE, bind

        surface = self.mesh(shape, A_POSE, spacing=spacing)
        return bind(surface, self.parts(surface.vertices, shape, A_POSE), self.joints(shape))

    def sample_shape(self, seed: int | np.random.Generator | None = None, *, spread: float = 1.0) -> np.ndarray:
        """(96,) a random body. A `spread` below 1 keeps it nearer the average."""
        return (checked("spread", spread) * np.random.default_rng(seed).standard_normal(SHAPE_SIZE)).astype(np.float32)

    def sample_pose(self, seed: int | np.random.Generator | None = None, *, spread: float = 1.0) -> np.ndarray:
        """(24, 3) a random pose from the prior, with the pelvis unrotated."""
        code = checked("spread", spread) * np.random.default_rng(seed).standard_normal((1, POSE_CODE_SIZE))
        return self.decode_poses(code)[0]

    @staticmethod
    def interpolate_shapes(start: ArrayLike, end: ArrayLike, share: ArrayLike) -> np.ndarray:
        """The body `share` of the way from `start` to `end`: (96,), or (K, 96) for K shares."""
        first, last = checked("start", start, SHAPE_SIZE), checked("end", end, SHAPE_SIZE)
        shares = checked("share", share, *"K"[: np.ndim(share)])[..., None]
        return ((1 - shares) * first + shares * last).astype(np.float32)

    @staticmethod
    def swap_shapes(skeleton: ArrayLike, surface: ArrayLike) -> np.ndarray:
        """(96,) the body with the joints of the shape `skeleton` and the build of the shape `surface`."""
        bones, build = checked("skeleton", skeleton, SHAPE_SIZE), checked("surface", surface, SHAPE_SIZE)
        return np.concatenate([bones[:SKELETON_SIZE], build[-SURFACE_SIZE:]], dtype=np.float32)

    def measure(self, shape: ArrayLike | None = None) -> "Measurements":
        """The body's height, weight, limb lengths and girths, in metres and kilograms."""
        from avatar.runtime.measuring import RANGES, Measurements, measure

        return Measurements(**measure(self, checked("shape", shape, SHAPE_SIZE), list(RANGES)))

    def shape_from_measurements(
        self,
        *,
        height: float | None = None,
        weight: float | None = None,
        leg_length: float | None = None,
        arm_length: float | None = None,
        shoulder_width: float | None = None,
        chest: float | None = None,
        waist: float | None = None,
        hips: float | None = None,
        thigh: float | None = None,
        upper_arm: float | None = None,
        neck: float | None = None,
        inseam: float | None = None,
        like: ArrayLike | None = None,
    ) -> np.ndarray:
        """(96,) the body nearest to the shape `like` that has these measurements, as `measure` defines them."""
        from avatar.runtime.sizing import solve_shape

        wanted = {"height": height, "weight": weight, "leg_length": leg_length, "arm_length": arm_length}
        wanted |= {"shoulder_width": shoulder_width, "chest": chest, "waist": waist, "hips": hips, "thigh": thigh}
        wanted |= {"upper_arm": upper_arm, "neck": neck, "inseam": inseam}
        return solve_shape(self, {k: v for k, v in wanted.items() if v is not None}, checked("like", like, SHAPE_SIZE))

    def shape_from_surface(self, points: ArrayLike, joints: ArrayLike) -> np.ndarray:
        """(96,) the shape of a T-posed body, given `points` (N, 3) on its surface and its `joints` (24, 3)."""
        from avatar.runtime.encoding import encode_body

        return encode_body(self, checked("points", points, "N", 3), checked("joints", joints, NUM_JOINTS, 3))

    def encode_skeletons(self, joints: ArrayLike) -> np.ndarray:
        """(N, 32) VJointer's codes of T-pose `joints` (N, 24, 3)."""
        array = checked("joints", joints, "N", NUM_JOINTS, 3)
        return self._run("vjointer_encoder", joints=array - array[:, :1])[0]

    def decode_skeletons(self, codes: ArrayLike) -> np.ndarray:
        """(N, 24, 3) T-pose joints, with the pelvis at the origin, of VJointer's `codes` (N, 32)."""
        return self._run("vjointer_decoder", code=checked("codes", codes, "N", SKELETON_SIZE))[0]

    def encode_poses(self, poses: ArrayLike) -> np.ndarray:
        """(N, 32) the pose prior's codes of `poses` (N, 24, 3). The longer a code, the less usual the pose."""
        return self._run("pose_prior_encoder", pose=checked("poses", poses, "N", NUM_JOINTS, 3))[0]

    def decode_poses(self, codes: ArrayLike) -> np.ndarray:
        """(N, 24, 3) poses, with the pelvis unrotated, of the pose prior's `codes` (N, 32)."""
        return self._run("pose_prior_decoder", code=checked("codes", codes, "N", POSE_CODE_SIZE))[0]


def field_file(path: str | os.PathLike[str] | None) -> Path:
    """The sdf.onnx of the avatar that `load` would open."""
    path = EXPORTED / "avatar" if path is None else Path(path)
    return path if path.suffix == ".onnx" or path.is_file() else path / "sdf.onnx"


def _body(shape: ArrayLike | None, pose: ArrayLike | None) -> dict[str, np.ndarray]:
    """The graph's inputs other than points, for a body whose pelvis is at the origin."""
    return {
        "shape": checked("shape", shape, SHAPE_SIZE),
        "pose": checked("pose", pose, NUM_JOINTS, 3),
        "translation": np.zeros(3),
    }


def load(path: str | os.PathLike[str] | None = None, *, threads: int | None = None) -> Avatar:
    """The shipped avatar, or the one at `path`: a folder that `avatar export` wrote, or its sdf.onnx alone.

    Large queries are shared between `threads`, by default one for each core.
    """
    return Avatar(path, threads)
