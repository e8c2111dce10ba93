"""Stray points: dust, rain and bad stereo, which fill the space that surfaces leave empty."""

import torch
from torch import Tensor

from malca.geometry.scale import robust_center, roundness, sample_rows
from malca.ops.neighbors import NeighborIndex
from malca.ops.voxels import voxel_pool

_SAMPLE, _PROBES, _NEIGHBORS = 100_000, 2000, 9
_LONE_CUBES = 0.19  # the share of coarse cubes with a single point, below which there is no haze
_BELOW_HAZE = 0.62  # of the haze's own spacing: fewer than one stray in a hundred has closer neighbours
_CONTRAST = 0.85  # the most that the surfaces' median spacing may be, over that limit
_FILLED = 1.25  # the most that the spacing between two strays may be, over the haze's. Woods have gaps, and so stay
_LEAST_KEPT, _LEAST_STRAYS = 0.3, 0.015  # shares of the points
_ROUND, _ROUND_SHARE = 0.1, 0.55  # nine in ten of a haze's patches are that round; a lidar's far rings are not


def find_strays(points: Tensor, center: Tensor | None = None) -> Tensor:
    """``(N,)``: which points belong to a haze that is far sparser than the surfaces. None, in a clean cloud.

    The haze may be over half of the points. Strays within the surfaces' own spacing of them are not found.
    """
    center = robust_center(points) if center is None else center
    none = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    if len(points) < 20 * _NEIGHBORS:
        return none
    radius = float((sample_rows(points, _PROBES) - center).norm(dim=1).median())
    if not radius or not _has_lone_cubes(points, center, radius):
        return none
    index = NeighborIndex(((sample_rows(points, _SAMPLE) - center) / radius).clamp(-1e6, 1e6))
    if (limit := _spacing_limit(index)) is None:
        return none
    pooled, labels = voxel_pool(points, radius * limit / 4, center)
    return (index.query(pooled / radius, _NEIGHBORS, limit)[1][:, -1] < 0)[labels.long()]


def without_strays(points: Tensor, center: Tensor | None = None) -> Tensor:
    """``points`` themselves, not a copy, if they are clean."""
    strays = find_strays(points, center)
    return points[~strays] if strays.any() else points


def _has_lone_cubes(points: Tensor, center: Tensor, radius: float) -> bool:
    """A quick test that spares most clean clouds the search for neighbours."""
    sample = sample_rows(points, 16_000)
    counts = voxel_pool(sample, radius * 8 / len(sample) ** 0.5, center)[1].bincount()
    return bool((counts == 1).float().mean() > _LONE_CUBES)


def _spacing_limit(index: NeighborIndex) -> float | None:
    """The distance to a point's farthest neighbour that parts the haze from the surfaces, if there is a haze."""
    probes = sample_rows(index.points, _PROBES)
    distances, rows = index.query(probes, _NEIGHBORS)
    spacings, order = distances[:, -1].sort()
    rounded = roundness(index.points, rows[order]) > _ROUND
    # The haze's spacing is the one that holds in most of the space. A few far points must not decide it.
    volumes = (spacings.clamp(max=spacings[int((1 - _LEAST_STRAYS) * len(spacings))]).pow(3) * rounded).cumsum(0)
    haze = float(spacings[torch.searchsorted(volumes, volumes[-1] / 2)])
    limit = _BELOW_HAZE * haze
    kept = int((spacings < limit).sum())
    if kept < _LEAST_KEPT * len(spacings) or spacings[kept // 2] > _CONTRAST * limit:
        return None
    strays = sample_rows(probes[order[kept:]], 300)
    between = index.query((strays + strays.roll(len(strays) // 3 + 1, 0)) / 2, _NEIGHBORS)[0][:, -1]
    return limit if rounded[kept:].float().mean() > _ROUND_SHARE and between.quantile(0.85) < _FILLED * haze else None
