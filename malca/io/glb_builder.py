"""A new GLB file. trimesh writes its nodes and materials; the arrays are added in blocks, which it cannot do."""

import json
import struct
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from malca.io.blocks import blocks_of, sample_of
from malca.io.cloud import PointCloud
from malca.io.extras import require
from malca.io.motion import pose_of
from malca.io.polygons import appearance_of, colour_bytes, colour_names, report_unstored, uv_names
from malca.io.precision import float32_holds

_COMPONENT_TYPES = {"u1": 5121, "<u4": 5125, "<f4": 5126}
_POINTS_MODE = 0
_Convert = Callable[[np.ndarray], np.ndarray]


class Part(NamedTuple):
    """A mesh of the scene, which takes the cloud's next vertices and faces."""

    name: str
    vertex_count: int
    face_count: int
    material: Any


def import_extra() -> ModuleType:
    require("PIL", "malca[mesh]")  # Without it, trimesh drops textures.
    return require("trimesh", "malca[mesh]")


def write_document(file: BinaryIO, document: dict[str, Any], bytes_after: int) -> None:
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    if (size := 20 + len(text) + bytes_after) >= 2**32:
        raise ValueError("GLB holds at most 4 GB; write .ply instead")
    file.write(struct.pack("<4sIII4s", b"glTF", 2, size, len(text), b"JSON") + text)


def build(file: BinaryIO, cloud: PointCloud, parts: list[Part], lost: list[str]) -> None:
    attributes, faces = _vertex_attributes(cloud, lost)
    points = attributes["POSITION"]
    if len(points) != len(cloud):
        parts = [parts[0]._replace(vertex_count=len(points), face_count=len(points) // 3)]
    # Vertices are float32, but a node's translation has every digit.
    centre = np.zeros(3) if float32_holds(points) else np.nanmedian(sample_of(points), axis=0)
    conversions: dict[str, tuple[str, _Convert]] = {
        "POSITION": ("<f4", lambda block: block - centre),
        "NORMAL": ("<f4", np.nan_to_num),
        "TEXCOORD_0": ("<f4", lambda block: block * [1, -1] + [0, 1]),  # glTF's v runs downwards.
        "COLOR_0": ("u1", lambda block: np.pad(block, ((0, 0), (0, 4 - block.shape[1])), constant_values=255)),
    }
    buffer, first_vertex, first_face = _Buffer(parts, centre, "TEXCOORD_0" in attributes), 0, 0
    for part, mesh in zip(parts, buffer.document["meshes"], strict=True):
        (primitive,), rows = mesh["primitives"], slice(first_vertex, first_vertex + part.vertex_count)
        primitive["attributes"] = {
            name: buffer.add(values[rows], *conversions[name], has_bounds=name == "POSITION")
            for name, values in attributes.items()
            if name != "NORMAL" or values[rows].any()
        }
        if faces is not None and part.face_count:
            corners = faces[first_face : first_face + part.face_count].reshape(-1, 1)
            primitive["indices"] = buffer.add(corners, "<u4", partial(np.add, np.int64(-first_vertex)))
        else:
            del primitive["indices"]
            primitive["mode"] = _POINTS_MODE
        first_vertex, first_face = rows.stop, first_face + part.face_count
    buffer.write(file)


def _vertex_attributes(cloud: PointCloud, lost: list[str]) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    appearance, names, faces = appearance_of(cloud), uv_names(cloud.fields), cloud.faces
    report_unstored(cloud, [*colour_names(cloud.fields), *names], lost)
    uvs = np.column_stack([cloud.fields[name] for name in names]) if names else None
    given = {
        "POSITION": cloud.points,
        "NORMAL": cloud.normals,
        "TEXCOORD_0": uvs,
        "COLOR_0": colour_bytes(cloud.fields),
    }
    attributes = {name: values for name, values in given.items() if values is not None}
    if faces is None or (appearance.uvs is None and appearance.colours is None):
        return attributes, faces
    # glTF has nothing per face, so each corner becomes a vertex.
    attributes = {name: values[faces.ravel()] for name, values in attributes.items()}
    if appearance.uvs is not None:
        attributes["TEXCOORD_0"] = appearance.uvs.reshape(-1, 2)
    if appearance.colours is not None:
        attributes["COLOR_0"] = appearance.colours.repeat(3, axis=0)
    return attributes, np.arange(faces.size, dtype=np.uint32).reshape(-1, 3)


class _Buffer:
    """A file with a stand-in triangle for each part, and the arrays that take their place."""

    def __init__(self, parts: list[Part], centre: np.ndarray, has_uvs: bool) -> None:
        trimesh = import_extra()
        scene = trimesh.Scene()
        for part in parts:
            is_textured = has_uvs or part.material is not None
            visual = trimesh.visual.TextureVisuals(np.eye(3, 2), part.material) if is_textured else None
            triangle = trimesh.Trimesh(np.eye(3), [[0, 1, 2]], visual=visual)
            scene.add_geometry(triangle, part.name, transform=pose_of(np.eye(3), centre))
        data = scene.export(file_type="glb")
        json_end = 20 + int.from_bytes(data[12:16], "little")
        self.document, self.start = json.loads(data[20:json_end]), data[json_end + 8 :]
        self.size = len(self.start)
        self.arrays: list[tuple[np.ndarray, str, _Convert]] = []

    def add(self, values: np.ndarray, code: str, convert: _Convert, has_bounds: bool = False) -> int:
        """Returns the number of the array's accessor."""
        width, views, accessors = convert(values[:1]).shape[1], self.document["bufferViews"], self.document["accessors"]
        accessor = {"bufferView": len(views), "componentType": _COMPONENT_TYPES[code], "count": len(values)}
        description: dict[str, Any] = {"type": f"VEC{width}" if width > 1 else "SCALAR", "normalized": code == "u1"}
        if has_bounds:
            for end, extreme in (("min", np.fmin), ("max", np.fmax)):
                bound = extreme.reduce([extreme.reduce(block) for block in blocks_of(values)])
                description[end] = np.nan_to_num(convert(bound).astype(code)).tolist()
        length = len(values) * width * np.dtype(code).itemsize
        views.append({"buffer": 0, "byteOffset": self.size, "byteLength": length})
        accessors.append(accessor | description)
        self.arrays.append((values, code, convert))
        self.size += length
        return len(accessors) - 1

    def write(self, file: BinaryIO) -> None:
        write_document(file, self.document | {"buffers": [{"byteLength": self.size}]}, 8 + self.size)
        file.write(struct.pack("<I4s", self.size, b"BIN") + self.start)
        for values, code, convert in self.arrays:
            file.writelines(convert(block).astype(code).tobytes() for block in blocks_of(values))
