"""The rematcher's last step: from matches of the matching level down to the finest one."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.matching.correspondences import Correspondences
from malca.ops.neighbors import NeighborIndex


class Descent(NamedTuple):
    """Regions of coarse matches correct each other, and each finest point goes where its region does.

    A pose or a warp says only where to look: a region's matches decide how far from there its points go.
    """

    region: int  # coarse matches
    cell: float  # their spacing, in voxels
    reach: float  # voxels, from where a point goes to its partner
    least_score: float = 0.0  # of a point's nearest coarse match
    least_votes: float = 0.0  # the summed scores of that match's region

    def __call__(
        self, coarse: Correspondences, expected: Tensor, points: Tensor, places: Tensor, target: NeighborIndex
    ) -> Correspondences:
        """The most confident first. The motion puts ``coarse.source`` at ``expected``, and the finest ``points``
        ``(N, 3)`` at ``places``."""
        if not len(coarse.weights):
            return coarse
        index = NeighborIndex(coarse.source)
        regions = index.query(coarse.source, self.region, self.region**0.5 * self.cell)[1]
        votes = gather(coarse.weights, regions.clamp(min=0)) * (regions >= 0)
        shifts = F.embedding_bag(
            regions.clamp(min=0), coarse.target - expected, mode="sum", per_sample_weights=F.normalize(votes, p=1)
        )
        owners = index.query(points, 1, self.cell)[1][:, 0]
        scores = (coarse.weights * (votes.sum(1) >= self.least_votes))[owners] * (owners >= 0)
        rows = (scores > self.least_score).nonzero()[:, 0]
        rows = rows[scores[rows].argsort(descending=True, stable=True)]
        partners = target.query(places[rows] + shifts[owners[rows]], 1, self.reach)[1][:, 0]
        rows, partners = rows[partners >= 0], partners[partners >= 0]
        return Correspondences(points[rows], target.points[partners], scores[rows])
