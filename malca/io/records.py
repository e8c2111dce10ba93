"""Tables whose header declares each column's type and the number of rows."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import IO, BinaryIO

import numpy as np

from malca.io.blocks import TEXT_ROWS, row_blocks
from malca.io.columns import Columns, cast_exactly
from malca.io.errors import check_holds


def parse_records(lines: Iterator[bytes], dtype: np.dtype, count: int) -> np.ndarray:
    """Parse the next `count` lines, none of them blank. Memory follows the lines that exist, not `count`."""
    names = dtype.names or ()
    # Through float64, because writers put `255.0` in integer columns.
    wide = np.dtype([(name, dtype[name] if dtype[name].itemsize == 8 else "f8") for name in names])
    records, done = np.empty(0, dtype), 0
    while block := list(islice(lines, min(TEXT_ROWS, count - done))):
        try:
            parsed = np.loadtxt(block, wide, comments=None, ndmin=1)
        except ValueError as error:
            for number, line in enumerate(block, done + 1):
                if (found := len(line.split())) != len(names):
                    raise ValueError(
                        f"truncated or damaged: point {number:,} of {count:,} has {found} values, not {len(names)}"
                    ) from error
            raise
        for name in names:
            if dtype[name].kind != "f" and cast_exactly(parsed[name], dtype[name]) is None:
                raise ValueError(f"{name!r} holds values that do not fit its declared type, {dtype[name]}")
        with np.errstate(over="ignore"):
            records.resize(done + len(block), refcheck=False)  # In place: large blocks are remapped, not copied.
            records[done:] = parsed.astype(dtype)
        done += len(block)
    check_holds(count, done, "points")
    return records


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def read_records(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    check_holds(count, bytes_left(file) // dtype.itemsize, "points")
    return np.frombuffer(file.read(count * dtype.itemsize), dtype)


def write_records(file: IO[bytes], columns: Columns, dtype: np.dtype) -> None:
    """Write the columns as rows of `dtype`. NumPy's own `tofile` does not notice when its last bytes fail."""
    for rows in row_blocks(*columns.values()):
        file.write(pack_records([values[rows] for values in columns.values()], dtype))


def pack_records(columns: list[np.ndarray], dtype: np.dtype) -> bytes:
    with np.errstate(over="ignore"):
        return np.rec.fromarrays(columns, dtype).tobytes()


def format_cells(values: np.ndarray) -> list[str]:
    """Each number in the fewest digits that read back to it."""
    return list(map(str, values if values.dtype == np.float32 else values.tolist()))


def format_rows(columns: Columns, delimiter: str = " ") -> Iterator[str]:
    for rows in row_blocks(*columns.values(), size=TEXT_ROWS):
        yield join_cells([format_cells(values[rows]) for values in columns.values()], delimiter)


def join_cells(columns: list[list[str]], delimiter: str) -> str:
    return "\n".join(map(delimiter.join, zip(*columns, strict=True))) + "\n"


def check_nothing_follows(file: BinaryIO) -> None:
    while rest := file.read(1 << 20):
        if rest.strip(b"\0\x1a \t\r\n"):  # Writers pad with these.
            raise ValueError("holds more data than its header declares")
