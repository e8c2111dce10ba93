"""Binary glTF, through trimesh. A scene is read as one mesh in the scene's frame."""

import json
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.columns import COLOURS
from malca.io.errors import check_holds, decoding
from malca.io.glb_builder import Part, build, import_extra, write_document
from malca.io.motion import Affine, Motion, move_normals
from malca.io.polygons import colour_bytes

_CHANNELS = (*COLOURS, "alpha")
_PACKED_GEOMETRY = ("KHR_draco_mesh_compression", "EXT_meshopt_compression")


@dataclass(frozen=True, eq=False)
class _Source:
    """The file, which a transform leaves whole under one more node. After a warp, it is built anew."""

    document: dict[str, Any]
    rest: bytes  # The chunks after the JSON.
    pose: np.ndarray | None
    parts: list[Part]
    arrays: tuple[Any, ...]  # Of the cloud; if one is another, the caller has changed it.

    def moved(self, motion: Motion, cloud: PointCloud) -> "_Source":
        if isinstance(motion, Affine) and self.pose is not None and self.describes(cloud):
            return replace(self, pose=motion.matrix @ self.pose, arrays=(motion(self.arrays[0])[0], *self.arrays[1:]))
        return replace(self, pose=None)

    def describes(self, cloud: PointCloud) -> bool:
        sample, *arrays = _arrays_of(cloud)
        return (
            len(arrays) == len(self.arrays) - 1
            and all(now is then for now, then in zip(arrays, self.arrays[1:], strict=True))
            and sample.shape == self.arrays[0].shape
            and np.allclose(sample, self.arrays[0], rtol=1e-12, atol=1e-12, equal_nan=True)
        )


def _arrays_of(cloud: PointCloud) -> tuple[Any, ...]:
    return cloud.points[:: len(cloud) // 1000 + 1].astype(np.float64), cloud.faces, *cloud.fields.values()


def read(path: Path) -> PointCloud:
    import_extra()
    with path.open("rb") as file:
        magic, size, json_size = struct.unpack("<4s4xII4x", file.read(20).ljust(20, b"\0"))
        if magic != b"glTF":
            raise ValueError("is not a GLB file: it does not start with 'glTF'")
        check_holds(max(size, 20 + json_size), path.stat().st_size, "bytes")
        with decoding("GLB"):
            document = json.loads(file.read(json_size))
            if packed := set(document.get("extensionsRequired", [])) & set(_PACKED_GEOMETRY):
                raise ValueError(f"its geometry is compressed with {packed.pop()}; export it without")
            file.seek(0)
            clouds, parts = _read_parts(file)
        file.seek(20 + json_size)
        if not clouds:
            raise ValueError("holds no points")
        cloud = clouds[0] if len(clouds) == 1 else _joined(clouds)
        cloud.metadata["glb"] = _Source(document, file.read(size - 20 - json_size), np.eye(4), parts, _arrays_of(cloud))
    if kinds := [kind for kind in ("materials", "images", "animations", "skins", "cameras") if document.get(kind)]:
        cloud.metadata["extras"] = {"glb": f"the GLB file's {', '.join(kinds)}"}
    return cloud


def _read_parts(file: BinaryIO) -> tuple[list[PointCloud], list[Part]]:
    """From trimesh's arrays. Its mesh objects would double them, in float64 and int64."""
    trimesh = import_extra()
    loaded = trimesh.exchange.gltf.load_glb(file)
    graph, clouds, parts = trimesh.scene.transforms.SceneGraph(loaded["base_frame"]), [], []
    for edge in loaded["graph"]:
        graph.update(**edge)
    for node in graph.nodes_geometry:
        pose, name = graph[node]
        clouds.append(cloud := _cloud_of(loaded["geometry"][name], pose))
        material = getattr(loaded["geometry"][name].get("visual"), "material", None)
        parts.append(Part(str(node), len(cloud), 0 if cloud.faces is None else len(cloud.faces), material))
    return clouds, parts


def _cloud_of(geometry: dict[str, Any], pose: np.ndarray) -> PointCloud:
    points, visual = geometry["vertices"], geometry.get("visual")
    fields: dict[str, np.ndarray] = {}
    colours = geometry.get("vertex_colors", getattr(visual, "vertex_attributes", {}).get("color"))
    if colours is not None and len(colours) == len(points):
        fields |= {name: channel.copy() for name, channel in zip(_CHANNELS, np.asarray(colours).T, strict=False)}
    if (uvs := getattr(visual, "uv", None)) is not None:
        fields |= dict(zip("st", np.array(uvs, np.float32).T, strict=True))
    normals = np.array(geometry["vertex_normals"], np.float32) if "vertex_normals" in geometry else None
    faces = np.array(geometry["faces"], np.int32).reshape(-1, 3) if "faces" in geometry else None
    if np.array_equal(pose, np.eye(4)):
        return PointCloud(points.astype(np.float32), normals, fields=fields, faces=faces)
    if faces is not None and np.linalg.det(pose) < 0:
        faces = faces[:, ::-1]
    normals = None if normals is None else move_normals(Affine(pose), points, normals)
    return PointCloud(Affine(pose)(points)[0], normals, fields=fields, faces=faces)


def _joined(clouds: list[PointCloud]) -> PointCloud:
    """A part without colours is white, and one without normals has zeros."""
    starts = np.cumsum([0, *map(len, clouds)]).tolist()
    faces = [cloud.faces + start for cloud, start in zip(clouds, starts, strict=False) if cloud.faces is not None]
    for cloud in clouds:  # Parts may differ in the depth of their colours.
        if (colours := colour_bytes(cloud.fields)) is not None:
            cloud.fields.update(zip(_CHANNELS, colours.T, strict=False))
    names = dict.fromkeys(name for cloud in clouds for name in cloud.fields)
    fields = {
        name: np.concatenate([c.fields.get(name, np.full(len(c), 255 * (name in _CHANNELS), np.uint8)) for c in clouds])
        for name in names
    }
    normals = None
    if any(cloud.normals is not None for cloud in clouds):
        normals = np.concatenate(
            [np.zeros((len(c), 3), np.float32) if c.normals is None else c.normals for c in clouds]
        )
    points = np.concatenate([cloud.points for cloud in clouds])
    return PointCloud(points, normals, fields=fields, faces=np.concatenate(faces) if faces else None)


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    source: _Source | None = cloud.metadata.get("glb")
    with path.open("wb") as file:
        if source and source.pose is not None and source.describes(cloud):
            write_document(file, _placed(source.document, source.pose), len(source.rest))
            file.write(source.rest)
            return
        parts = [Part("mesh", len(cloud), 0 if cloud.faces is None else len(cloud.faces), None)]
        if source:
            is_same = source.arrays[1] is cloud.faces and sum(part.vertex_count for part in source.parts) == len(cloud)
            parts = source.parts if is_same else parts
            kinds = ("animations", "skins", "cameras") + ("materials", "images") * (not is_same)
            lost += [f"the GLB file's {kind}" for kind in kinds if source.document.get(kind)]
        build(file, cloud, parts, lost)


def _placed(document: dict[str, Any], pose: np.ndarray) -> dict[str, Any]:
    if np.array_equal(pose, np.eye(4)):
        return document
    nodes, scenes = list(document["nodes"]), []
    for scene in document.get("scenes", []):
        nodes.append({"matrix": pose.T.ravel().tolist(), "children": scene.get("nodes", [])})
        scenes.append(scene | {"nodes": [len(nodes) - 1]})
    return document | {"nodes": nodes, "scenes": scenes}
