"""STL. trimesh parses the text form; the binary one is an array of records, which may carry a colour each."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from malca.io.blocks import BLOCK_ROWS, blocks_of, row_blocks
from malca.io.cloud import PointCloud
from malca.io.errors import check_holds, decoding
from malca.io.extras import require
from malca.io.polygons import Appearance, appearance_of, area_vectors, report_unstored
from malca.io.precision import float32_holds
from malca.io.records import bytes_left, check_nothing_follows

_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_FACET = "facet normal {} {} {}\nouter loop\n" + "vertex {} {} {}\n" * 3 + "endloop\nendfacet\n"
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


class _Source(NamedTuple):
    header: bytes
    attributes: np.ndarray  # (T,)


def import_extra() -> ModuleType:
    return require("trimesh", "malca[mesh]")


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        header, count = file.read(80), int.from_bytes(file.read(4), "little")
        # Binary files may start with "solid" too.
        says_solid = header.lstrip(b"\xef\xbb\xbf \t\r\n")[:5].lower() == b"solid"
        if says_solid and count >> 24 and b"\0" not in header and bytes_left(file) != count * _RECORD.itemsize:
            return _read_text(path)
        check_holds(max(count, 1), bytes_left(file) // _RECORD.itemsize, "triangles")
        attributes = np.empty(count, np.uint16)

        def corner_blocks() -> Iterator[np.ndarray]:
            for rows in row_blocks(attributes, size=BLOCK_ROWS // 3):
                records = np.frombuffer(file.read((rows.stop - rows.start) * _RECORD.itemsize), _RECORD)
                attributes[rows] = records["attribute"]
                yield records["corners"].reshape(-1, 3)

        cloud = _welded(corner_blocks(), 3 * count, np.dtype(np.float32))
        check_nothing_follows(file)
    cloud.metadata.update(stl=_Source(header, attributes), appearance=Appearance(_colours(header, attributes)))
    return cloud


def _read_text(path: Path) -> PointCloud:
    trimesh = import_extra()
    with path.open("rb") as file:
        file.seek(max(bytes_left(file) - 1000, 0))
        if b"endsolid" not in file.read().lower().rpartition(b"endfacet")[2]:
            raise ValueError("truncated: it does not end with 'endsolid'")
        file.seek(0)
        with decoding("STL"):
            loaded = trimesh.exchange.stl.load_stl_ascii(file)
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = [np.asarray(solid["vertices"], np.float64) for solid in solids]
    return _welded(chain.from_iterable(map(blocks_of, corners)), sum(map(len, corners)), np.dtype(np.float64))


def _welded(blocks: Iterator[np.ndarray], corner_count: int, dtype: np.dtype) -> PointCloud:
    """The mesh in which equal corners are one vertex. Unlike sorting, a hash table does not need them all at once."""
    bits = np.empty((corner_count, 3), f"u{dtype.itemsize}")  # Of the vertices; rows never written take no memory.
    faces, table = np.empty(corner_count, np.int32), np.full(corner_count * 9 // 8 + 1, -1, np.int32)
    count = done = 0
    for corners in blocks:
        block, pending = (corners + 0).view(bits.dtype), np.arange(len(corners))  # Minus zero becomes zero.
        hashes = ((block ^ (block >> 4 * dtype.itemsize)) * _MIXERS).sum(axis=1)
        slots = ((hashes >> 20) % len(table)).astype(np.int64)
        while len(pending):
            is_free = table[slots] < 0
            claimed, firsts = np.unique(slots[is_free], return_index=True)
            order = np.argsort(firsts)
            table[claimed[order]] = count + np.arange(len(claimed))
            bits[count : count + len(claimed)] = block[pending[is_free][firsts[order]]]
            count += len(claimed)
            faces[done + pending] = table[slots]
            differs = (bits[table[slots]] != block[pending]).any(axis=1)
            pending, slots = pending[differs], (slots[differs] + 1) % len(table)
        done += len(block)
    del table
    return PointCloud(bits[:count].view(dtype).copy(), faces=faces.reshape(-1, 3))


def _colours(header: bytes, attributes: np.ndarray) -> np.ndarray | None:
    """Five bits a channel: red lowest in files of Magics, which say so, and highest where the top bit is set."""
    is_magics = b"COLOR=" in header
    if not ((attributes >> 15 == 0) if is_magics else (attributes >> 15 == 1)).all():
        return None
    shifts = (0, 5, 10) if is_magics else (10, 5, 0)
    return np.column_stack([(((attributes >> shift) & 31) * 255 // 31).astype(np.uint8) for shift in shifts])


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    if cloud.faces is None:
        raise ValueError("STL holds only triangles, and this cloud has none; write .ply instead")
    report_unstored(cloud, [], lost)
    appearance, source, is_binary = appearance_of(cloud), cloud.metadata.get("stl"), float32_holds(cloud.points)
    keeps_source = is_binary and source is not None and len(source.attributes) == len(cloud.faces)
    lost += ["the normals of the vertices"] * (cloud.normals is not None)
    lost += ["the texture coordinates"] * (appearance.uvs is not None)
    lost += ["the colours of the faces"] * (appearance.colours is not None and not keeps_source)
    with path.open("wb") as file:
        header = (source.header if source and keeps_source else bytes(80)) + len(cloud.faces).to_bytes(4, "little")
        file.write(header if is_binary else b"solid mesh\n")
        for rows in row_blocks(cloud.faces):
            normals, corners = area_vectors(cloud.points, cloud.faces[rows]), cloud.points[cloud.faces[rows]]
            normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), np.finfo(float).tiny)
            if is_binary:
                records = np.zeros(len(corners), _RECORD)
                records["normal"], records["corners"] = normals, corners
                records["attribute"] = source.attributes[rows] if source and keeps_source else 0
                file.write(records.tobytes())
            else:  # Text has every digit.
                facets = np.column_stack([normals, corners.reshape(-1, 9)]).tolist()
                file.write("".join(_FACET.format(*facet) for facet in facets).encode())
        file.write(b"" if is_binary else b"endsolid mesh\n")
