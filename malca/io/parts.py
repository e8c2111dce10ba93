"""Writing a cloud that is larger than memory. Its parts gather on disk, and the ordinary writers work through them."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from malca.io.blocks import blocks_of
from malca.io.cloud import PointCloud
from malca.io.columns import COLOURS, Columns, eight_bit_colours, has_colours, largest
from malca.io.errors import StrPath, encoding, naming_file
from malca.io.formats import check_writable, write_points
from malca.io.frames import ReferenceFrame

_POINTS, _NORMALS = ("points",), ("normals",)  # Keys that no field can have.


def write_parts(path: StrPath, parts: Iterable[PointCloud], *, frame: ReferenceFrame | None = None) -> None:
    """Like `write_points`, for several clouds as one. Given a generator, it has one in memory at a time.

    The points, normals and fields are kept; faces, viewpoints and what only a part's own format holds are not. What a
    part lacks is NaN for its points, or 0 in a field of integers. The folder needs room for a second, raw copy.

    Args:
        frame: the result's; by default the first part's.
    """
    check_writable(path)
    spools: dict[str | tuple[str], _Spool] = {}
    count, were_float32 = 0, True
    with ExitStack() as files:
        for part in parts:
            frame = frame or part.frame
            were_float32 &= part.points.dtype == np.float32 or part.metadata.get("was_float32", False)
            with naming_file(path), encoding(path):
                for key, values in _arrays_of(part).items():
                    if key not in spools:
                        spools[key] = _Spool(Path(path).resolve().parent, values, key in COLOURS)
                        files.callback(spools[key].close)
                    spools[key].append(values, count, key)
                    del values
            count += len(part)
            del part  # Before the generator makes the next.
        with encoding(path):
            arrays = {key: spool.mapped(count) for key, spool in spools.items()}
        fields = {key: values for key, values in arrays.items() if isinstance(key, str)}
        points, metadata = arrays.get(_POINTS, np.empty((0, 3))), {"was_float32": were_float32}
        write_points(
            path, PointCloud(points, arrays.get(_NORMALS), None, fields, metadata, None, frame or ReferenceFrame())
        )


def _arrays_of(part: PointCloud) -> dict[str | tuple[str], np.ndarray]:
    arrays: dict[str | tuple[str], np.ndarray] = {_POINTS: part.points}
    if part.normals is not None:
        arrays[_NORMALS] = part.normals
    arrays.update((part.fields | _whole_colours(part.fields)).items())
    return arrays if len(part) else {}


def _whole_colours(fields: Columns) -> Columns:
    """In 8 bits where that is exact, and otherwise in 16."""
    if narrow := eight_bit_colours(fields):
        return narrow
    if not has_colours(fields):
        return {}
    top = largest(*(fields[name] for name in COLOURS))
    factor = 65535 if top <= 1 else 257 if top <= 255 else 1
    return {name: np.nan_to_num(fields[name] * np.float32(factor)).round().astype(np.uint16) for name in COLOURS}


class _Spool:
    """An array that grows in a file without a name, which nothing can leave behind."""

    def __init__(self, folder: Path, like: np.ndarray, is_colour: bool) -> None:
        self.folder, self.dtype, self.row_shape, self.is_colour = folder, like.dtype, like.shape[1:], is_colour
        self.file, self.count = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115

    def append(self, values: np.ndarray, start: int, name: object) -> None:
        if values.shape[1:] != self.row_shape or (values.dtype.kind == "U") != (self.dtype.kind == "U"):
            raise ValueError(f"the parts hold different things in the field {name!r}")
        if (dtype := np.result_type(self.dtype, values.dtype)) != self.dtype:
            earlier, old_file = self.mapped(self.count), self.file
            self.file, self.dtype, self.count = tempfile.TemporaryFile(dir=self.folder), dtype, 0  # noqa: SIM115
            with old_file:
                self._write(earlier)
        self._fill_to(start)
        self._write(values)

    def mapped(self, count: int) -> np.ndarray:
        self._fill_to(count)
        self.file.flush()
        return np.memmap(self.file, self.dtype, "r", shape=(count, *self.row_shape))

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, what is still buffered fails again.
            self.file.close()

    def _fill_to(self, count: int) -> None:
        gap = np.full((), np.nan, self.dtype) if self.dtype.kind == "f" else np.zeros((), self.dtype)
        self._write(np.broadcast_to(gap, (count - self.count, *self.row_shape)))

    def _write(self, values: np.ndarray) -> None:
        widens = self.is_colour and (values.dtype, self.dtype) == (np.uint8, np.uint16)
        self.file.seek(0, 2)
        for block in blocks_of(values):
            self.file.write((block * np.uint16(257) if widens else block).astype(self.dtype, copy=False).tobytes())
        self.count += len(values)
