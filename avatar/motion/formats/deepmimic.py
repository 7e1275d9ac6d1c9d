"""DeepMimic's JSON clips for its 3D humanoid: Y up, X forward, metres."""

import json
from pathlib import Path

import numpy as np

from avatar import skeleton
from avatar.motion.capture import Capture, Node, euler_angles
from avatar.motion.clip import blocks
from avatar.motion.limits import MAX_FRAMES

_WIDTH = 44


def _joints() -> list[tuple[str, str, tuple[float, float, float], int]]:
    """Name, parent, offset and count of values in a frame, in the file's order. The files hold no skeleton."""
    joints = [
        ("root", "", (0.0, 0.0, 0.0), 4),
        ("chest", "root", (0, 0.236, 0), 4),
        ("neck", "chest", (0, 0.224, 0), 4),
    ]
    joints += [("head", "neck", (0, 0.1, 0), 0), ("", "head", (0, 0.18, 0), 0)]
    for side, z in (("right", 1), ("left", -1)):
        leg = [("hip", (0, 0, 0.085 * z), 4), ("knee", (0, -0.422, 0), 1), ("ankle", (0, -0.41, 0), 4)]
        arm = [("shoulder", (-0.024, 0.244, 0.183 * z), 4), ("elbow", (0, -0.275, 0), 1), ("wrist", (0, -0.259, 0), 0)]
        for parent, limb, tip in (("root", leg, (0.13, -0.03, 0)), ("chest", arm, (0, -0.08, 0))):
            for name, offset, width in limb:
                joints.append((f"{side}_{name}", parent, offset, width))
                parent = f"{side}_{name}"
            joints.append(("", parent, tip, 0))
    return joints


def read_deepmimic(path: Path) -> Capture:
    """The clip on DeepMimic's humanoid, at an even frame rate."""
    frames = _read_frames(path)
    seconds = frames[:-1, 0] if len(frames) > 1 else np.array([1 / 30])
    if seconds.min() <= 0:
        raise ValueError(f"frame {seconds.argmin()}: its duration must be positive, not {seconds.min():g}")
    fps = 1 / np.median(seconds)
    fps = round(fps) if abs(round(fps) - fps) < 5e-4 * fps else fps
    nodes: list[Node] = []
    column = 3
    for name, parent, offset, width in _joints():
        axes = (2, 0, 1)[:width]
        turns = tuple((axis, column + number) for number, axis in enumerate(axes))
        above = [node.name for node in nodes].index(parent) if parent else -1
        nodes.append(Node(name, above, np.array(offset, float), () if parent else ((0, 0), (1, 1), (2, 2)), turns))
        column += len(axes)
    return Capture("DeepMimic", tuple(nodes), _channels(frames, seconds, fps), float(fps), up="+Y", unit=1.0)


def _channels(frames: np.ndarray, seconds: np.ndarray, fps: float) -> np.ndarray:
    """Position and angles at even times. Each frame states its own duration, and keyframed clips vary it."""
    at = np.arange(len(frames), dtype=float)
    if np.ptp(seconds) > 0.01 / fps:
        if seconds.sum() * fps > MAX_FRAMES:
            raise ValueError(f"Frames: at {fps:g} fps there are more frames than the limit of {MAX_FRAMES:,}")
        times = np.concatenate([[0], np.cumsum(seconds)])
        at = np.interp(np.arange(int(times[-1] * fps + 1e-6) + 1) / fps, times, at)
    parts = []
    for block in blocks(len(at)):
        before = at[block].astype(int)
        a, b, share = frames[before], frames[np.minimum(before + 1, len(frames) - 1)], (at[block] - before)[:, None]
        columns, source = [], 1
        for width in [3] + [width for *_, width in _joints() if width]:
            start, end = a[:, source : source + width], b[:, source : source + width]
            if width == 4:
                blend = start * (1 - share) + end * np.copysign(share, np.vecdot(start, end)[:, None])
                if not (lengths := np.linalg.norm(blend, axis=1)).all():
                    raise ValueError(f"frame {before[lengths.argmin()]}: a quaternion is zero")
                columns.append(euler_angles(skeleton.quaternion_to_matrix(blend)))
            else:
                columns.append(start * (1 - share) + end * share)
            source += width
        parts.append(np.hstack(columns))
    return np.concatenate(parts)


def _read_frames(path: Path) -> np.ndarray:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig", errors="replace"), parse_int=float)
    except json.JSONDecodeError as error:
        cut = "; is the file cut short?" if error.doc.count("{") > error.doc.count("}") else ""
        raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg}){cut}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply; a DeepMimic clip has three levels") from None
    rows = {key.lower(): value for key, value in document.items()}.get("frames") if isinstance(document, dict) else None
    if not isinstance(rows, list) or not 1 <= len(rows) <= MAX_FRAMES:
        raise ValueError(f'"Frames": a DeepMimic clip needs this list, with 1 to {MAX_FRAMES:,} frames')
    for number, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != _WIDTH:
            found = len(row) if isinstance(row, list) else 1
            raise ValueError(f"frame {number}: it has {found} values, but DeepMimic's humanoid has {_WIDTH}")
        if set(map(type, row)) != {float} or not sum(map(abs, row)) < 1e12:
            raise ValueError(f"frame {number}: it holds something that is not a usable number")
    return np.array(rows)
