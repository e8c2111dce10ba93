"""Writing a file whole or not at all."""

import errno
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from malca.io.errors import StrPath

_unfinished: set[Path] = set()


def check_destination(path: StrPath) -> None:
    """Raise the OSError that writing `path` would end in."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a folder", str(path))
    if Path(path).exists() and not Path(path).is_file():
        raise OSError(errno.EINVAL, "Is a pipe or a device, not a file", str(path))
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "Cannot write in folder", str(target.parent))


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which replaces `path` if the block succeeds."""
    check_destination(path)
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial{Path(path).suffix}")
    with _removed_at_the_end(temporary):
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


@contextmanager
def _removed_at_the_end(temporary: Path) -> Iterator[None]:
    """Also on SIGTERM and SIGHUP, which by default end Python without running any `finally`."""
    caught = []
    if threading.current_thread() is threading.main_thread():
        numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
        caught = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    try:
        _unfinished.add(temporary)
        for number in caught:
            signal.signal(number, _clean_up_and_end)
        yield
    finally:
        temporary.unlink(missing_ok=True)
        _unfinished.discard(temporary)
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_end(number: int, _frame: object) -> None:
    for temporary in list(_unfinished):
        temporary.unlink(missing_ok=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # The first process of a container ignores the default action.
