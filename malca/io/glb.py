"""Binary glTF, through trimesh. A scene is read as one mesh in the scene's frame."""

import json
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.columns import COLOURS
from malca.io.errors import check_holds, decoding
from malca.io.extras import require
from malca.io.motion import Affine, Motion, move_normals, pose_of
from malca.io.polygons import appearance_of, colour_bytes, colour_names, report_unstored, uv_names
from malca.io.precision import float32_holds

_CHANNELS = (*COLOURS, "alpha")
_PACKED_GEOMETRY = ("KHR_draco_mesh_compression", "EXT_meshopt_compression")


@dataclass(frozen=True, eq=False)
class _Source:
    """The file, which a transform leaves whole under one more node. After a warp, trimesh writes it anew."""

    document: dict[str, Any]
    rest: bytes  # The chunks after the JSON.
    pose: np.ndarray | None
    parts: list[tuple[str, int, int, Any]]  # The name, vertex count, face count and material of each mesh.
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


def import_extra() -> ModuleType:
    require("PIL", "malca[mesh]")  # Without it, trimesh drops textures.
    return require("trimesh", "malca[mesh]")


def read(path: Path) -> PointCloud:
    trimesh = import_extra()
    with path.open("rb") as file:
        magic, size, json_size = struct.unpack("<4s4xII4x", file.read(20).ljust(20, b"\0"))
        if magic != b"glTF":
            raise ValueError("is not a GLB file: it does not start with 'glTF'")
        check_holds(max(size, 20 + json_size), path.stat().st_size, "bytes")
        with decoding("GLB"):
            document = json.loads(file.read(json_size))
            if packed := set(document.get("extensionsRequired", [])) & set(_PACKED_GEOMETRY):
                raise ValueError(f"its geometry is compressed with {packed.pop()}; export it without")
            scene = trimesh.load(path, "glb", process=False)
            placed = [(node, *scene.graph[node]) for node in scene.graph.nodes_geometry]
            placed = [(node, pose, scene.geometry[name]) for node, pose, name in placed]
            clouds = [_cloud_of(geometry, pose) for _, pose, geometry in placed]
            parts = [
                (node, len(part), len(getattr(mesh, "faces", ())), getattr(mesh.visual, "material", None))
                for (node, _, mesh), part in zip(placed, clouds, strict=True)
            ]
        del scene, placed
        if not clouds:
            raise ValueError("holds no points")
        cloud = clouds[0] if len(clouds) == 1 else _joined(clouds)
        cloud.metadata["glb"] = _Source(document, file.read(size - 20 - json_size), np.eye(4), parts, _arrays_of(cloud))
    if kinds := [kind for kind in ("materials", "images", "animations", "skins", "cameras") if document.get(kind)]:
        cloud.metadata["extras"] = {"glb": f"the GLB file's {', '.join(kinds)}"}
    return cloud


def _cloud_of(geometry: Any, pose: np.ndarray) -> PointCloud:
    points, visual = np.asarray(geometry.vertices), geometry.visual
    fields: dict[str, np.ndarray] = {}
    colours = getattr(visual, "vertex_attributes", {}).get("color")
    if getattr(visual, "kind", None) == "vertex":
        colours = visual.vertex_colors
    if colours is not None and len(colours) == len(points):
        fields |= dict(zip(_CHANNELS, import_extra().visual.to_rgba(colours).T.copy(), strict=True))
    if getattr(visual, "uv", None) is not None:
        fields |= dict(zip("st", np.asarray(visual.uv, np.float32).T, strict=True))
    normals = np.asarray(geometry.vertex_normals, np.float32) if "vertex_normals" in geometry._cache else None
    faces = np.asarray(geometry.faces, np.int32) if hasattr(geometry, "faces") else None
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
            text = json.dumps(_placed(source.document, source.pose)).encode()
            text += b" " * (-len(text) % 4)
            file.write(struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text) + len(source.rest), len(text), b"JSON"))
            file.writelines([text, source.rest])
        else:
            file.write(_scene_of(cloud, source, lost).export(file_type="glb"))


def _placed(document: dict[str, Any], pose: np.ndarray) -> dict[str, Any]:
    if np.array_equal(pose, np.eye(4)):
        return document
    nodes, scenes = list(document["nodes"]), []
    for scene in document.get("scenes", []):
        nodes.append({"matrix": pose.T.ravel().tolist(), "children": scene.get("nodes", [])})
        scenes.append(scene | {"nodes": [len(nodes) - 1]})
    return document | {"nodes": nodes, "scenes": scenes}


def _scene_of(cloud: PointCloud, source: _Source | None, lost: list[str]) -> Any:
    trimesh, appearance, names = import_extra(), appearance_of(cloud), uv_names(cloud.fields)
    report_unstored(cloud, [*colour_names(cloud.fields), *names], lost)
    points, normals, faces, colours = cloud.points, cloud.normals, cloud.faces, colour_bytes(cloud.fields)
    uvs = np.column_stack([cloud.fields[name] for name in names]) if names else None
    if faces is not None and (appearance.uvs is not None or appearance.colours is not None):
        # glTF has nothing per face, so each corner becomes a vertex.
        corners, faces = faces.ravel(), np.arange(faces.size).reshape(-1, 3)
        points = points[corners]
        normals, colours, uvs = (None if values is None else values[corners] for values in (normals, colours, uvs))
        uvs = uvs if appearance.uvs is None else appearance.uvs.reshape(-1, 2)
        colours = colours if appearance.colours is None else appearance.colours.repeat(3, axis=0)
    # Vertices are float32, but a node's translation has every digit.
    centre = np.zeros(3) if float32_holds(points) else np.nanmedian(points[:: len(points) // 1000 + 1], axis=0)
    parts = [("mesh", len(points), 0 if faces is None else len(faces), None)]
    if source:
        is_same = source.arrays[1] is faces and sum(part[1] for part in source.parts) == len(points)
        parts = source.parts if is_same else parts
        kinds = ("animations", "skins", "cameras") + ("materials", "images") * (not is_same)
        lost += [f"the GLB file's {kind}" for kind in kinds if source.document.get(kind)]

    scene, first_vertex, first_face = trimesh.Scene(), 0, 0
    for name, vertex_count, face_count, material in parts:
        rows = slice(first_vertex, first_vertex + vertex_count)
        vertices, shades = points[rows] - centre, None if colours is None else trimesh.visual.to_rgba(colours[rows])
        if faces is None or not face_count:
            geometry = trimesh.PointCloud(vertices, shades)
            lost += ["the normals"] * (normals is not None and faces is None)
        else:
            triangles = faces[first_face : first_face + face_count] - first_vertex
            geometry = trimesh.Trimesh(vertices, triangles, vertex_colors=shades, process=False)
            if uvs is not None or material is not None:
                geometry.visual = trimesh.visual.TextureVisuals(None if uvs is None else uvs[rows], material)
                if shades is not None:
                    geometry.visual.vertex_attributes["color"] = shades
            if normals is not None and normals[rows].any():
                geometry.vertex_normals = normals[rows]
        scene.add_geometry(geometry, name, transform=pose_of(np.eye(3), centre))
        first_vertex, first_face = rows.stop, first_face + face_count
    return scene
