"""Where the shipped weights are, and how to read a damaged file and write one without risking the old."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parents[1]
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
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise ValueError(f"{path} is not {kind}: {cause}") from None


def split_fragment(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file and the part of it that "hero.glb#run" names. The path of something that exists is never split."""
    text = os.fspath(path)
    if not os.path.lexists(text):
        for at, letter in enumerate(text):
            if letter == "#" and os.path.isfile(text[:at]):  # noqa: PTH113
                return Path(text[:at]), text[at + 1 :]
    return Path(path), None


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
    files = (split_fragment(path)[0] for path in inputs if path is not None)
    if output.exists() and any(file.exists() and output.samefile(file) for file in files):
        raise ValueError(f"{output} is also an input, and will not be overwritten")
    check_writable(output)


def checksum(path: Path) -> str:
    """The SHA-256 of a file, or of the names and contents of a folder's files, leaving out hidden ones."""
    if path.is_dir():
        return _hash(f"{entry.name} {checksum(entry)}" for entry in sorted(path.glob("[!.]*")) if entry.exists())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


class OutputGuard:
    """Keeps a command from replacing a file or folder `path` whose name the user did not give.

    Make one before the work, and write inside `with guard:`. Both raise FileExistsError if something is at `path`,
    unless `command` wrote just those bytes from `inputs` with the same contents. Checksums of what was written are
    kept in the user's cache folder; if they are lost, the guard only refuses more.

    named: the user gave `path`, so it may be replaced.
    beside: the output that the user gave, if `path` accompanies one. When that is being replaced, its companion goes
        with it, whichever inputs `command` made it from.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        inputs: Iterable[Path | None] = (),
        *,
        named: bool = False,
        beside: Path | None = None,
    ) -> None:
        self._path, self._command, self._named = path, command, named
        self._any_inputs = beside is not None and beside.exists()
        parts = (split_fragment(each) for each in inputs if each)
        self._inputs = "" if named else _hash(checksum(file) + (part or "") for file, part in parts if file.exists())
        self.__enter__()

    def __enter__(self) -> None:
        if self._named or not self._path.exists() or (self._path.is_dir() and not any(self._path.iterdir())):
            return
        record = self._record()
        if not (record if self._any_inputs else record / self._inputs).exists():
            raise FileExistsError(
                f"{self._path} exists, and is not what `{self._command}` made from this input; "
                "move it away, or name the output yourself"
            )

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and not self._named:
            with suppress(OSError):  # a read-only home folder must not fail a command whose work is done
                (record := self._record()).mkdir(parents=True, exist_ok=True)
                (record / self._inputs).touch()

    def _record(self) -> Path:
        """The folder that lists the inputs from which the command has made what is now at the path."""
        return user_cache_path("shapegym", appauthor=False) / "outputs" / _hash([self._command, checksum(self._path)])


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
