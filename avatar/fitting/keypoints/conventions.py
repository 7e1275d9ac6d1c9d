"""Which landmark each column of an array is, or each label of a file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from avatar.fitting.keypoints.landmarks import JOINTS, KEYPOINTS, MARKERS, SMPL_JOINTS, Landmark
from avatar.runtime.inputs import checked
from avatar.skeleton import JOINT_NAMES

#: A name from CONVENTIONS, a landmark for each column, or a mapping from some labels or columns to landmarks. A
#: landmark is a name, None to skip the point, or (joint, (x, y, z)) with its offset in metres in the T-pose.
Convention = str | Sequence[Any] | Mapping[Any, Any]

_OWN_SPREAD = 0.03  # metres by which a user's offset may be wrong
_LONGEST_OFFSET = 1.0


def _pairs(names: str) -> list[str]:
    return [f"{side}_{name}" for name in names.split() for side in ("left", "right")]


def _side(side: str, names: str) -> list[str]:
    return [f"{side}_{name}" for name in names.split()]


_COCO = ["nose", *_pairs("eye ear shoulder elbow wrist hip knee ankle")]
_FEET = [*_side("left", "big_toe small_toe heel"), *_side("right", "big_toe small_toe heel")]
_DETECTORS = {
    "coco": _COCO,
    "body_25": [
        *("nose", "mid_shoulder", *_side("right", "shoulder elbow wrist"), *_side("left", "shoulder elbow wrist")),
        *("mid_hip", *_side("right", "hip knee ankle"), *_side("left", "hip knee ankle")),
        *("right_eye", "left_eye", "right_ear", "left_ear", *_FEET),
    ],
    "halpe": [*_COCO, "head_top", "neck_base", "mid_hip", *_pairs("big_toe small_toe heel")],
    "mediapipe": [
        *("nose", *_side("left", "eye_inner eye eye_outer"), *_side("right", "eye_inner eye eye_outer")),
        *_pairs("ear mouth shoulder elbow wrist pinky index thumb hip knee ankle heel foot_index"),
    ],
}
#: The landmarks of each convention, in its order.
CONVENTIONS: dict[str, dict[str, Landmark]] = {
    **{convention: {name: KEYPOINTS[name] for name in names} for convention, names in _DETECTORS.items()},
    "smpl": SMPL_JOINTS,
    "avatar": JOINTS,
}


def _key(name: str) -> str:
    """What "left_knee", "LeftKnee" and "LKnee" have in common."""
    return re.sub(r"[\W_]", "", name.lower()).replace("left", "l").replace("right", "r")


_ALIASES = {"hip": "mid_hip", "chip": "mid_hip", "mouth_left": "left_mouth", "mouth_right": "right_mouth"}
_ANY = JOINTS | KEYPOINTS | MARKERS | {alias: KEYPOINTS[name] for alias, name in _ALIASES.items()}
_SPELLINGS = {_key(name): name for name in CONVENTIONS} | {"openpose": "body_25", "openposebody25": "body_25"}
_SPELLINGS |= {f"{name}{len(landmarks)}": name for name, landmarks in CONVENTIONS.items()}


def identify(labels: Sequence[str] | None, count: int, convention: Convention | None) -> list[Landmark | None]:
    """The landmark of each of `count` points, which may have `labels`. One that is not known is None."""
    if convention is None and labels is not None:
        return _by_name(labels)
    if convention is None or isinstance(convention, str):
        name = _convention(convention, count)
        if labels is not None:
            return _by_name(labels, _ANY | CONVENTIONS[name])
        if len(CONVENTIONS[name]) != count:
            raise ValueError(f"the {name} convention has {len(CONVENTIONS[name])} keypoints, but there are {count}")
        return list(CONVENTIONS[name].values())
    if not isinstance(convention, Mapping):
        if len(convention) != count:
            raise ValueError(f"the convention lists {len(convention)} keypoints, but there are {count}")
        return _own(convention)
    columns = [str(label) for label in labels or range(count)]
    if absent := [key for key in convention if str(key) not in columns]:
        raise ValueError(f"the convention maps {absent[0]!r}, which is none of {', '.join(columns[:60])}")
    mapped = dict(zip(map(str, convention), _own(list(convention.values())), strict=True))
    return [mapped.get(column, known) for column, known in zip(columns, _by_name(columns), strict=True)]


def _convention(spelling: str | None, count: int) -> str:
    sizes = ", ".join(f"{name} ({len(landmarks)})" for name, landmarks in CONVENTIONS.items())
    if spelling is not None:
        if _key(spelling) not in _SPELLINGS:
            raise ValueError(f"there is no convention {spelling!r}; choose from {sizes}, or give a list of names")
        return _SPELLINGS[_key(spelling)]
    for name, landmarks in CONVENTIONS.items():
        if len(landmarks) == count:
            return name
    raise ValueError(f"no convention has {count} keypoints; there are {sizes}. Give a list of their names")


def _by_name(names: Sequence[str], table: Mapping[str, Landmark] | None = None) -> list[Landmark | None]:
    """Names that are all the avatar's joints mean those joints. Beside a nose or a heel, they mean a detector's."""
    keys = [*map(_key, names)]
    if table is None:
        table = _ANY if set(keys) & (set(map(_key, _ANY)) - set(map(_key, JOINTS))) else JOINTS
    return [*map({_key(name): landmark for name, landmark in table.items()}.get, keys)]


def _own(entries: Sequence[Any]) -> list[Landmark | None]:
    names = [entry for entry in entries if isinstance(entry, str)]
    named = dict(zip(names, _by_name(names), strict=True))
    if unknown := [name for name in names if named[name] is None]:
        raise unknown_name(unknown[0])
    return [named[entry] if isinstance(entry, str) else None if entry is None else _placed(entry) for entry in entries]


def _placed(entry: Any) -> Landmark:
    if not (isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[0], str) and entry[0] in JOINTS):
        raise ValueError(f"a landmark is a name, None or (joint, offset) with a joint of avatar.JOINT_NAMES: {entry!r}")
    offset = checked(f"the offset from {entry[0]}", entry[1], 3)
    if np.linalg.norm(offset) > _LONGEST_OFFSET:
        raise ValueError(f"the offset from {entry[0]} must be in metres, and at most {_LONGEST_OFFSET:g}: {entry[1]}")
    return Landmark(entry[0], tuple(offset.tolist()), _OWN_SPREAD)


def unknown_name(name: str) -> ValueError:
    known = [each for each in dict.fromkeys([*JOINT_NAMES, *KEYPOINTS]) if not each.startswith("right")]
    return ValueError(f"{name!r} is no known keypoint or Plug-in Gait marker. On the left there are {', '.join(known)}")
