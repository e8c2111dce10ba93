"""The rotary position code in three dimensions."""

import torch
from torch import Tensor

from malca._tensors import mask_or_all, zero_padding


def rotary_encode(features: Tensor, positions: Tensor) -> Tensor:
    """Turn pairs of channels of ``features`` ``(B, N, C)`` by angles that grow with ``positions`` ``(B, N, 3)``.

    Dot products of the results depend on differences of position only. The largest multiple of 6 channels is turned,
    in one block for each axis; the rest pass unchanged.
    """
    pairs = features.shape[-1] // 6
    rates = 10000 ** -(torch.arange(pairs, device=positions.device, dtype=positions.dtype) / max(pairs, 1))
    angles = (positions.detach()[..., None] * rates).flatten(-2)
    cos, sin = angles.cos().to(features.dtype), angles.sin().to(features.dtype)
    even, odd = features[..., : 6 * pairs : 2], features[..., 1 : 6 * pairs : 2]
    turned = torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)
    return torch.cat([turned, features[..., 6 * pairs :]], -1)


def rotary_positions(points: Tensor, mask: Tensor | None, unit: float) -> Tensor:
    """Each cloud about its own centroid, in ``unit``s: the frames of two unregistered clouds have no common origin."""
    points = zero_padding(points.to(torch.promote_types(points.dtype, torch.float32)), mask)
    count = mask_or_all(mask, points).sum(1).clamp(min=1)[:, None, None]
    return (points - points.sum(1, keepdim=True) / count) / unit
