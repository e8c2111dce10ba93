"""Rigid transforms, with any leading axes. Everywhere, ``target ≈ rotation @ source + translation``."""

import math

import numpy as np
import torch
from torch import Tensor

# One product with a basis is several times faster than stacking the entries.
_CROSS_BASIS = -np.cross(np.eye(3)[:, None], np.eye(3))
_MOTION_BASIS = np.zeros((4, 3, 6))
_MOTION_BASIS[:3, :, :3], _MOTION_BASIS[3, :, 3:] = -_CROSS_BASIS, np.eye(3)


def to_matrix(rotation: Tensor, translation: Tensor) -> Tensor:
    """``(..., 3, 3)`` and ``(..., 3)`` as ``(..., 4, 4)``."""
    top = torch.cat([rotation, translation[..., None]], -1)
    return torch.cat([top, top.new_tensor([0, 0, 0, 1]).expand(*top.shape[:-2], 1, 4)], -2)


def rotate(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Turn ``vectors`` ``(..., N, 3)`` by ``matrix`` ``(..., 4, 4)``."""
    return vectors @ matrix[..., :3, :3].mT


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    """Move ``points`` ``(..., N, 3)`` by ``matrix`` ``(..., 4, 4)``."""
    return rotate(matrix, points) + matrix[..., None, :3, 3]


def invert(matrix: Tensor) -> Tensor:
    rotation = matrix[..., :3, :3].mT
    return to_matrix(rotation, -(rotation @ matrix[..., :3, 3:])[..., 0])


def rotation_from_vector(vectors: Tensor) -> Tensor:
    """Cayley's rotations ``(..., 3, 3)``. For small ``vectors`` ``(..., 3)`` these are axis times angle."""
    half = cross_matrix(vectors / 2)
    scale = 2 / (1 + vectors.square().sum(-1) / 4)
    return torch.eye(3, dtype=half.dtype, device=vectors.device) + scale[..., None, None] * (half + half @ half)


def motion_jacobian(arms: Tensor, shares: Tensor) -> Tensor:
    """``(..., 3, 6)``: how the ends of ``arms`` ``(..., 3)`` move under a small rotation vector and ``shares``
    ``(...)`` of a shift."""
    return (torch.cat([arms, shares[..., None]], -1) @ arms.new_tensor(_MOTION_BASIS).flatten(1)).unflatten(-1, (3, 6))


def sphere_points(count: int) -> Tensor:
    """Evenly spread unit vectors ``(count, 3)``."""
    height = torch.linspace(1, -1, 2 * count + 1)[1::2]
    angle, ring = torch.arange(count) * math.pi * (3 - math.sqrt(5)), (1 - height**2).sqrt()
    return torch.stack([ring * angle.cos(), ring * angle.sin(), height], -1)


def cross_matrix(vectors: Tensor) -> Tensor:
    """The matrices ``(..., 3, 3)`` that take the cross product of ``vectors`` ``(..., 3)`` with what they multiply."""
    return (vectors @ vectors.new_tensor(_CROSS_BASIS).flatten(1)).unflatten(-1, (3, 3))
