"""How the file layer reports bad files and lossy writes."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

StrPath = str | PathLike[str]


class PointFileError(ValueError):
    """A file cannot be read or written. The message names the file and the cause."""


class DataLossWarning(UserWarning):
    """A file was written without something that its format cannot hold."""


@contextmanager
def naming_file(path: StrPath) -> Iterator[None]:
    """Turn a ValueError that states a cause into a PointFileError that also names the file."""
    try:
        yield
    except ValueError as error:
        raise PointFileError(f"{path}: {error}") from error


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Turn whatever another library's decoder raises on damaged bytes into a ValueError."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, ImportError, MemoryError):
        raise
    except BaseException as error:  # A panic in a Rust extension is not an Exception.
        raise ValueError(f"cannot be read as {what} ({_first_line(error)})") from error


@contextmanager
def encoding(path: StrPath) -> Iterator[None]:
    """Turn whatever another library's encoder raises on a full disk into an OSError that names the file."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, ImportError, MemoryError, ValueError, Warning):
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise OSError(f"cannot write {path} ({_first_line(error)})") from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def regular_file(path: StrPath) -> Path:
    """Opening a pipe would wait for a writer, and a device may never end."""
    mode = Path(path).stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ValueError("is a pipe or a device; save its data as a file first")
    return Path(path)


def check_holds(promised: int, held: int, unit: str) -> None:
    if held < promised:
        raise ValueError(f"truncated: the header promises {promised:,} {unit}, but the file holds {held:,}")
