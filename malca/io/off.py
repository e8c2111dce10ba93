"""Geomview's OFF, with the colours, normals, texture coordinates and polygons that trimesh would drop."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from malca.io.blocks import TEXT_ROWS
from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import COLOURS, Columns, cast_exactly, cloud_from_columns, columns_from_records
from malca.io.errors import check_holds
from malca.io.polygons import (
    Appearance,
    Lists,
    appearance_of,
    colour_bytes,
    colour_names,
    report_unstored,
    triangulate,
    uv_names,
)
from malca.io.records import format_rows, parse_records

_CHANNELS = (*COLOURS, "alpha")


class _Source(NamedTuple):
    faces: np.ndarray | None
    polygon_count: int
    packed_lines: list[bytes]


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        lines = filter(bytes.strip, (line.partition(b"#")[0] if b"#" in line else line for line in file))
        # In ModelNet, the counts follow the keyword without a space.
        if not (match := re.match(rb"(?:\xef\xbb\xbf)?\s*((?:ST)?C?N?)OFF(.*)", next(lines, b""))):
            raise ValueError("is not an OFF file in three dimensions: it does not start with 'OFF'")
        counts = (match[2].strip() or next(lines, b"")).split()[:2]
        if len(counts) < 2 or not all(count.isdigit() for count in counts):
            raise ValueError("does not state its numbers of vertices and faces, as an OFF file in text does")
        (vertex_count, polygon_count), first = map(int, counts), next(lines, b"")
        dtype = np.dtype([(name, "f8") for name in _vertex_names(match[1], len(first.split()))])
        columns = columns_from_records(parse_records(chain([first], lines), dtype, vertex_count))
        cloud = cloud_from_columns(columns | _narrowed_colours(columns))
        del columns
        if polygon_count:
            cloud = _with_faces(cloud, lines, polygon_count)
        if next(lines, None):
            raise ValueError("holds more data than its header declares")
    return cloud


def _vertex_names(prefix: bytes, width: int) -> list[str]:
    names, uvs = [*COORDINATES, *NORMALS * (b"N" in prefix)], ["s", "t"] * (b"ST" in prefix)
    left = width - len(names) - len(uvs)
    return [
        *names,
        *(_CHANNELS[:left] if left in (3, 4) else [f"column_{len(names) + k + 1}" for k in range(left)]),
        *uvs,
    ]


def _narrowed_colours(columns: Columns) -> Columns:
    """Colours run to 255, or else to 1."""
    narrow = {name: cast_exactly(columns[name], np.uint8) for name in colour_names(columns)}
    kept = {name: values for name, values in narrow.items() if values is not None}
    return kept if len(kept) == len(narrow) and any(values.max() > 1 for values in kept.values()) else {}


def _with_faces(cloud: PointCloud, lines: Iterator[bytes], count: int) -> PointCloud:
    packed, lengths, corners, colours, done = [], [], [], [], 0
    while block := list(islice(lines, min(TEXT_ROWS, count - done))):
        rows = [line.split() for line in block]
        sizes = [int(row[0]) for row in rows]
        if any(not 0 <= size < len(row) for size, row in zip(sizes, rows, strict=True)):
            raise ValueError("truncated or damaged: a face has fewer corners than it states")
        words = [word for size, row in zip(sizes, rows, strict=True) for word in row[1 : size + 1]]
        corners.append(np.array(words, np.int64).clip(-1, 2**31 - 1).astype(np.int32))
        lengths.append(np.array(sizes, np.int32))
        tails = [row[size + 1 : size + 4] for size, row in zip(sizes, rows, strict=True)]
        if all(len(tail) == 3 for tail in tails):
            colours.append(np.array(tails, np.float32))
        packed.append(zlib.compress(b"".join(line.rstrip() + b"\n" for line in block), 1))
        done += len(block)
    check_holds(count, done, "faces")
    triangulation = triangulate(cloud.points, Lists(np.concatenate(lengths), np.concatenate(corners)))
    cloud = replace(cloud, faces=triangulation.faces)
    cloud.metadata["off"] = _Source(cloud.faces, count, packed)
    if len(colours) == len(packed):
        shades = colour_bytes(dict(zip(COLOURS, np.concatenate(colours).T, strict=True)))
        cloud.metadata["appearance"] = Appearance(None if shades is None else triangulation.per_face(shades))
    return cloud


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    appearance, channels, uvs = appearance_of(cloud), colour_names(cloud.fields), uv_names(cloud.fields)
    report_unstored(cloud, [*channels, *uvs], lost)
    if appearance.uvs is not None:
        lost.append("the texture coordinates of the faces")
    columns = dict(zip(COORDINATES, cloud.points.T, strict=True))
    if cloud.normals is not None:
        columns |= dict(zip(NORMALS, cloud.normals.T, strict=True))
    columns |= {name: cloud.fields[name] for name in (*channels, *uvs)}
    if channels and columns["red"].dtype.kind != "f" and (colours := colour_bytes(cloud.fields)) is not None:
        columns |= dict(zip(channels, colours.T, strict=True))
    source: _Source | None = cloud.metadata.get("off")
    count = 0
    faces: Iterator[bytes] = iter(())
    if source and source.faces is cloud.faces:
        count, faces = source.polygon_count, map(zlib.decompress, source.packed_lines)
    elif cloud.faces is not None:
        count = len(cloud.faces)
        parts = [
            np.broadcast_to(3, count),
            *cloud.faces.T,
            *([] if appearance.colours is None else appearance.colours.T),
        ]
        faces = map(str.encode, format_rows({str(at): part for at, part in enumerate(parts)}))
    with path.open("wb") as file:
        prefix = "ST" * bool(uvs) + "C" * bool(channels) + "N" * (cloud.normals is not None)
        file.write(f"{prefix}OFF\n{len(cloud)} {count} 0\n".encode())
        file.writelines(chain(map(str.encode, format_rows(columns)), faces))
