"""A pose detector's JSON files, which may show several people in each frame."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from avatar.fitting.inputs.keypoint_limits import check_counts
from avatar.support.files import reading

_SURE = 0.2  # the confidence of keypoints that say who is who
_NEAR = 0.3  # of a person's size: how far their keypoints move, on average, from one frame to the next
_DRIFT = 0.05  # and how much further for each frame in which they were not seen
_MAX_FILE = 10_000_000

#: The people (K, D + 1) in each numbered frame. The last column is the confidence.
Detections = Mapping[int, Sequence[np.ndarray]]


def openpose_people(content: Any) -> list[np.ndarray]:
    """The people in one of OpenPose's frames: in space if it has reconstructed them, or else in the picture."""
    people = content.get("people") if isinstance(content, dict) else None
    if not isinstance(people, list) or not all(isinstance(person, dict) for person in people if person):
        raise ValueError('its "people" must be a list of objects')
    return [
        _rows(person["pose_keypoints_3d"], 4)
        if person.get("pose_keypoints_3d")
        else _rows(person.get("pose_keypoints_2d", person.get("pose_keypoints")), 3)
        for person in people
        if person
    ]


def _rows(values: Any, width: int) -> np.ndarray:
    try:
        return np.array(values, float).reshape(-1, width)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"a person's keypoints must be a list of {width} numbers each, not {values!r:.40}") from None


def openpose_folder(files: Sequence[Path]) -> Detections:
    frames: dict[int, list[np.ndarray]] = {}
    for file in files:
        with reading(file, "one of OpenPose's frames"):
            if (number := _frame_number(file.stem)) in frames:
                raise ValueError(f"another file is frame {number} too; give each camera a folder of its own")
            if file.stat().st_size > _MAX_FILE:
                raise ValueError(f"it is over {_MAX_FILE:,} bytes")
            frames[number] = openpose_people(json.loads(file.read_bytes()))
    return frames


def coco_results(content: Sequence[Any]) -> Detections:
    """COCO's list of results, as AlphaPose writes it for a video."""
    frames = defaultdict(list)
    for index, entry in enumerate(content):
        if not isinstance(entry, dict) or not entry.keys() >= {"image_id", "keypoints"}:
            raise ValueError(f'result {index} needs "image_id" and "keypoints"')
        frames[_frame_number(Path(str(entry["image_id"])).stem)].append(_rows(entry["keypoints"], 3))
    return frames


def _frame_number(name: str) -> int:
    if not (numbers := re.findall(r"\d+", name)) or len(numbers[-1]) > 30:
        raise ValueError(f"the name {name!r:.80} holds no frame number")
    return int(numbers[-1])


def main_person(frames: Detections) -> np.ndarray:
    """(T, K, D + 1) the person who appears largest, followed from there through the frames."""
    first, count = min(frames), max(frames) - min(frames) + 1
    people = [(number, person) for number in frames for person in frames[number] if person.size]
    if len(shapes := {person.shape for _, person in people}) != 1:
        raise ValueError("its people have different numbers of keypoints" if shapes else "it shows nobody")
    check_counts(count, len(people[0][1]))
    if any((np.abs(person) > 1e9).any() for _, person in people):
        raise ValueError("it has coordinates beyond 1e9")
    start, chosen = max(people, key=lambda each: _size(each[1]) * np.nansum(each[1][:, -1]))
    result = np.full((count, *chosen.shape), np.nan)
    for order in (range(start, first + count), range(start, first - 1, -1)):
        last, when = chosen, start
        for number in order:
            options = [person for person in frames.get(number, ()) if person.size]
            gaps = [_gap(person, last) for person in options]
            if gaps and min(gaps) < _NEAR + _DRIFT * abs(number - when):
                last, when = options[int(np.argmin(gaps))], number
                result[number - first] = last
    return result


def _size(person: np.ndarray) -> float:
    sure = person[(person[:, -1] > _SURE) & np.isfinite(person).all(axis=1), :-1]
    return float(np.linalg.norm(np.ptp(sure, axis=0))) if len(sure) else 0.0


def _gap(person: np.ndarray, last: np.ndarray) -> float:
    """How far apart two detections are, over the smaller one's size."""
    both = (person[:, -1] > _SURE) & (last[:, -1] > _SURE) & np.isfinite(person + last).all(axis=1)
    if person is last or both.sum() < 3:
        return 0.0 if person is last else np.inf
    moves = np.linalg.norm((person - last)[both, :-1], axis=1)
    return float(moves.mean() / (min(_size(person), _size(last)) + 1e-9))
