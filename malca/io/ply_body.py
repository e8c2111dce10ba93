"""The elements of a PLY file: vertices are decoded, the others are only measured and kept as bytes."""

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np

from malca.io.errors import check_holds
from malca.io.ply_header import Element, Header
from malca.io.records import check_nothing_follows, parse_records


def read_body(file: BinaryIO, header: Header, vertex: Element) -> tuple[np.ndarray, list[tuple[Element, bytes]]]:
    """The vertices' scalar properties, and each other element with its bytes."""
    body = _AsciiBody(file) if header.encoding == "ascii" else _BinaryBody(file, header.encoding)
    others = []
    for element in header.elements:
        if element is vertex:
            records = body.records(element)
        elif element.count and element.properties:
            others.append((element, body.verbatim(element)))
    check_nothing_follows(body.rest())
    return records, others


class _AsciiBody:
    def __init__(self, file: BinaryIO) -> None:
        self.lines: Iterator[bytes] = filter(bytes.strip, file)

    def records(self, element: Element) -> np.ndarray:
        lines = (_without_lists(line, element) for line in self.lines) if element.list_names else self.lines
        return parse_records(lines, element.scalar_dtype, element.count)

    def verbatim(self, element: Element) -> bytes:
        lines = list(islice(self.lines, min(element.count, 2**31 - 1)))
        check_holds(element.count, len(lines), f"{element.name!r} rows")
        _without_lists(lines[-1], element)  # A cut inside the last row leaves the number of lines right.
        return b"".join(lines).rstrip() + b"\n"

    def rest(self) -> bytes:
        return b"".join(islice(self.lines, 2))


def _without_lists(line: bytes, element: Element) -> bytes:
    words, scalars, position = line.split(), [], 0
    for _, _, length_dtype in element.properties:
        word = words[position] if position < len(words) else b""
        if length_dtype is None:
            scalars.append(word)
        position += 1 + (int(word) if length_dtype is not None and word.isdigit() else 0)
    if position != len(words):
        raise ValueError(f"truncated or damaged: a {element.name!r} row has {len(words)} values, not {position}")
    return b" ".join(scalars)


class _BinaryBody:
    def __init__(self, file: BinaryIO, encoding: str) -> None:
        self.data = file.read()
        self.position = 0
        self.is_big_endian = encoding == "binary_big_endian"

    def records(self, element: Element) -> np.ndarray:
        dtype = element.scalar_dtype
        if element.list_names:
            scalars = bytearray()
            self._walk(element, element.count, scalars)
            return np.frombuffer(scalars, dtype)
        check_holds(element.count, (len(self.data) - self.position) // dtype.itemsize, "points")
        records = np.frombuffer(self.data, dtype, element.count, self.position)
        self.position += records.nbytes
        return records

    def verbatim(self, element: Element) -> bytes:
        start = self.position
        lengths = self._walk(element, 1)
        row_size = self.position - start
        # Nearly always, every row is shaped like the first, and the rows need not be visited one by one.
        if start + row_size * element.count <= len(self.data) and all(
            (np.ndarray(element.count, dtype, self.data, offset, (row_size,)) == length).all()
            for dtype, offset, length in lengths
        ):
            self.position = start + row_size * element.count
        else:
            self._walk(element, element.count - 1)
        return self.data[start : self.position]

    def rest(self) -> bytes:
        return self.data[self.position :]

    def _walk(self, element: Element, rows: int, scalars: bytearray | None = None) -> list[tuple[np.dtype, int, int]]:
        """Step over rows, collecting their scalars. Returns the type, offset and value of the last row's lengths."""
        lengths: list[tuple[np.dtype, int, int]] = []
        for _ in range(rows):
            lengths = []
            for _, dtype, length_dtype in element.properties:
                start = self.position
                self.position += (dtype if length_dtype is None else length_dtype).itemsize
                value = self.data[start : self.position]
                if length_dtype is not None:
                    length = int.from_bytes(value, "big" if self.is_big_endian else "little")
                    lengths.append((length_dtype, start, length))
                    self.position += length * dtype.itemsize
                elif scalars is not None:
                    scalars += value
            if self.position > len(self.data):
                raise ValueError(f"truncated: the file ends inside its {element.count:,} {element.name!r} rows")
        return lengths
