"""PLY. The libraries that read it are GPL, or round doubles, or accept truncated files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.columns import (
    as_doubles,
    cast_exactly,
    cloud_from_columns,
    columns_from_records,
    eight_bit_colours,
    flattened,
    header_word,
    numeric_columns,
    renamed_columns,
)
from malca.io.ply_body import read_body
from malca.io.ply_header import BYTE_ORDERS, TYPE_NAMES, Element, Header, read_header
from malca.io.records import format_rows

_PLAIN_HEADER = Header("binary_little_endian")


class _Source(NamedTuple):
    header: Header
    vertex: Element
    others: list[tuple[Element, bytes]]


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header = read_header(file)
        vertex = next((element for element in header.elements if element.name == "vertex"), None)
        if vertex is None or not vertex.scalar_dtype.names:
            raise ValueError("the header declares no vertices")
        records, others = read_body(file, header, vertex)
    extras = {}
    if others:
        extras["ply_elements"] = f"the PLY elements {', '.join(element.name for element, _ in others)}"
    if vertex.list_names:
        extras["ply_lists"] = f"the per-vertex lists {', '.join(vertex.list_names)}"
    return cloud_from_columns(columns_from_records(records), ply=_Source(header, vertex, others), extras=extras)


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    header, vertex, others = cloud.metadata.get("ply", _Source(_PLAIN_HEADER, Element("vertex", len(cloud)), []))
    if others and vertex.count != len(cloud):
        lost.append(f"{cloud.metadata['extras']['ply_elements']}, which refer to another set of vertices")
        others = []
    # The other elements are copied byte for byte, so they fix the encoding.
    encoding = header.encoding if others else _PLAIN_HEADER.encoding

    columns = numeric_columns(cloud, lost)
    if header is _PLAIN_HEADER:
        columns |= eight_bit_colours(columns)
    spellings = {name.lower(): name for name, _, _ in vertex.properties}

    def spelling(name: str) -> str:
        if name in spellings.values():
            return name
        return spellings.get(f"scalar_{name}", header_word(name))  # CloudCompare's prefix, which reading strips.

    columns = renamed_columns(flattened(columns), spelling)
    for name, values in columns.items():
        if values.dtype.str[1:] not in TYPE_NAMES:  # PLY has no 64-bit integers.
            narrow = cast_exactly(values, np.int32)
            columns[name] = as_doubles({name: values}, lost)[name] if narrow is None else narrow

    lines = ["ply", f"format {encoding} 1.0", *header.comments, f"element vertex {len(cloud)}"]
    lines += [f"property {TYPE_NAMES[values.dtype.str[1:]]} {name}" for name, values in columns.items()]
    lines += [line for element, _ in others for line in element.lines]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode("latin-1"))
        if encoding == "ascii":
            file.writelines(block.encode() for block in format_rows(columns))
        else:
            dtype = np.dtype([(name, BYTE_ORDERS[encoding] + values.dtype.str[1:]) for name, values in columns.items()])
            np.rec.fromarrays(list(columns.values()), dtype).tofile(file)
        file.writelines(data for _, data in others)
