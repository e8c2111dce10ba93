"""The one length from which every other derives."""

import math

import numpy as np
import torch
from torch import Tensor

from malca.ops.jit import exact_kernel, untraced
from malca.ops.neighbors import NeighborIndex
from malca.ops.patches import principal_axes
from malca.ops.voxels import voxel_pool

_SAMPLE = 40_000
_POINTS_PER_VOXEL = 2.5
_FOLIAGE = 0.16, 0.21  # median roundness: the most cluttered rooms stay below the first, and woods reach the second


def sample_rows(points: Tensor, count: int) -> Tensor:
    """At most ``count`` rows, the same on every call, with no period that could lock on to a scanner's lines."""
    return points if len(points) <= count else points.index_select(0, spread_rows(len(points), count, points.device))


@untraced
def spread_rows(length: int, count: int, device: torch.device | None = None) -> Tensor:
    """The rows that `sample_rows` takes from that many."""
    return torch.from_numpy(_spread(int(length), int(count))).to(device)


@exact_kernel
def _spread(length: int, count: int) -> np.ndarray:
    rows = np.empty(max(0, min(count, length)), np.int64)
    for step in range(len(rows)):
        turns = float(step) * step * (math.sqrt(5) - 1) / 2
        rows[step] = min((step + (turns - np.floor(turns))) * (length / count), length - 1) if length > count else step
    return rows


def robust_center(points: Tensor) -> Tensor:
    """A float64 point ``(3,)`` amid the cloud, which stray points hardly move."""
    sample = sample_rows(points, 2000).double()
    distances = (sample - sample.median(0).values).norm(dim=-1)
    return sample[distances <= distances.kthvalue(-(-9 * len(sample) // 10)).values].mean(0)


def voxel_size_for(points: Tensor, budget: int, center: Tensor | None = None) -> float:
    """The side of the grid on which ``points`` fill about ``budget`` cubes, or fewer if they are too sparse.

    It follows the surface's area, whatever the unit and the density. Foliage fills volume, and so uses up the budget
    on a grid too coarse to show its crowns: it gets down to half that side.
    """
    center = robust_center(points) if center is None else center
    sample = sample_rows(points, max(_SAMPLE, 4 * budget))
    radii = (sample_rows(sample, 2000).double() - center).norm(dim=-1)
    size = float(radii.median() or radii.max() or 1.0) / 20
    wanted = min(budget, max(len(voxel_pool(sample, size / 64, center)[0]) / _POINTS_PER_VOXEL, 2))
    for _ in range(12):
        excess = len(voxel_pool(sample, size, center)[0]) / wanted
        size *= excess**0.55
        if 0.9 < excess < 1.1:
            break
    return size / (1 + _foliage(sample, center, size))


def roundness(points: Tensor, rows: Tensor) -> Tensor:
    """``(N,)``: the least variance of each patch ``points[rows]`` over its greatest. 0 on a plane, 1 in a ball."""
    spread = principal_axes(points, rows)[1]
    return spread[:, 0] / spread[:, 2].clamp(min=1e-30)


def _foliage(points: Tensor, center: Tensor, size: float) -> float:
    """From 0 for surfaces to 1 for a cloud that is thick at the scale of a voxel. A few points always look thick."""
    if len(points) < 4000:
        return 0.0
    index = NeighborIndex(((sample_rows(points, 6000) - center) / size).clamp(-1e6, 1e6))
    thickness = float(roundness(index.points, index.query(sample_rows(index.points, 200), 24)[1]).median())
    return min(max((thickness - _FOLIAGE[0]) / (_FOLIAGE[1] - _FOLIAGE[0]), 0.0), 1.0)


def shared_voxel_size(sizes: list[float]) -> float:
    """One size for clouds that would each choose their own: the geometric mean, within a factor 4 of the largest."""
    return max(math.exp(sum(map(math.log, sizes)) / len(sizes)), max(sizes) / 4)
