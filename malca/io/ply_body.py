"""The rows of a PLY file's elements, to and from a column for each property."""

from array import array
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np

from malca.io.blocks import BLOCK_ROWS
from malca.io.columns import cast_exactly, columns_from_records
from malca.io.errors import check_holds
from malca.io.ply_header import Element, Header, Property
from malca.io.polygons import Lists
from malca.io.records import bytes_left, check_nothing_follows, parse_records, read_records

Table = dict[str, np.ndarray | Lists]
_DOUBLE = np.dtype(np.float64)


def read_body(file: BinaryIO, header: Header) -> dict[str, Table]:
    """Each element that has rows, by name."""
    lines, tables = filter(bytes.strip, file), {}
    for element in header.elements:
        if not element.count or not element.properties:
            continue
        if element.name in tables:
            raise ValueError(f"the header declares the element {element.name!r} twice")
        if element.list_names:
            blocks = _ascii_blocks(lines, element) if header.encoding == "ascii" else _binary_blocks(file, element)
            tables[element.name] = _joined(list(blocks))
        elif header.encoding == "ascii":
            tables[element.name] = {**columns_from_records(parse_records(lines, element.scalar_dtype, element.count))}
        else:
            tables[element.name] = {**columns_from_records(read_records(file, element.scalar_dtype, element.count))}
    check_nothing_follows(file)
    return tables


def _ascii_blocks(lines: Iterator[bytes], element: Element) -> Iterator[Table]:
    """Parsed to doubles, the rows are a binary element whose every type is double."""
    doubles = [Property(name, _DOUBLE, None if length is None else _DOUBLE) for name, _, length in element.properties]
    for start in range(0, element.count, BLOCK_ROWS):
        count = min(BLOCK_ROWS, element.count - start)
        data = np.array(b" ".join(islice(lines, count)).split(), _DOUBLE).tobytes()
        table, rows, size = _decode(data, doubles, count)
        if (rows, size) != (count, len(data)):
            raise ValueError(f"truncated or damaged: the {element.count:,} {element.name!r} rows do not fit the header")
        for name, dtype, length_dtype in element.properties:
            column = table[name]
            if length_dtype is not None and isinstance(column, Lists):
                table[name] = Lists(_cast(column.lengths, length_dtype, name), _cast(column.values, dtype, name))
            else:
                table[name] = _cast(np.asarray(column), dtype, name)
        yield table


def _cast(values: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    cast = values.astype(dtype) if dtype.kind == "f" else cast_exactly(values, dtype)
    if cast is None:
        raise ValueError(f"{name!r} holds values that do not fit its declared type, {dtype}")
    return cast


def _binary_blocks(file: BinaryIO, element: Element) -> Iterator[Table]:
    done, window = 0, 1 << 22
    while done < element.count:
        start, left = file.tell(), bytes_left(file)
        table, rows, size = _decode(file.read(min(window, left)), element.properties, element.count - done)
        file.seek(start + size)
        if rows:
            done += rows
            yield table
        elif window < left:
            window *= 4
        else:
            check_holds(element.count, done, f"{element.name!r} rows")


def _decode(data: bytes, properties: list[Property], most: int) -> tuple[Table, int, int]:
    """The whole rows at the start of `data`, up to `most`; their number; and their size in bytes."""
    starts, size = _walk(data, properties, 1)
    if not size:
        return {}, 0, 0
    # Nearly always, every row is shaped like the first, and the rows need not be visited one by one.
    count = min(most, len(data) // size)
    starts, size = starts + size * np.arange(count)[:, None], size * count
    for at, (_, _, length_dtype) in enumerate(properties):
        if length_dtype is not None:
            lengths = _at_every_byte(data, length_dtype)[starts[:, at]]
            if (lengths != lengths[0]).any():
                starts, size = _walk(data, properties, most)
                break
    table: Table = {}
    for (name, dtype, length_dtype), offsets in zip(properties, starts.T, strict=True):
        if length_dtype is None:
            table[name] = _values_at(data, dtype, offsets)
        else:
            lengths = _values_at(data, length_dtype, offsets)
            items = _item_offsets(offsets + length_dtype.itemsize, lengths, dtype.itemsize)
            table[name] = Lists(lengths, _values_at(data, dtype, items))
    return table, len(starts), size


def _walk(data: bytes, properties: list[Property], most: int) -> tuple[np.ndarray, int]:
    """Where each property of each whole row starts, (rows, properties), and where the last row ends."""
    steps = [
        (dtype.itemsize, 0, None) if length is None else (length.itemsize, dtype.itemsize, _at_every_byte(data, length))
        for _, dtype, length in properties
    ]
    starts, position, end, rows = array("q"), 0, 0, 0
    while rows < most:
        for size, item_size, lengths in steps:
            starts.append(position)
            if lengths is not None and position < len(lengths):
                length = lengths.item(position)
                position += item_size * int(length) if 0 <= length <= len(data) else len(data)
            position += size
        if position > len(data):
            break
        end, rows = position, rows + 1
    return np.array(starts[: rows * len(steps)], np.int64).reshape(rows, len(steps)), end


def _at_every_byte(data: bytes | bytearray, dtype: np.dtype) -> np.ndarray:
    """The value that would start at each byte."""
    return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, 0, (1,))


def _values_at(data: bytes, dtype: np.dtype, offsets: np.ndarray) -> np.ndarray:
    return _at_every_byte(data, dtype)[offsets].astype(dtype.newbyteorder("="), copy=False)


def _item_offsets(starts: np.ndarray, lengths: np.ndarray, item_size: int) -> np.ndarray:
    counts = lengths.astype(np.int64)
    return np.repeat(starts - item_size * (np.cumsum(counts) - counts), counts) + item_size * np.arange(counts.sum())


def _joined(blocks: list[Table]) -> Table:
    table: Table = {}
    for name in list(blocks[0]):
        parts = [block.pop(name) for block in blocks]
        is_list = isinstance(parts[0], Lists)
        table[name] = Lists(*map(np.concatenate, zip(*parts, strict=True))) if is_list else np.concatenate(parts)
    return table


def count_rows(table: Table) -> int:
    column = next(iter(table.values()))
    return len(column.lengths if isinstance(column, Lists) else column)


def write_rows_with_lists(file: BinaryIO, table: Table, properties: list[Property]) -> None:
    """Write the table in binary, with the types of `properties`."""
    done, count = dict.fromkeys(table, 0), count_rows(table)
    for start in range(0, count, BLOCK_ROWS):
        rows = slice(start, min(start + BLOCK_ROWS, count))
        sizes = np.empty((rows.stop - start, len(properties)), np.int64)
        for at, (name, dtype, length_dtype) in enumerate(properties):
            sizes[:, at] = dtype.itemsize
            if length_dtype is not None:
                sizes[:, at] = sizes[:, at] * table[name][0][rows] + length_dtype.itemsize
        starts, data = np.cumsum(sizes).reshape(sizes.shape) - sizes, bytearray(sizes.sum())
        for (name, dtype, length_dtype), offsets in zip(properties, starts.T, strict=True):
            column = table[name]
            if length_dtype is not None and isinstance(column, Lists):
                _at_every_byte(data, length_dtype)[offsets] = column.lengths[rows]
                items = _item_offsets(offsets + length_dtype.itemsize, column.lengths[rows], dtype.itemsize)
                _at_every_byte(data, dtype)[items] = column.values[done[name] : done[name] + len(items)]
                done[name] += len(items)
            else:
                _at_every_byte(data, dtype)[offsets] = column[rows]
        file.write(data)
