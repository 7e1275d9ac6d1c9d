"""The open motion capture that our models are trained on: what it is, where it is cached, and fetching it."""

import csv
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from platformdirs import user_cache_path
from tqdm import tqdm

from avatar.support.files import atomic_path, write_text

CREDITS = """\
CMU Graphics Lab Motion Capture Database (files named by number): mocap.cs.cmu.edu, created with funding from NSF
  grant EIA-0196217. BVH conversion by Bruce Hahne. Free to use, but not to resell as data.
ACCAD Open Motion Project, The Ohio State University (Female1_*, Male1_*): CC BY 3.0, as third-party copies state.
100STYLE, by Ian Mason, Sebastian Starke and Taku Komura (*_reference.bvh): CC BY 4.0, as third-party copies state.
DeepMimic, by Xue Bin Peng (humanoid3d_*): from an MIT-licensed repository.
"""
_MAX_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Clip:
    """A file of the library, in the `folder` "skills", "poses" or "library". Both labels are model-labelled.

    Clips for tracking have a `split`, one of `SPLITS`, a `kind` that is coarser than their `category`, their
    length, and the `fps` to read them at, which a few files state wrongly.
    """

    folder: str
    name: str
    category: str
    sha256: str
    url: str
    split: str = ""
    kind: str = ""
    fps: float = 0.0
    seconds: float = 0.0

    def path(self, root: str | os.PathLike[str] | None = None) -> Path:
        """Where the file belongs under `root`, which defaults to `clip_folder()`."""
        return Path(clip_folder() if root is None else root) / self.folder / self.name


def _read_manifest() -> tuple[Clip, ...]:
    rows = Path(__file__).with_name("clips.tsv").read_text(encoding="utf-8").splitlines()
    table = csv.reader(rows[1:], delimiter="\t")
    return tuple(Clip(*words, float(fps), float(seconds)) for *words, fps, seconds in table)  # type: ignore[call-arg,arg-type]


#: Every file to download: motions and ASF skeletons.
FILES = _read_manifest()
#: "validation" is the part of "train" that our own training sets aside, to choose designs and checkpoints on.
SPLITS = ("train", "validation", "test")


def clip_folder() -> Path:
    """The folder that holds the clip folders: $AVATAR_MOTIONS, or else the user's cache. It may not exist yet."""
    return Path(os.environ.get("AVATAR_MOTIONS") or user_cache_path("shapegym", appauthor=False) / "motions")


def clip_paths(folder: str | None = None, root: str | os.PathLike[str] | None = None) -> dict[Clip, Path]:
    """The downloaded clips of one `folder`, or of all. Raises FileNotFoundError if any is missing; never downloads."""
    folders = sorted({clip.folder for clip in FILES})
    if folder not in (None, *folders):
        raise ValueError(f"There is no clip folder {folder!r}; choose from {', '.join(folders)}")
    return _downloaded([clip for clip in FILES if folder in (None, clip.folder)], root)


def split_paths(split: str, root: str | os.PathLike[str] | None = None) -> dict[Clip, Path]:
    """The downloaded clips of one of `SPLITS`. "train" includes "validation"."""
    if split not in SPLITS:
        raise ValueError(f"There is no split {split!r}; choose from {', '.join(SPLITS)}")
    wanted = ("train", "validation") if split == "train" else (split,)
    return _downloaded([clip for clip in FILES if clip.split in wanted], root)


def _downloaded(clips: Sequence[Clip], root: str | os.PathLike[str] | None) -> dict[Clip, Path]:
    paths = {clip: clip.path(root) for clip in clips}
    if missing := [path for path in paths.values() if not path.is_file()]:
        raise FileNotFoundError(
            f"{len(missing)} of {len(paths)} motion files are missing, such as {missing[0]}; "
            "fetch them with: avatar motions download"
        )
    return {clip: path for clip, path in paths.items() if clip.category != "skeleton"}


def download(root: str | os.PathLike[str] | None = None, files: Sequence[Clip] | None = None) -> int:
    """Fetch the `files` (by default, all) that are absent or damaged under `root`, and return how many that was.

    A file appears only once its checksum is right, so an interrupted download can simply be run again.
    """
    root, files = Path(clip_folder() if root is None else root), FILES if files is None else files
    wanted = [clip for clip in files if not (clip.path(root).is_file() and _intact(clip, clip.path(root).read_bytes()))]
    write_text(root / "CREDITS.txt", CREDITS)
    pool = ThreadPoolExecutor(8)
    try:
        results = pool.map(lambda clip: _fetch(clip, clip.path(root)), wanted)
        shown = tqdm(results, "clips", len(wanted), unit="file", disable=not wanted)
        failures = [failure for failure in shown if failure]
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        raise OSError(f"{len(failures)} of {len(wanted)} files failed; run again to retry them. First: {failures[0]}")
    return len(wanted)


def _intact(clip: Clip, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == clip.sha256


def _fetch(clip: Clip, path: Path) -> str | None:
    """Download one file, and return what went wrong, if anything did."""
    try:
        with urlopen(clip.url, timeout=20) as response:
            content = response.read(_MAX_BYTES)
    except (OSError, HTTPException) as error:
        return f"{clip.url}: {error}"
    if not _intact(clip, content):
        return f"{clip.url}: the {len(content):,} bytes received do not have the checksum {clip.sha256[:12]}..."
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    return None
