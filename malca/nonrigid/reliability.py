"""Which points of a warp to trust."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from malca.nn.scorer import Scorer
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame

_TRUSTED_REACH, _FARTHEST = 12.0, 1e6  # voxels


class PointVerifier(Scorer):
    """The log odds that each point is in the right place. Until it is fitted, they are those of the whole warp."""

    @override
    def build(self, inputs: int, hidden: int = 32) -> None:
        self._modules.clear()
        self._buffers.clear()
        if inputs:
            super().build(inputs, hidden)

    @override
    def forward(self, statistics: Mapping[str, Tensor]) -> Tensor:
        return super().forward(statistics) if self.inputs else statistics["log_odds"]


@dataclass(frozen=True, eq=False)
class Reliability:
    """A point has the chance of the nearest of the source's samples, which fades far from them."""

    frame: Frame
    samples: Tensor  # (S, 3), in that frame
    chances: Tensor  # (S,)

    @classmethod
    def of(cls, frame: Frame, samples: Tensor, chances: Tensor) -> "Reliability":
        return cls(Frame(frame.center.cpu(), frame.voxel_size), samples.cpu(), chances.cpu())

    def __call__(self, points: np.ndarray) -> np.ndarray:
        working = self.frame.to_working(torch.tensor(points)).nan_to_num().clamp(-_FARTHEST, _FARTHEST)
        distances, rows = (part[:, 0] for part in NeighborIndex(self.samples).query(working))
        chances = self.chances[rows] * (-(distances / _TRUSTED_REACH).square()).exp()
        return np.where(np.isfinite(points).all(1), chances.double().numpy(), np.nan)
