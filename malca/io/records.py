"""Tables whose header declares each column's type and the number of rows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from malca.io.columns import Columns, cast_exactly
from malca.io.errors import check_holds

BLOCK_ROWS = 65536


def parse_records(lines: Iterator[bytes], dtype: np.dtype, count: int) -> np.ndarray:
    """Parse the next `count` lines, none of them blank. Memory follows the lines that exist, not `count`."""
    names = dtype.names or ()
    # Through float64, because writers put `255.0` in integer columns.
    wide = np.dtype([(name, dtype[name] if dtype[name].itemsize == 8 else "f8") for name in names])
    blocks, done = [np.empty(0, dtype)], 0
    while block := list(islice(lines, min(BLOCK_ROWS, count - done))):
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
            blocks.append(parsed.astype(dtype))
        done += len(block)
    check_holds(count, done, "points")
    return np.concatenate(blocks)


def format_rows(columns: Columns, delimiter: str = " ") -> Iterator[str]:
    """Blocks of lines, each number in the fewest digits that read back to it."""
    for start in range(0, len(next(iter(columns.values()))), BLOCK_ROWS):
        blocks = (values[start : start + BLOCK_ROWS] for values in columns.values())
        cells = [map(str, block if block.dtype == np.float32 else block.tolist()) for block in blocks]
        yield "".join(delimiter.join(row) + "\n" for row in zip(*cells, strict=True))


def check_nothing_follows(rest: bytes) -> None:
    if rest.strip(b"\0\x1a \t\r\n"):  # Writers pad with these.
        raise ValueError("holds more data than its header declares")
