"""Writing a file whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from malca.io.errors import StrPath


def check_destination(path: StrPath) -> None:
    """Raise the OSError that writing `path` would end in."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a folder", str(path))
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, "Cannot write in folder", str(target.parent))


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which replaces `path` if the block succeeds."""
    check_destination(path)
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial{Path(path).suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
