"""The arrays of a trimesh or Open3D object as a cloud, for writing. Neither library is imported here."""

from typing import Any

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.columns import COLOURS
from malca.io.polygons import Appearance


def libraries_of(given: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(given).__mro__}


def as_cloud(given: Any) -> PointCloud:
    if isinstance(given, PointCloud):
        return given
    if "trimesh" in libraries_of(given):
        return _from_trimesh(given.to_geometry() if hasattr(given, "graph") else given)
    if "open3d" in libraries_of(given):
        return _from_open3d(given)
    return PointCloud(np.asarray(given))


def _from_trimesh(mesh: Any) -> PointCloud:
    visual, appearance = mesh.visual, Appearance()
    fields = dict(getattr(mesh, "vertex_attributes", {}))
    if visual.kind == "vertex" and len(visual.vertex_colors):
        fields |= dict(zip((*COLOURS, "alpha"), visual.vertex_colors.T, strict=True))
    elif visual.kind == "face":
        appearance = Appearance(np.asarray(visual.face_colors))
    elif visual.kind == "texture" and visual.uv is not None:
        fields |= dict(zip("st", visual.uv.T, strict=True))
    extras = {"trimesh": "the material"} if visual.kind == "texture" else {}
    normals = mesh.vertex_normals if "vertex_normals" in mesh._cache else None
    metadata = {"appearance": appearance, "extras": extras}
    return PointCloud(mesh.vertices, normals, None, fields, metadata, getattr(mesh, "faces", None))


def _from_open3d(given: Any) -> PointCloud:
    if hasattr(given, "to_legacy"):
        given = given.to_legacy()

    def array(*names: str) -> Any:
        return next((values for name in names if len(values := np.asarray(getattr(given, name, [])))), None)

    points, colours, uvs = array("points", "vertices"), array("colors", "vertex_colors"), array("triangle_uvs")
    return PointCloud(
        np.empty((0, 3)) if points is None else points,
        array("normals", "vertex_normals"),
        fields={} if colours is None else dict(zip(COLOURS, colours.T, strict=True)),
        metadata={"appearance": Appearance(uvs=None if uvs is None else uvs.reshape(-1, 3, 2))},
        faces=array("triangles"),
    )
