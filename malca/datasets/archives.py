"""Reading ``.npz`` files."""

import zlib
from os import PathLike
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile


def read_arrays(path: str | PathLike[str], *required: str) -> dict[str, np.ndarray]:
    """All the arrays of the file, which must have the ``required`` ones. Nothing is unpickled."""
    try:
        with NpzFile(path) as archive:  # type: ignore[arg-type]
            arrays = dict(archive)
    except (BadZipFile, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"cannot read {path} as an .npz file: {error}") from error
    if missing := [name for name in required if name not in arrays]:
        raise ValueError(f"{path} has no array named {', '.join(missing)}")
    return arrays
