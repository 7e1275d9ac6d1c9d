"""Keypoints and markers from arrays, mappings, files and folders."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from avatar.fitting.inputs.detections import coco_results, main_person, openpose_folder, openpose_people
from avatar.fitting.inputs.keypoint_limits import MAX_BYTES, MAX_FRAMES, check_counts
from avatar.fitting.inputs.markers import Markers, read_c3d, read_trc
from avatar.fitting.inputs.npy import open_npy
from avatar.runtime.inputs import LIMIT
from avatar.support.files import reading

SUFFIXES = (".c3d", ".trc", ".json", ".npy")


@dataclass(frozen=True, eq=False)
class Keypoints:
    """K points in each of T frames, as C cameras saw them. Points in space count as one camera's."""

    points: np.ndarray  #: (C, T, K, 2) in pixels, or (1, T, K, 3). A missing point is NaN.
    confidences: np.ndarray  #: (C, T, K) from 0 to 1.
    labels: tuple[str, ...] | None = None
    fps: float | None = None  #: If the file says.
    unit: float | None = None  #: Metres in one of its units, if the file says.
    first: int = 0  #: The first frame's number, if the frames are numbered files.


def read_keypoints(path: str | os.PathLike[str], *, pixels: bool = False, subject: str | None = None) -> Keypoints:
    """Read a C3D, TRC, JSON or NPY file, or a folder of OpenPose's frames.

    pixels: an array's three columns are x, y and confidence, not x, y and z.
    subject: whose markers to take from a file that has several people's, labelled as in "Anna:LKNE".
    """
    path = Path(path)
    if path.is_dir():
        files = [file for file in _entries(path) if file.suffix.lower() == ".json"]
        if not 0 < len(files) <= MAX_FRAMES:
            raise ValueError(f"{path} must hold from 1 to {MAX_FRAMES:,} of OpenPose's .json files, not {len(files):,}")
        frames = openpose_folder(files)
        with reading(path, "a folder of keypoints"):
            return replace(_detected(main_person(frames)), first=min(frames))
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES:,} bytes, which is the limit for keypoints")
    with reading(path, "a file of keypoints"):
        match path.suffix.lower():
            case ".c3d":
                return _of_subject(read_c3d(path), subject)
            case ".trc":
                return _of_subject(read_trc(path), subject)
            case ".npy":
                return _of_values(open_npy(path), pixels)
            case ".json":
                return _of_json(json.loads(path.read_bytes()), pixels)
        raise ValueError(f"its name must end in {', '.join(SUFFIXES)}")


def gather_keypoints(source: Any, cameras: int) -> Keypoints:
    """What `track_keypoints` takes, for so many `cameras`, or for none."""
    if isinstance(source, Keypoints):
        views = [source]
    else:
        if cameras and isinstance(source, str | os.PathLike) and Path(source).is_dir():
            entries = [each for each in _entries(Path(source)) if each.is_dir() or each.suffix.lower() == ".npy"]
            source = entries or source
        several = isinstance(source, list | tuple | np.ndarray) and len(source) > 0
        several = several and (cameras > 1 or isinstance(source[0], str | os.PathLike) or len(source) == cameras)
        several = several or (isinstance(source, np.ndarray) and source.ndim == 4 and cameras > 0)
        views = [_of_source(each, cameras > 0) for each in (source if several else [source])]
    sizes = {view.points.shape[3] for view in views}
    if sizes != {2 if cameras else 3}:
        raise ValueError("the keypoints are in space, so they take no cameras" if cameras else _NEED_CAMERAS)
    if (count := sum(len(view.points) for view in views)) != max(1, cameras):
        raise ValueError(f"there are {count} sets of keypoints for {cameras} cameras; give one for each, in order")
    return views[0] if len(views) == 1 else _stacked(views)


_NEED_CAMERAS = "the keypoints are in pixels, so give their cameras; Camera.guess(width, height) serves for one video"


def _entries(folder: Path) -> list[Path]:
    """In the order of the numbers in their names."""
    entries = (each for each in folder.iterdir() if each.name[0] != ".")
    return sorted(entries, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), each.name))


def _of_source(source: Any, pixels: bool) -> Keypoints:
    if isinstance(source, str | os.PathLike):
        return read_keypoints(source, pixels=pixels)
    return source if isinstance(source, Keypoints) else _of_values(source, pixels)


def _of_json(content: Any, pixels: bool) -> Keypoints:
    if isinstance(content, dict) and "people" in content:
        return _detected(main_person({0: openpose_people(content)}))
    if isinstance(content, list) and content and isinstance(content[0], dict) and "image_id" in content[0]:
        return replace(_detected(main_person(frames := coco_results(content))), first=min(frames))
    return _of_values(content, pixels)


def _detected(values: np.ndarray) -> Keypoints:
    return _of_values(values, values.shape[2] == 3)


