"""Points with normals, and how well two such surfaces fit."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.ops.neighbors import NeighborIndex

_CONTACT = 1.0  # voxels


class Surface(NamedTuple):
    tree: NeighborIndex
    normals: Tensor  # (N, 3)

    @property
    def points(self) -> Tensor:
        return self.tree.points


class Fit(NamedTuple):
    overlap: float  # the larger of the shares of each cloud that lie on the other
    residual: float  # root mean square distance from the overlapping points to the other surface
    stiffness: float  # against the motion that the overlap resists least


def measure_fit(moved: Surface, target: Surface) -> Fit:
    fits = []
    for own, other in ((moved, target), (target, moved)):
        partners = other.tree.query(own.points, 1, _CONTACT)[1][:, 0]
        touching = (partners >= 0).nonzero()[:, 0]
        points, normals = gather(own.points, touching), gather(own.normals, touching)
        others, other_normals = (gather(part, partners[touching]) for part in (other.points, other.normals))
        residual = ((others - points) * F.normalize(other_normals, dim=-1)).sum(-1).square().mean().sqrt()
        fits.append(Fit(len(touching) / len(partners), float(residual), _loosest(points, normals, other_normals)))
    return max(fits)


def _loosest(points: Tensor, normals: Tensor, other_normals: Tensor) -> float:
    """Pairs each normal with its partner's, so that their independent noise does not pass for shape."""
    other_normals = other_normals * (normals * other_normals).sum(-1, keepdim=True).sign()
    return float(stiffness(points[None], normals[None], torch.ones_like(points[None, :, 0]), other_normals[None])[0, 0])


def stiffness(points: Tensor, normals: Tensor, weights: Tensor, other_normals: Tensor | None = None) -> Tensor:
    """How firmly surfaces ``(H, N, 3)`` resist each of six motions, the loosest first: from 0 (sliding) to 1."""
    weights = (weights / weights.sum(1, keepdim=True).clamp(min=1e-6))[:, None]
    arms = points - weights @ points
    arms = arms * (weights @ arms.square()).sum(-1, keepdim=True).clamp(min=1e-6).rsqrt()
    rows = [torch.cat([torch.linalg.cross(arms, n), n], -1) for n in (normals, other_normals) if n is not None]
    moments = (rows[0].mT * weights) @ rows[-1]
    return torch.linalg.eigvalsh((moments + moments.mT) / 2).clamp(min=0)
