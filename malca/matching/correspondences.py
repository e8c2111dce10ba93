"""Places that are taken to be the same in two clouds."""

from typing import NamedTuple

import torch
from torch import Tensor

from malca.geometry.patches import dot
from malca.geometry.transforms import motion_jacobian, transform

_HALF_WIDTH = 2.0  # voxels; a match that is this far off counts a quarter


class Correspondences(NamedTuple):
    source: Tensor  # (..., K, 3)
    target: Tensor  # (..., K, 3)
    weights: Tensor  # (..., K)

    def normal_equations(self, poses: Tensor, scaled: bool = False) -> tuple[Tensor, Tensor]:
        """``(..., P, P)`` and ``(..., P)``, of the step of ``poses`` that draws the ends together. All count as one."""
        moved = transform(poses, self.source.to(poses))
        offsets = self.target - moved
        shares = self.weights / self.weights.sum(-1, keepdim=True).clamp(min=1e-6)
        weights = shares / (1 + dot(offsets, offsets) / _HALF_WIDTH**2).square()
        rows = motion_jacobian(moved, torch.ones_like(weights))
        rows = torch.cat([rows, moved[..., None]], -1) if scaled else rows
        weighted = (rows * weights[..., None, None]).flatten(-3, -2).mT
        return weighted @ rows.flatten(-3, -2), (weighted @ offsets.flatten(-2)[..., None])[..., 0]
