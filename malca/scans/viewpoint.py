"""Where a scan was taken from, judged by its own visibility.

From the true position no point hides another, the shadows are filled by what cast them, and no surface is seen
edge-on. A small learned scorer weighs those signs.
"""

import torch
from torch import Tensor, nn

from malca.config.search import ViewpointRule
from malca.geometry.pyramid import Pyramid
from malca.geometry.transforms import sphere_points
from malca.nn.scorer import Scorer
from malca.scans.visibility import STATISTICS, Visibility

_PLAUSIBLE, _SURE, _ORIGIN_PREFERENCE, _FARTHEST_ORIGIN = 0.015, 0.15, 0.06, 30
_DISTANCES = (0.5, 1.3, 2.2, 4.0, 8.0)  # of the first candidates, in radii of the cloud
_DIRECTIONS = (8, 32, 32, 16, 16)


class ViewpointFinder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scorer = Scorer(STATISTICS)

    def forward(self, cloud: Visibility, candidates: Tensor) -> Tensor:
        """The chance ``(V,)`` that each of the ``candidates`` ``(V, 3)`` is near the sensor."""
        return self.scorer(cloud.statistics(candidates)).sigmoid()

    def choose(
        self, pyramid: Pyramid, origin: Tensor, rule: ViewpointRule, stated: Tensor | None = None
    ) -> tuple[Tensor | None, bool]:
        """The position to use, if any, and whether it is exact: the frame's ``origin``, or what a file ``stated``.

        Writers disagree on what they state, so that position too must be borne out, and better than the origin.
        """
        if rule == "none":
            return None, False
        cloud = Visibility(pyramid)
        reach = _FARTHEST_ORIGIN * cloud.radius
        places = (origin,) if stated is None else (stated, origin)
        origin_chance, origin = max(
            ((float(self(cloud, place[None])) if place.norm() < reach else 0.0, place) for place in places),
            key=lambda entry: entry[0],
        )
        if rule == "origin" or origin_chance > _SURE:
            return (origin, True) if origin_chance > _PLAUSIBLE else (None, False)
        best, chance = self.infer(cloud)
        return (origin, True) if origin_chance > max(_PLAUSIBLE, _ORIGIN_PREFERENCE * chance) else (best, False)

    def infer(self, cloud: Visibility) -> tuple[Tensor | None, float]:
        """The best position that the search finds, if it is plausible, and its chance."""
        tried, chances = self.search(cloud)
        return tried[chances.argmax()] if chances.max() > 3 * _PLAUSIBLE else None, float(chances.max())

    def search(self, cloud: Visibility) -> tuple[Tensor, Tensor]:
        """All the positions ``(V, 3)`` tried by a coarse-to-fine search, and their chances ``(V,)``."""
        radius = cloud.radius
        shells = [distance * sphere_points(count) for distance, count in zip(_DISTANCES, _DIRECTIONS, strict=True)]
        tried = radius * torch.cat(shells).to(self.scorer.mean)
        chances = self(cloud, tried)
        for leaders, step in ((4, 0.3), (2, 0.15), (1, 0.08)):
            best = tried[chances.topk(leaders).indices, None]
            around = (
                best + step * best.norm(dim=-1, keepdim=True).clamp(min=radius) * sphere_points(10).to(best)
            ).flatten(0, 1)
            tried, chances = torch.cat([tried, around]), torch.cat([chances, self(cloud, around)])
        return tried, chances
