"""SMPL parameters in an npz archive, as AMASS stores them."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from avatar import skeleton
from avatar.motion.clip import AVERAGE_JOINTS, Motion, Origin
from avatar.motion.inference import placement
from avatar.motion.inference.conversion import put_on_floor
from avatar.motion.limits import MAX_BYTES, MAX_FRAMES

FORMAT_VERSION = 1
_RATE_KEYS = ("mocap_framerate", "mocap_frame_rate", "fps")
_OWN_KEYS = ("rest_joints", "source_frames", "transform")
_KEYS = ("poses", "root_orient", "pose_body", "trans", "betas", "motion_format_version", *_RATE_KEYS, *_OWN_KEYS)
_LAYOUTS = {22: "SMPL body", 24: "SMPL", 52: "SMPL-H", 55: "SMPL-X"}
#: SMPL's `trans` moves the body model's origin, which is in the chest, and the body turns about its pelvis. So the
#: pelvis is at `trans` plus its rest position, unturned. That depends on the shape; these are rough, in metres.
_SMPL_PELVIS, _SMPLX_PELVIS = (0.0, -0.23, 0.03), (0.0, -0.35, 0.01)


def read_amass(path: Path, fps: float | None, up: str | None, unit: float | None) -> Motion:
    """The body's 22 or 24 joints; fingers and face are left out. The file holds no skeleton, so ours is average."""
    arrays = _load(path)
    poses, layout = _body_poses(arrays)
    if "trans" not in arrays or arrays["trans"].shape != (len(poses), 3):
        raise ValueError(f"'trans': the archive needs this array, of shape ({len(poses)}, 3) to match the poses")
    rate = next((arrays[key] for key in _RATE_KEYS if key in arrays), np.empty(0))
    if fps is None and rate.size != 1:
        raise ValueError(f"'{_RATE_KEYS[0]}': the archive states no frame rate; give one with the fps option")
    fps, betas = fps or float(rate.item()), arrays.get("betas")
    if "motion_format_version" in arrays:
        if (version := arrays["motion_format_version"].tolist()) != FORMAT_VERSION:
            raise ValueError(f"'motion_format_version': it is {version}, but this release reads {FORMAT_VERSION}")
        own = {key: arrays[key] for key in _OWN_KEYS if key in arrays}
        if up is None and unit is None:
            return Motion(poses, arrays["trans"], fps, betas=betas, origin=Origin(layout, "+Y", 1.0, 0.0), **own)
        pelvis = (0.0, 0.0, 0.0)  # our own files hold the pelvis's position
    else:
        # With the body's joints alone, only the name of the frame rate tells AMASS's SMPL-X release from its SMPL-H.
        is_smplx = layout.startswith("SMPL-X") or (layout.startswith("SMPL body") and "mocap_frame_rate" in arrays)
        pelvis = _SMPLX_PELVIS if is_smplx else _SMPL_PELVIS
    unit = unit or 1.0
    raw = Motion(poses, arrays["trans"] * unit + pelvis, fps, arrays.get("rest_joints", AVERAGE_JOINTS))
    if up is None:
        positions, rotations = (a.swapaxes(0, 1) for a in raw.kinematics(placement.sample_frames(len(raw), 400)))
        soles = rotations[skeleton.both("ankle"), :, :, 1]
        up = placement.find_up(dict(zip(skeleton.JOINT_NAMES, positions, strict=True)), soles, np.array([0.0, 0, 1]))
    turn = placement.UP_AXES[up]
    poses[:, 0] = skeleton.matrix_to_axis_angle(turn @ skeleton.axis_angle_to_matrix(poses[:, 0]))
    motion = Motion(poses, raw.translations @ turn.T, fps, raw.rest_joints, betas=betas)
    return put_on_floor(motion, turn * unit, Origin(layout, up, unit, 0.0))


def _load(path: Path) -> dict[str, np.ndarray]:
    """The numeric arrays that we use. Others, such as AMASS's pickled marker labels, are never opened."""
    arrays, place = {}, "archive"
    try:
        with zipfile.ZipFile(path) as archive:
            members = {key: archive.getinfo(f"{key}.npy") for key in _KEYS if f"{key}.npy" in archive.namelist()}
            if (size := sum(member.file_size for member in members.values())) > MAX_BYTES:
                raise ValueError(f"it unpacks to {size:,} bytes, over the limit of {MAX_BYTES:,}")
            for key, member in members.items():
                place = repr(key)
                with archive.open(member) as file:
                    array = np.lib.format.read_array(file, allow_pickle=False)
                if array.dtype.kind not in "fiu":
                    raise ValueError(f"it holds {array.dtype}, not numbers")
                if not np.isfinite(array).all():
                    raise ValueError(f"row {np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]} is not finite")
                arrays[key] = array.astype(float, copy=False)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{place}: not a complete npz file ({error}); is it cut short?") from None
    except Exception as error:  # zipfile and numpy raise whatever a damaged file leads them to
        raise ValueError(f"{place}: {error}") from None
    return arrays


def _body_poses(arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, str]:
    keys = ["poses"] if "poses" in arrays else ["root_orient", "pose_body"]
    if not set(keys) <= set(arrays):
        raise ValueError("'poses': the archive has no such array, nor 'root_orient' and 'pose_body'; it is no motion")
    parts = [arrays[key] for key in keys]
    shapes = " and ".join(str(part.shape) for part in parts)
    if any(part.ndim < 2 or len(part) != len(parts[0]) or not 1 <= len(part) <= MAX_FRAMES for part in parts):
        raise ValueError(f"{keys[0]!r}: shape {shapes} is not a row for each of 1 to {MAX_FRAMES:,} frames")
    width = sum(part[0].size for part in parts)
    if width % 3 or width // 3 not in _LAYOUTS:
        known = ", ".join(f"{3 * joints} ({name})" for joints, name in _LAYOUTS.items())
        raise ValueError(f"{keys[0]!r}: shape {shapes} has {width} values a frame, not one of {known}")
    # After the wrists, SMPL has two hand joints where SMPL-H has fingers and SMPL-X the jaw and eyes.
    joints = 24 if width == 72 else 22
    poses = np.zeros((len(parts[0]), 24, 3))
    flat = np.hstack([part.reshape(len(part), -1)[:, : 3 * joints] for part in parts])
    poses[:, :joints] = flat.reshape(-1, joints, 3)
    return poses, f"{_LAYOUTS[width // 3]} npz"


def write_npz(motion: Motion, path: Path) -> None:
    """Write AMASS's keys with SMPL's 72 values a frame, Y up, and what else a Motion needs to read back the same."""
    arrays = {key: getattr(motion, key) for key in _OWN_KEYS} | (
        {} if motion.betas is None else {"betas": motion.betas}
    )
    arrays |= {"poses": motion.poses.reshape(-1, 72), "trans": motion.translations, "mocap_framerate": motion.fps}
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, gender="neutral", motion_format_version=FORMAT_VERSION, **arrays)
