"""Where the shipped weights are, and how to read a damaged file and write one without risking the old."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the weights inside this package; a checkout keeps them beside it.
EXPORTED = _PACKAGE / "exported" if (_PACKAGE / "exported").is_dir() else _PACKAGE.parent / "exported"


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    """Around another library's parser, which raises whatever a damaged file leads it to: one ValueError instead."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{path} is not {kind}: {str(error) or type(error).__name__}") from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise OSError if the file `path` plainly cannot be written. Long commands ask before they begin."""
    folder = next(parent for parent in Path(path).absolute().parents if parent.exists())
    if Path(path).is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise NotADirectoryError(f"cannot write {path}: {folder} is not a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only")


def check_output(output: Path, suffixes: Sequence[str], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, an output of the wrong kind, or that is an input or cannot be written."""
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"{output}: the output's name must end in {', '.join(suffixes)}")
    if output.exists() and any(path is not None and path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input, and will not be overwritten")
    check_writable(output)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block finishes."""
    target = Path(path)
    check_writable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}.partial{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno is None or str(error.filename2 or error.filename or scratch) != str(scratch):
            raise
        raise OSError(error.errno, error.strerror, str(target)) from None  # a full disk's error names no file
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
