"""Wavefront OBJ. Only vertices and normals are written anew: trimesh would reorder them, and split quads."""

import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from malca.io.blocks import TEXT_ROWS, row_blocks
from malca.io.cloud import PointCloud
from malca.io.columns import COLOURS
from malca.io.frames import names_a_system
from malca.io.motion import Motion, move_normals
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
from malca.io.records import format_cells
from malca.io.references import relinked

_LISTS = (b"v", b"vt", b"vn")


@dataclass(frozen=True, eq=False)
class _Source:
    runs: list[tuple[bytes, int, bytes]]  # Of lines with one keyword: it, their number, and their packed text.
    normals: np.ndarray  # (M, 3), which faces index apart from the vertices
    anchors: np.ndarray  # (M,), a vertex that each belongs to
    folder: Path
    vertex_count: int
    faces: np.ndarray | None
    fields: dict[str, np.ndarray]

    def moved(self, motion: Motion, cloud: PointCloud) -> "_Source":
        if self.vertex_count != len(cloud):
            return self
        return replace(self, normals=move_normals(motion, cloud.points[self.anchors], self.normals))


def read(path: Path) -> PointCloud:
    runs: list[tuple[bytes, int, bytes]] = []
    parts: dict[bytes, list[np.ndarray]] = {keyword: [] for keyword in (*_LISTS, b"f", b"lengths", b"colours")}
    counts = dict.fromkeys(_LISTS, 0)
    with path.open("rb") as file:
        for keyword, group in groupby(_logical_lines(file), lambda line: b"".join(line.split(None, 1)[:1])):
            while lines := list(islice(group, TEXT_ROWS)):
                text = b"".join(lines)
                if keyword == b"f":
                    corners = [line.partition(b"#")[0].split()[1:] for line in lines]
                    parts[b"lengths"].append(np.fromiter(map(len, corners), np.int32))
                    parts[keyword].append(_parse_corners([word for words in corners for word in words], counts))
                elif keyword in _LISTS:
                    columns = (1, 2) if keyword == b"vt" else (1, 2, 3)
                    parts[keyword].append(np.loadtxt(lines, usecols=columns, ndmin=2))
                    counts[keyword] += len(lines)
                    if keyword != b"vt":
                        tails = [b"".join(line.split(None, 4)[4:]).rstrip() for line in lines]
                        text = b"\n".join(tails)
                    if keyword == b"v" and all(len(tail.partition(b"#")[0].split()) >= 3 for tail in tails):
                        parts[b"colours"].append(np.loadtxt(tails, np.float32, usecols=(0, 1, 2), ndmin=2))
                runs.append((keyword, len(lines), zlib.compress(text, 1)))
    if not parts[b"v"]:
        raise ValueError("holds no points: no line starts with 'v'")
    points, uvs, normals, colours = (
        np.concatenate(parts.pop(key) or [np.empty((0, 3))]) for key in (*_LISTS, b"colours")
    )
    fields = dict(zip(COLOURS, colours.T, strict=True)) if len(colours) == len(points) else {}

    faces, appearance, anchors = None, Appearance(), np.arange(len(normals)) % len(points)
    vertex_normals = normals if len(normals) == len(points) else None
    if blocks := parts.pop(b"f"):
        corners_of = {key: _gather(blocks, at, key, counts[key]) for at, key in enumerate(_LISTS)}
        del blocks
        if (vertices := corners_of[b"v"]) is None:
            raise ValueError("a face refers to vertex 0, but they are counted from 1")
        triangulation = triangulate(points, Lists(np.concatenate(parts[b"lengths"]), vertices))
        faces = triangulation.faces
        if corners_of[b"vt"] is not None:
            appearance = Appearance(uvs=uvs.astype(np.float32)[triangulation.per_corner(corners_of[b"vt"])])
        if (indices := corners_of[b"vn"]) is not None:
            anchors[indices] = vertices
            chosen = np.zeros(len(points), np.int32)
            chosen[vertices] = indices
            vertex_normals = normals[chosen] if np.array_equal(chosen[vertices], indices) else None
    cloud = PointCloud(points, vertex_normals, fields=fields, faces=faces)
    source = _Source(runs, normals, anchors, path.resolve().parent, len(cloud), cloud.faces, dict(cloud.fields))
    cloud.metadata.update(obj=source, appearance=appearance)
    if any(keyword == b"mtllib" for keyword, _, _ in runs):
        cloud.metadata["extras"] = {"obj": "the OBJ file's materials and texture images"}
    return cloud


def _logical_lines(file: BinaryIO) -> Iterator[bytes]:
    if file.read(3) != b"\xef\xbb\xbf":
        file.seek(0)
    for line in file:
        while line.endswith((b"\\\n", b"\\\r\n")) and not line.startswith(b"#"):
            line = line.rstrip()[:-1] + b" " + file.readline()
        yield line if line.endswith(b"\n") else line + b"\n"


