"""An array, a tensor or a dict of them saved by `torch.save`, read without torch."""

import io
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.errors import check_holds, decoding
from malca.io.npy import cloud_from_arrays
from malca.io.pickles import DataUnpickler
from malca.io.unnamed import cloud_from_matrix

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
}


class _Tensor(NamedTuple):
    type_code: str
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def over(self, storage: bytes, byte_order: str) -> np.ndarray:
        dtype = np.dtype(byte_order + self.type_code)
        check_holds(math.prod(map(int, self.shape)), len(storage) // dtype.itemsize, "values")
        strides = [int(stride) * dtype.itemsize for stride in self.strides]
        # The constructor checks that the view stays inside the buffer.
        return np.ndarray(self.shape, dtype, storage, int(self.offset) * dtype.itemsize, strides)


class _TensorUnpickler(DataUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_TYPES:
            return name
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _Tensor(storage[0], storage[1], offset, shape, strides)
        return super().find_class(module, name)

    def persistent_load(self, identifier: Any) -> tuple[str, str]:
        _, storage_type, key, *_ = identifier
        return _STORAGE_TYPES[storage_type], key


def read(path: Path) -> PointCloud:
    with path.open("rb") as file, decoding("a torch file"):
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        saved = _load_zip(file) if is_zip else _load_legacy(io.BytesIO(file.read()))
    if isinstance(saved, dict) and all(isinstance(name, str) for name in saved):
        return cloud_from_arrays({name: array for name, array in saved.items() if isinstance(array, np.ndarray)})
    if not isinstance(saved, np.ndarray):
        raise ValueError(f"holds a {type(saved).__name__}, not an array or tensor of points")
    return cloud_from_matrix(saved)


def _with_arrays(saved: Any, array_of: Callable[[_Tensor], np.ndarray]) -> Any:
    if isinstance(saved, dict):
        return {name: array_of(value) if isinstance(value, _Tensor) else value for name, value in saved.items()}
    return array_of(saved) if isinstance(saved, _Tensor) else saved


def _load_zip(stream: BinaryIO) -> Any:
    with zipfile.ZipFile(stream) as archive:
        entries = {name.partition("/")[2]: name for name in archive.namelist()}
        if "data.pkl" not in entries:
            raise ValueError("it is a zip archive of something else")
        saved = _TensorUnpickler(io.BytesIO(archive.read(entries["data.pkl"]))).load()
        order = ">" if "byteorder" in entries and archive.read(entries["byteorder"]) == b"big" else "<"
        return _with_arrays(saved, lambda each: each.over(archive.read(entries[f"data/{each.storage_key}"]), order))


def _load_legacy(stream: io.BytesIO) -> Any:
    def next_pickle() -> Any:
        return _TensorUnpickler(stream).load()

    magic = next_pickle()
    if not isinstance(magic, int) or magic != _LEGACY_MAGIC:
        raise ValueError("it is a plain pickle, not the output of torch.save")
    _version, _system, saved, keys = (next_pickle() for _ in range(4))
    tensors = [
        value for value in (saved.values() if isinstance(saved, dict) else [saved]) if isinstance(value, _Tensor)
    ]
    item_sizes = {tensor.storage_key: np.dtype(tensor.type_code).itemsize for tensor in tensors}
    storages = {key: stream.read(int.from_bytes(stream.read(8), "little") * item_sizes[key]) for key in keys if tensors}
    return _with_arrays(saved, lambda tensor: tensor.over(storages[tensor.storage_key], "<"))
