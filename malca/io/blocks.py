"""Working through long arrays in blocks, so that temporaries stay small."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

BLOCK_ROWS = 65536
TEXT_ROWS = 8192  # Each cell of a block of text is a Python string.


def row_blocks(*arrays: np.ndarray, size: int = BLOCK_ROWS) -> Iterator[slice]:
    """Slices that cover the arrays' rows. An array that maps a file gives back its pages after each."""
    count = len(arrays[0])
    mappings = [mapping for mapping in map(_mapping_of, arrays) if mapping is not None]
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


def blocks_of(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[rows] for rows in row_blocks(array))


def sample_of(array: np.ndarray, size: int = 10_000) -> np.ndarray:
    """About `size` rows, evenly spread."""
    stride = len(array) // size + 1 | 1  # Odd, or it might keep to one beam of a scanner.
    return np.concatenate([array[:0], *(block[::stride].copy() for block in blocks_of(array))])


def _mapping_of(array: Any) -> mmap.mmap | None:
    """Only a read-only mapping: giving back the pages of a private one would undo the changes to it."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode == "r":
            return array.base if hasattr(mmap, "MADV_DONTNEED") else None
        array = array.base
    return None
