"""Where a scan was taken from, judged by its own visibility.

From the true position no point hides another, the shadows are filled by what cast them, and no surface is seen
edge-on. A small learned scorer weighs those signs.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from malca._tensors import gather
from malca.config.search import ViewpointRule
from malca.geometry.pyramid import Pyramid
from malca.geometry.range_image import RangeImages, dilate
from malca.geometry.scale import sample_rows, spread_rows
from malca.geometry.transforms import sphere_points
from malca.nn.scorer import Scorer

_STATISTICS = (
    "hidden", "hidden_by_neighbors", "gaps", "outline", "filled", "half_angle",
    "mean_cosine", "grazing", "concavity", "concavity_by_range", "range", "nearest", "range_spread", "cosine_by_range",
    "range_skew", "flatness_by_range", "bowl", "edge_concavity", "cosine_by_offset", "backing", "backing_area",
)  # fmt: skip

_PLAUSIBLE, _SURE, _ORIGIN_PREFERENCE, _FARTHEST_ORIGIN = 0.015, 0.15, 0.06, 30
_POINTS, _SIDE = 4500, 52
_DISTANCES = (0.5, 1.3, 2.2, 4.0, 8.0)  # of the first candidates, in radii of the cloud
_DIRECTIONS = (8, 32, 32, 16, 16)


class ViewpointFinder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scorer = Scorer(_STATISTICS)

    def forward(self, pyramid: Pyramid, candidates: Tensor) -> Tensor:
        """The chance ``(V,)`` that each of the ``candidates`` ``(V, 3)`` is near the sensor."""
        return self.scorer(view_statistics(pyramid, candidates)).sigmoid()

    def choose(
        self, pyramid: Pyramid, origin: Tensor, rule: ViewpointRule, stated: Tensor | None = None
    ) -> tuple[Tensor | None, bool]:
        """The position to use, if any, and whether it is exact: the frame's ``origin``, or what a file ``stated``.

        Writers disagree on what they state, so that position too must be borne out, and better than the origin.
        """
        if rule == "none":
            return None, False
        reach = _FARTHEST_ORIGIN * _radius(pyramid[1].points)
        places = (origin,) if stated is None else (stated, origin)
        origin_chance, origin = max(
            ((float(self(pyramid, place[None])) if place.norm() < reach else 0.0, place) for place in places),
            key=lambda entry: entry[0],
        )
        if rule == "origin" or origin_chance > _SURE:
            return (origin, True) if origin_chance > _PLAUSIBLE else (None, False)
        best, chance = self.infer(pyramid)
        return (origin, True) if origin_chance > max(_PLAUSIBLE, _ORIGIN_PREFERENCE * chance) else (best, False)

    def infer(self, pyramid: Pyramid) -> tuple[Tensor | None, float]:
        """The best position that the search finds, if it is plausible, and its chance."""
        tried, chances = self.search(pyramid)
        return tried[chances.argmax()] if chances.max() > 3 * _PLAUSIBLE else None, float(chances.max())

    def search(self, pyramid: Pyramid) -> tuple[Tensor, Tensor]:
        """All the positions ``(V, 3)`` tried by a coarse-to-fine search, and their chances ``(V,)``."""
        radius = _radius(pyramid[1].points)
        shells = [distance * sphere_points(count) for distance, count in zip(_DISTANCES, _DIRECTIONS, strict=True)]
        tried = radius * torch.cat(shells).to(radius)
        chances = self(pyramid, tried)
        for leaders, step in ((4, 0.3), (2, 0.15), (1, 0.08)):
            best = tried[chances.topk(leaders).indices, None]
            around = (
                best + step * best.norm(dim=-1, keepdim=True).clamp(min=radius) * sphere_points(10).to(best)
            ).flatten(0, 1)
            tried, chances = torch.cat([tried, around]), torch.cat([chances, self(pyramid, around)])
        return tried, chances


def _radius(points: Tensor) -> Tensor:
    return points.norm(dim=-1).median().clamp(min=1)


def view_statistics(pyramid: Pyramid, candidates: Tensor) -> dict[str, Tensor]:
    """Numbers ``(V,)``, free of unit and frame, on how a cloud about the origin looks from each candidate."""
    columns = torch.cat([_image_statistics(pyramid[0].points, candidates), _surface_statistics(pyramid, candidates)], 1)
    return dict(zip(_STATISTICS, columns.T, strict=True))


def _image_statistics(points: Tensor, candidates: Tensor) -> Tensor:
    points = sample_rows(points, _POINTS)
    views = RangeImages(points, candidates, max(8, round(_SIDE * math.sqrt(len(points) / _POINTS))))
    margin = 2 + views.ranges * (3 * views.half_angle[:, None] / views.side)
    hidden = [
        (views.ranges - image.flatten(1).gather(1, views.pixels) > margin).float().mean(1)
        for image in (views.nearest, dilate(views.nearest))
    ]
    filled = views.filled.float()
    area = filled.sum((1, 2)).clamp(min=1)
    outline = filled.diff(dim=1).abs().sum((1, 2)) + filled.diff(dim=2).abs().sum((1, 2))
    closed = -dilate(-dilate(filled))
    gaps = (closed - filled).sum((1, 2)) / area
    logs = torch.stack([hidden[0], hidden[1], gaps, outline / area, area / views.side**2, views.half_angle], 1)
    return (logs + 0.003).log()


def _surface_statistics(pyramid: Pyramid, candidates: Tensor) -> Tensor:
    level = pyramid[1]
    rows = spread_rows(len(level.points), 1000, candidates.device)
    points, normals, near = level.points[rows], level.normals[rows], level.neighbors[rows, :9].long()
    ranges = torch.cdist(candidates, points).clamp(min=1e-3)
    heights = candidates @ normals.T - (points * normals).sum(-1)
    flatness = normals.norm(dim=-1)
    cosines = heights / (ranges * flatness.clamp(min=1e-3))
    weights = flatness.square() / flatness.square().sum().clamp(min=1e-6)
    # Rooms are mostly concave and objects convex, which tells the front of a surface from its back.
    bend = ((gather(level.points, near).mean(1) - points) * normals).sum(-1).mul(3).tanh()
    radius, typical = _radius(level.points), ranges.mean(1)
    log_ranges = (ranges / typical[:, None]).log()
    # A view's outline looks the same from behind. But the far side is a bowl of walls, with the clutter inside it.
    centered = log_ranges - log_ranges.mean(1, keepdim=True)
    centered = centered / centered.std(1, keepdim=True, correction=0).clamp(min=1e-3)
    inward = ((points.mean(0) - points) * normals).sum(-1) / radius
    side = cosines.sign()
    anchors = spread_rows(len(points), 250, points.device)
    over = normals @ points[anchors].T - (points * normals).sum(-1, keepdim=True)  # (N, A) heights over each plane
    lopsided = (over / 2).tanh().mean(1) * flatness
    level_with = (over.abs() < 1).float().mean(1)
    return torch.stack(
        [
            cosines.abs() @ weights,
            (F.relu(1 - cosines.abs() / 0.25) @ weights + 0.003).log(),
            (cosines.sign() * bend).mean(1),
            (cosines * bend * log_ranges).mean(1),
            (typical / radius).log(),
            log_ranges.amin(1).clamp(min=-4),
            log_ranges.std(1, correction=0),
            (cosines.abs() * log_ranges) @ weights,
            centered.pow(3).mean(1),
            (centered * flatness).mean(1),
            (side * inward).mean(1),
            (side * bend * (1 - flatness)).mean(1),
            (cosines * inward).mean(1),
            (side * lopsided).mean(1),
            (side * lopsided * level_with).mean(1),
        ],
        1,
    )