def _parse_corners(words: list[bytes], counts: dict[bytes, int]) -> np.ndarray:
    """(C, 1) or (C, 3): the vertex, texture coordinate and normal of each corner, from 0; -1 for none."""
    if b"/" in b"".join(words):
        corners = np.array([[part or b"0" for part in (word + b"//").split(b"/")[:3]] for word in words], np.int64)
    else:
        corners = np.array(words, np.int64)[:, None]
    ends = np.array(list(counts.values()))[: corners.shape[1]]  # Negative numbers count back from there.
    corners = np.where(corners < 0, corners + ends, corners - 1)
    return corners.clip(-1, 2**31 - 1).astype(np.int32)


def _gather(blocks: list[np.ndarray], column: int, keyword: bytes, count: int) -> np.ndarray | None:
    """One of the three indices, if every corner has it."""
    if any(block.shape[1] <= column or (block[:, column] < 0).any() for block in blocks):
        return None
    indices = np.concatenate([block[:, column] for block in blocks])
    if indices.size and indices.max() >= count:
        if keyword != b"v" and not count:  # Exporters leave the indices of a list that they omit.
            return None
        raise ValueError(
            f"truncated or damaged: a face refers to {keyword.decode()!r} {indices.max() + 1:,} of {count:,}"
        )
    return indices


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    source: _Source | None = cloud.metadata.get("obj")
    with path.open("wb") as file:
        if (
            source
            and source.vertex_count == len(cloud)
            and source.faces is cloud.faces
            and all(cloud.fields.get(name) is values for name, values in source.fields.items())
            and colour_names(cloud.fields) == list(source.fields)
        ):
            report_unstored(cloud, list(source.fields), lost)
            file.writelines(_rewritten(source, cloud, path))
        else:
            lost += [text for kind, text in cloud.metadata.get("extras", {}).items() if kind == "obj"]
            _write_new(file, cloud, lost)


def _rewritten(source: _Source, cloud: PointCloud, path: Path) -> Iterator[bytes]:
    vectors, done = {b"v": cloud.points, b"vn": source.normals}, {b"v": 0, b"vn": 0}
    for keyword, count, packed in source.runs:
        text = zlib.decompress(packed)
        if keyword in vectors:
            rows = _lines(keyword.decode(), vectors[keyword][done[keyword] : done[keyword] + count]).splitlines()
            done[keyword] += count
            yield b"".join((b"%s %s" % pair).rstrip() + b"\n" for pair in zip(rows, text.split(b"\n"), strict=True))
        elif keyword == b"mtllib":
            for names in re.findall(r"mtllib\s+(.*\S)", text.decode("utf-8", "surrogateescape")):
                whole = relinked(names, source.folder, path)  # One name with spaces, or several.
                if whole == names:
                    whole = " ".join(relinked(name, source.folder, path) for name in names.split(" "))
                yield f"mtllib {whole}\n".encode("utf-8", "surrogateescape")
        elif keyword.startswith(b"#") and cloud.metadata.get("left_its_frame"):
            yield b"".join(line for line in io.BytesIO(text) if not names_a_system(line.decode("latin-1")))
        else:
            yield text


def _lines(keyword: str, *matrices: np.ndarray) -> bytes:
    cells = [format_cells(column) for matrix in matrices for column in matrix.T]
    return "".join(f"{keyword} {' '.join(row)}\n" for row in zip(*cells, strict=True)).encode()


def _write_new(file: BinaryIO, cloud: PointCloud, lost: list[str]) -> None:
    appearance, colours, names = appearance_of(cloud), colour_bytes(cloud.fields), uv_names(cloud.fields)
    uvs = None if appearance.uvs is None else appearance.uvs.reshape(-1, 2)
    if uvs is None and names:
        uvs = np.column_stack([cloud.fields[name] for name in names])
    is_opaque = colours is not None and colours[:, 3:].min(initial=255) == 255
    report_unstored(cloud, [*colour_names(cloud.fields)[: 3 + is_opaque], *names], lost)
    if appearance.colours is not None:
        lost.append("the colours of the faces")
    for rows in row_blocks(cloud.points, size=TEXT_ROWS):
        file.write(_lines("v", cloud.points[rows], *([] if colours is None else [colours[rows, :3] / np.float32(255)])))
    for keyword, values in (("vt", uvs), ("vn", cloud.normals)):
        if values is not None:
            file.writelines(_lines(keyword, values[rows]) for rows in row_blocks(values, size=TEXT_ROWS))
    if cloud.faces is not None:
        corner = ("{0}/" + "{1}" * (uvs is not None) + "/" + "{0}" * (cloud.normals is not None)).rstrip("/")
        for rows in row_blocks(cloud.faces, size=TEXT_ROWS):
            vertices = (cloud.faces[rows].ravel() + 1).tolist()
            places = vertices if appearance.uvs is None else range(3 * rows.start + 1, 3 * rows.stop + 1)
            words = map(corner.format, vertices, places)
            file.write("".join(map("f {} {} {}\n".format, words, words, words)).encode())
