"""The nearest point of a triangle."""

import torch
from torch import Tensor

from malca.geometry.patches import dot


def nearest_on_triangles(points: Tensor, corners: Tensor, normals: Tensor) -> Tensor:
    """``(..., 3)``, for ``points`` ``(..., 3)`` and triangles ``(..., 3, 3)`` with their unit ``normals``."""
    edges, offsets = corners.roll(-1, -2) - corners, points[..., None, :] - corners
    inside = (dot(torch.linalg.cross(edges, offsets), normals[..., None, :]) >= 0).all(-1)
    along = (dot(offsets, edges) / dot(edges, edges).clamp(min=1e-30)).clamp(0, 1)
    gaps = offsets - along[..., None] * edges
    to_edge = gaps.take_along_dim(dot(gaps, gaps).argmin(-1)[..., None, None], -2)[..., 0, :]
    return points - torch.where(inside[..., None], dot(offsets[..., 0, :], normals)[..., None] * normals, to_edge)
