"""A scene's true motions, in the scans' working frames."""

from itertools import combinations

import torch
from torch import Tensor

from malca.geometry.transforms import transform
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame, pose_to_working
from malca.simulation.posed import PosedScan


def known_pairs(scene: list[PosedScan]) -> list[tuple[int, int]]:
    """Source and target of each pair whose motion is known."""
    return [(i, j) for i, j in combinations(range(len(scene)), 2) if (flows := scene[i].flows) is None or j in flows]


class TrueWarp:
    """Takes points on one scan to where they lie in another. A point has the flow of the nearest scanned one."""

    def __init__(self, scene: list[PosedScan], source: int, target: int, own: Frame, other: Frame) -> None:
        scan = scene[source]
        self.pose = pose_to_working(torch.from_numpy(scan.transform_to(scene[target])), own, other)
        self._flow = None
        if scan.flows is not None:
            self._index = NeighborIndex(own.to_working(torch.from_numpy(scan.points)))
            self._flow = torch.from_numpy(scan.flows[target] / own.voxel_size).float()

    def __call__(self, points: Tensor) -> Tensor:
        if self._flow is not None:
            points = points + self._flow[self._index.query(points)[1][:, 0]]
        return transform(self.pose, points)
