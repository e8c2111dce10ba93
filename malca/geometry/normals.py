"""Normals of arbitrary sign, whose length (0 to 1) tells how well a plane fits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.patches import dot, unit
from malca.ops.eigen import symmetric_eigen
from malca.ops.patches import principal_axes
from malca.ops.sums import sum_by_label


def fit_normals(points: Tensor, rows: Tensor) -> Tensor:
    """Normals ``(N, 3)`` of the neighbourhoods ``points[rows]``, with ``rows`` ``(N, K)``. Short on lines and blobs."""
    _, spread, axes = principal_axes(points, rows)
    planarity = (spread[:, 1] - spread[:, 0]) / spread[:, 2].clamp(min=1e-12)
    return axes[:, 0] * (4 * planarity).clamp(0, 1).sqrt()[:, None]


def pool_normals(normals: Tensor, labels: Tensor, count: int) -> Tensor:
    """The main direction of the ``normals`` ``(N, 3)`` in each of ``count`` groups. Short where they disagree."""
    outer = (normals[:, :, None] * normals[:, None]).flatten(1)
    sums = sum_by_label(outer, labels, count)
    spread, axes = symmetric_eigen((sums / torch.bincount(labels, minlength=count)[:, None]).view(-1, 3, 3))
    return axes[..., 2] * spread[:, 2:].clamp(min=0).sqrt()


def turn_normals(jacobians: Tensor, normals: Tensor) -> Tensor:
    """The ``normals`` ``(N, 3)`` of a surface after the linear maps ``(N, 3, 3)``, as long as before."""
    cofactors = torch.linalg.cross(jacobians.mT.roll(-1, 1), jacobians.mT.roll(-2, 1))
    return F.normalize((cofactors * normals[..., None]).sum(1), dim=1) * normals.norm(dim=1, keepdim=True)


def facing(points: Tensor, normals: Tensor, viewpoint: Tensor | None) -> Tensor:
    """``(N,)``: +1 where the normal points at the sensor, -1 where away; 0 at grazing angles, or with no sensor."""
    if viewpoint is None:
        return points.new_zeros(len(points))
    return (8 * dot(unit(viewpoint - points), unit(normals))).clamp(-1, 1)
