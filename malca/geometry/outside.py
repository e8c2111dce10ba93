"""Which side of a whole shape is the outside. A view has a sensor to tell that; a whole shape has only itself."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.mesh import Mesh
from malca.geometry.pyramid import Pyramid, build_pyramid
from malca.geometry.range_image import RangeImages
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import sphere_points
from malca.ops.neighbors import NeighborIndex
from malca.ops.voxels import voxel_pool

_DIRECTIONS, _DISTANCE, _PIXEL, _DEPTH_MARGIN = 20, 20.0, 1.3, 0.9  # a count; radii; voxels; voxels
_CLOSED, _WOUND_ALIKE, _LEAST_POINTS, _MESH_SAMPLES = 0.62, 0.7, 300, 30_000


class Outside(NamedTuple):
    """Samples of a whole shape's surface, in the caller's frame."""

    points: Tensor  # (N, 3), float64
    normals: Tensor  # (N, 3), outward; short where the side is in doubt
    winding: int  # 1 if a mesh's faces wind outward, -1 if inward, 0 if they disagree or there are none


def find_outside(points: Tensor, mesh: Mesh | None, center: Tensor, voxel_size: float) -> Outside | None:
    """None for an open surface, such as a depth view or a sheet, most of which can be seen from both sides."""
    pooled = (voxel_pool(sample_rows(points, 20_000), voxel_size / 2, center)[0] / voxel_size).float()
    radii = pooled.norm(dim=1)
    pooled = pooled[radii <= 5 * radii.median()]
    (level,) = build_pyramid(pooled, (9,))
    if len(level.points) < _LEAST_POINTS:
        return None
    votes = _sightings(pooled, level.points, level.normals)
    agreement = (gather(level.normals, level.neighbors.long()) * level.normals[:, None]).sum(-1).pow(3)
    seen, facing = (gather(each, level.neighbors.long()) for each in (votes.abs().sum(0), votes.sum(0)))
    facing, seen = (agreement * facing).sum(1), (agreement.abs() * seen).sum(1)
    if facing.abs().sum() <= _CLOSED * seen.sum():
        return None
    places, normals = level.points.double() * voxel_size + center, level.normals * (facing / (seen + 1))[:, None]
    if mesh is not None:
        samples, faces = mesh.sample(_MESH_SAMPLES)
        wound = F.normalize(mesh.area_normals()[faces], dim=1, eps=1e-300).float()
        nearest = NeighborIndex((samples - center) / voxel_size).query(level.points)[1][:, 0]
        cosines = (wound[nearest] * normals).sum(1)
        if cosines.sum().abs() > _WOUND_ALIKE * cosines.abs().sum():
            return Outside(samples, wound * cosines.sum().sign(), int(cosines.sum().sign()))
    return Outside(places, normals, 0)


def _sightings(occluders: Tensor, points: Tensor, normals: Tensor) -> Tensor:
    """``(V, N)``: the cosine between each normal and each of many directions; 0 if the point is hidden from there."""
    directions, radius = sphere_points(_DIRECTIONS).to(points), float(occluders.square().sum(1).mean().sqrt())
    side = min(256, max(8, round(3.5 * radius / _PIXEL)))
    views = RangeImages(occluders, _DISTANCE * radius * directions, side)
    pixels, ranges = views.locate(points)
    gaps = ranges - np.take_along_axis(views.nearest.reshape(len(pixels), -1), pixels, 1)
    cosines = directions @ normals.T
    return cosines * torch.from_numpy(abs(gaps) < _DEPTH_MARGIN).to(points.device) * (cosines.abs() > 0.5)


def turned_outward(pyramid: Pyramid, points: Tensor, normals: Tensor) -> Pyramid:
    """One cloud's pyramid, with its normals' facing set by the outward ``normals`` at ``points``, in its frame."""
    index, count = NeighborIndex(points), min(8, max(1, len(points) // len(pyramid[0].points)))
    levels = []
    for level in pyramid:
        outward = gather(normals.to(points.device), index.query(level.points, count)[1]).mean(1)
        levels.append(replace(level, facing=(4 * (outward * F.normalize(level.normals, dim=1)).sum(1)).clamp(-1, 1)))
    return tuple(levels)
