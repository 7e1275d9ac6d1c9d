"""Training and test poses from a folder of motion files, split by clip."""

import os
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from avatar.motion import read_motion

#: A frame is kept each time the joints have turned this far in all, in radians, so held poses count once.
_STRIDE = 0.6


def _lot(path: str | os.PathLike[str]) -> int:
    """A number that is random but fixed for a file's name, so that adding clips never moves one between splits."""
    return zlib.crc32(Path(path).stem.encode())


def split_clips(clips: list[Path], by_subject: bool = False) -> tuple[list[Path], list[Path]]:
    """Training and test clips. One in eight is withheld or, `by_subject`, one from each folder that has several."""
    if by_subject:
        subjects = defaultdict(list)
        for clip in clips:
            subjects[clip.parent].append(clip)
        withheld = {min(own, key=_lot) for own in subjects.values() if len(own) > 1}
    else:
        withheld = {clip for clip in clips if _lot(clip) % 8 == 0}
    withheld = withheld or {min(clips, key=_lot)}
    if len(withheld) == len(clips):
        raise ValueError(f"there are too few motion files ({len(clips)}) to train on some and withhold others")
    return [clip for clip in clips if clip not in withheld], [clip for clip in clips if clip in withheld]


def distinct_poses(clips: list[Path]) -> np.ndarray:
    """(T, 24, 3) poses spread evenly along the movement of `clips`, with the pelvis unrotated."""
    kept = []
    for clip in clips:
        poses = np.array(read_motion(clip).poses, dtype=np.float32)
        poses[:, 0] = 0
        travelled = np.linalg.norm(np.diff(poses, axis=0, prepend=poses[:1]), axis=(1, 2)).cumsum()
        kept.append(poses[np.unique(travelled // _STRIDE, return_index=True)[1]])
    return np.concatenate(kept)