def _of_subject(markers: Markers, subject: str | None) -> Keypoints:
    check_counts(*markers.points.shape[:2])
    owners, _, names = zip(*(label.strip().rpartition(":") for label in markers.labels), strict=True)
    subjects = [owner for owner in dict.fromkeys(owners) if owner and owners.count(owner) > 5]
    if (subject is None and len(subjects) > 1) or (subject is not None and subject not in subjects):
        raise ValueError(f"choose its subject from: {', '.join(subjects) or '(its labels name none)'}")
    own = [index for index, owner in enumerate(owners) if not subjects or owner == (subject or subjects[0])]
    points = markers.points[:, own]
    points[~points.any(axis=2)] = np.nan  # as many programs write a gap
    if not 0 < markers.fps <= 2000:
        raise ValueError(f"its frame rate must be above 0 and at most 2000, not {markers.fps}")
    labels = tuple(names[index] for index in own)
    return replace(_of_values(points, False), labels=labels, fps=markers.fps, unit=markers.unit)


def _of_values(values: Any, pixels: bool) -> Keypoints:
    labels = None
    if isinstance(values, Mapping):
        check_counts(1, len(values))
        labels, values = tuple(map(str, values)), _alike(list(values.values()), pixels)
        check_counts(values[0][..., 0].size, len(values))
        values = np.stack(values, axis=-2)
    elif isinstance(values, list | tuple) and values and all(isinstance(frame, Mapping) for frame in values):
        names = list(dict.fromkeys(name for frame in values for name in frame))
        check_counts(len(values), len(names))
        rows = _alike([frame.get(name) for frame in values for name in names], pixels)
        labels, values = tuple(map(str, names)), np.reshape(rows, (len(values), len(names), -1))
    # An array may be a file that is not yet read, so it is copied only once its shape is known to be right.
    array, size = values if isinstance(values, np.ndarray) else _floats(values), 2 if pixels else 3
    if array.ndim in (2, 3) and array.shape[-1] == 2 and not pixels:
        raise ValueError(_NEED_CAMERAS)
    if array.ndim not in (2, 3) or array.shape[-1] not in (size, size + 1) or not array.size:
        raise ValueError(
            f"keypoints must have shape (K, D) or (T, K, D), where D is {size} or {size + 1}: {array.shape}"
        )
    array = array.reshape(1, -1, *array.shape[-2:])
    check_counts(*array.shape[1:3])
    array = _floats(array)
    array[np.isinf(array)] = np.nan
    if (np.abs(array) > LIMIT).any():
        raise ValueError(f"keypoints must have no magnitude over {LIMIT:g}")
    points, seen = array[..., :size], np.isfinite(array).all(axis=3)
    confidences = np.where(seen, array[..., size] if array.shape[3] > size else 1, 0).clip(0)
    if pixels:
        confidences *= points.any(axis=3)  # detectors put what they did not find at (0, 0)
    _check_scale(points[confidences > 0], pixels)
    points[confidences == 0] = np.nan
    return Keypoints(points, confidences / max(1, confidences.max()), labels)


def _floats(values: Any) -> np.ndarray:
    try:
        return np.array(values, float)
    except (ValueError, TypeError, OverflowError):
        raise ValueError("keypoints must be numbers, in rows of one length") from None


def _alike(entries: Sequence[Any], pixels: bool) -> list[np.ndarray]:
    """Points (..., D), of which some may be None and only some may have a confidence, all with one."""
    arrays, size = [None if entry is None else _floats(entry) for entry in entries], 2 if pixels else 3
    given = [array for array in arrays if array is not None]
    if given and all(array.shape[-1:] == (2,) for array in given) and not pixels:
        raise ValueError(_NEED_CAMERAS)
    if len({a.shape[:-1] for a in given}) != 1 or any(a.shape[-1:] not in ((size,), (size + 1,)) for a in given):
        raise ValueError(f"each name needs {size} coordinates and perhaps a confidence, for the same number of frames")
    ones = np.ones((*given[0].shape[:-1], size + 1))
    missing = ones * np.nan
    return [missing if a is None else np.concatenate([a, ones], axis=-1)[..., : size + 1] for a in arrays]


def _check_scale(points: np.ndarray, pixels: bool) -> None:
    """Refuse two mix-ups that would otherwise be fitted as some strange person."""
    if len(points) and pixels and np.abs(points).max() < 3:
        raise ValueError("the keypoints seem to be fractions of the picture; multiply them by its width and height")
    if len(points) and not pixels and 0 <= points[:, 2].min() < points[:, 2].max() < 1.5 < 30 < np.ptp(points[:, 1]):
        raise ValueError(_NEED_CAMERAS)


def _stacked(views: Sequence[Keypoints]) -> Keypoints:
    """All cameras' keypoints. Where one has fewer frames or labels than the others, it saw nothing."""
    named = [view.labels for view in views if view.labels is not None]
    labels = tuple(dict.fromkeys(label for each in named for label in each)) or None
    if len(named) != len(views) and (named or len({view.points.shape[2] for view in views}) > 1):
        raise ValueError("every camera's keypoints must be in the same convention")
    # Files that are numbered alike are matched by number. Arrays start together.
    first = min(view.first for view in views)
    frames = max(view.first - first + view.points.shape[1] for view in views)
    check_counts(frames, count := len(labels or views[0].points[0, 0]), len(views))
    points = np.full((len(views), frames, count, 2), np.nan)
    confidences = np.zeros(points.shape[:3])
    for view, own, sure in zip(views, points, confidences, strict=True):
        rows = slice(view.first - first, view.first - first + view.points.shape[1])
        columns = [labels.index(label) for label in view.labels] if labels and view.labels else slice(None)
        own[rows, columns], sure[rows, columns] = view.points[0], view.confidences[0]
    return Keypoints(points, confidences, labels, first=first)
