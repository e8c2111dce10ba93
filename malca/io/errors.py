"""How the file layer reports bad files and lossy writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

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
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot be read as {what} ({cause})") from error


def check_holds(promised: int, held: int, unit: str) -> None:
    if held < promised:
        raise ValueError(f"truncated: the header promises {promised:,} {unit}, but the file holds {held:,}")
