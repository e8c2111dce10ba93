"""Moving a cloud or a mesh of another library's type, and giving back that type. None of them is imported here."""

import copy
import os
import sys
from typing import Any

import numpy as np

from malca.io.cloud import PointCloud
from malca.io.foreign import libraries_of
from malca.io.formats import read_points
from malca.io.frames import ReferenceFrame
from malca.io.motion import Affine, Motion, move_normals
from malca.io.precision import coordinate_dtype


def move_like(given: Any, motion: Motion, frame: ReferenceFrame) -> Any:
    """A moved copy of the same type; for a path, a `PointCloud`."""
    if isinstance(given, str | os.PathLike):
        given = read_points(given)
    if isinstance(given, PointCloud):
        return given.moved(motion, frame)
    libraries = libraries_of(given)
    if "trimesh" in libraries:
        return _move_trimesh(given, motion)
    if "open3d" in libraries:
        return (_move_open3d_tensors if hasattr(given, "device") else _move_open3d)(given, motion)
    if "torch" in libraries:
        points = given.detach().cpu()
        moved = _move_array((points.float() if points.element_size() < 4 else points).numpy(), motion)
        return sys.modules["torch"].from_numpy(moved).to(given.device)
    if isinstance(given, np.ma.MaskedArray):
        return np.ma.masked_invalid(_move_array(np.where(np.ma.getmaskarray(given), np.nan, given.data), motion))
    if isinstance(given, list | tuple):
        return type(given)(_move_array(np.asarray(given), motion).tolist())
    if np.ndim(given) == 0:
        raise TypeError(f"cannot move a {type(given).__name__}; give points of shape (N, 3), a cloud, a mesh or a path")
    return _move_array(np.asarray(given), motion)


def _move_array(points: np.ndarray, motion: Motion, faces: np.ndarray | None = None) -> np.ndarray:
    moved = PointCloud(points, faces=faces).moved(motion)
    return moved.points.astype(coordinate_dtype(moved), copy=False)


def _move_trimesh(given: Any, motion: Motion) -> Any:
    if hasattr(given, "graph"):  # A scene: its parts lie in frames of their own.
        if isinstance(motion, Affine):
            return given.copy().apply_transform(motion.matrix)
        return type(given)([_move_trimesh(part, motion) for part in given.dump()])
    moved, vertices = copy.deepcopy(given), np.asarray(given.vertices)
    moved.vertices = _move_array(vertices, motion, getattr(given, "faces", None))
    for name in ("vertex_attributes", "face_attributes"):
        if hasattr(given, name):
            setattr(moved, name, copy.deepcopy(getattr(given, name)))
    if "vertex_normals" in given._cache:  # Where trimesh keeps those that a file stated.
        moved.vertex_normals = move_normals(motion, vertices, np.asarray(given.vertex_normals))
    return moved


def _move_open3d(given: Any, motion: Motion) -> Any:
    moved, name = copy.deepcopy(given), "vertices" if hasattr(given, "vertices") else "points"
    points = np.asarray(getattr(given, name))
    faces = np.asarray(given.triangles) if hasattr(given, "triangles") else None
    np.asarray(getattr(moved, name))[:] = _move_array(points, motion, faces)
    for attribute in ("normals", "vertex_normals", "triangle_normals"):
        if len(normals := np.asarray(getattr(moved, attribute, []))):
            places = points[faces].mean(axis=1) if attribute == "triangle_normals" else points
            normals[:] = move_normals(motion, places, normals)
    if len(covariances := np.asarray(getattr(moved, "covariances", []))):
        jacobians = motion(points)[1]
        moved.covariances = type(moved.covariances)(jacobians @ covariances @ jacobians.transpose(0, 2, 1))
    return moved


def _move_open3d_tensors(given: Any, motion: Motion) -> Any:
    moved = given.clone()
    attributes = moved.vertex if hasattr(moved, "vertex") else moved.point
    triangles = getattr(moved, "triangle", {})
    points = attributes["positions"].cpu().numpy()
    faces = triangles["indices"].cpu().numpy() if "indices" in triangles else None
    tensor = type(attributes["positions"])
    places = _move_array(points, motion, faces)
    for table in (attributes, triangles):
        if "normals" in table:
            at = points if table is attributes else points[faces].mean(axis=1)
            normals = move_normals(motion, at, table["normals"].cpu().numpy()).astype(places.dtype)
            table["normals"] = tensor(normals).to(given.device)
    attributes["positions"] = tensor(places).to(given.device)
    return moved
