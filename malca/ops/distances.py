"""All distances between two sets of points."""

import torch
from torch import Tensor


def distances(a: Tensor, b: Tensor) -> Tensor:
    """``(..., N, M)`` from ``a`` ``(..., N, 3)`` to ``b`` ``(..., M, 3)``, by subtraction.

    A matrix product would lose small distances far from the origin.
    """
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist") if a.is_cpu else distances_torch(a, b)


def distances_torch(a: Tensor, b: Tensor) -> Tensor:
    """On CUDA, ``cdist`` without the product starts a whole block of threads for each distance."""
    return (a[..., :, None, :] - b[..., None, :, :]).norm(dim=-1)
