"""Pickles of plain data and NumPy arrays, loaded without running anything that they name."""

import io
import math
import pickle
import re
import struct
from typing import Any, ClassVar

import numpy as np

from malca.io.errors import StrPath, decoding, naming_file, regular_file


class _Dtype:
    """Stands in for `numpy.dtype`, whose own pickled state can pass raw bytes off as object pointers."""

    def __init__(self, code: str, *_flags: bool) -> None:
        if not re.fullmatch(r"[biufcSU]\d+", code):
            raise ValueError(f"arrays of type {code!r} are not allowed")
        self.dtype = np.dtype(code)


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(bytearray(memoryview(data)), dtype.dtype).reshape(shape, order=order)


_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": "ndarray",  # Only ever an argument of _reconstruct, so it need not be callable.
    "numpy.dtype": lambda *arguments: _Dtype(*arguments),
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": lambda items=(): dict(items),
}


class DataUnpickler(pickle._Unpickler):
    """An unpickler that builds only containers, numbers, strings and arrays.

    It extends the Python implementation because the C one cannot restrict BUILD, and allocates whatever a damaged
    memo index asks for.
    """

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Any

    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if qualified not in _ALLOWED:
            raise ValueError(f"it refers to {qualified}; only plain data and arrays are loaded")
        return _ALLOWED[qualified]

    def _load_build(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
        if isinstance(target, _Dtype):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, np.ndarray) and target.shape == (0,):
            version, shape, stand_in, is_fortran, data = state
            if math.prod(map(int, shape)) * stand_in.dtype.itemsize != len(data):
                raise ValueError(f"an array of shape {shape} has {len(data)} bytes")
            target.__setstate__((version, shape, stand_in.dtype, is_fortran, data))
        else:
            raise ValueError(f"it sets the state of a {type(target).__name__}")

    def _load_bytearray(self) -> None:
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(length)))  # The base class allocates before it reads.

    dispatch[pickle.BUILD[0]] = _load_build
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray


def load_pickle(path: StrPath) -> Any:
    """Load a pickle of containers, numbers, strings and NumPy arrays, such as a 3DMatch pair list. Runs no code."""
    with naming_file(path):  # Unlike a file, a stream in memory never allocates for a length that it lacks.
        stream = io.BytesIO(regular_file(path).read_bytes())
    with naming_file(path), decoding("a pickle"):
        return DataUnpickler(stream).load()
