"""Points with normals, and how well two such surfaces fit."""

import math
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.motions import add_equation
from malca.ops.jit import as_array, kernel
from malca.ops.neighbors import NeighborIndex
from malca.ops.vectors import inner, read, vector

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
    whole = np.ones((1, len(points)), bool)
    return float(stiffness(as_array(points), as_array(normals), as_array(other_normals), whole)[0, 0])


def stiffness(points: np.ndarray, normals: np.ndarray, other_normals: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """How firmly each of the ``parts`` ``(H, N)`` of a surface ``(N, 3)`` resists six motions, the loosest first: from
    0 (sliding) to 1."""
    return np.linalg.eigvalsh(_resistances(points, normals, other_normals, parts)[:, :6, :6]).clip(0)


@kernel
def _resistances(points: np.ndarray, normals: np.ndarray, other_normals: np.ndarray, parts: np.ndarray) -> np.ndarray:
    systems = np.zeros((len(parts), 8, 8))
    for h in range(len(parts)):
        system, total, squares, count = systems[h], vector(0, 0, 0), 0.0, 0
        for i in range(len(points)):
            if parts[h, i]:
                point = read(points, i, 0)
                total, squares, count = total + point, squares + inner(point, point), count + 1
        center = total / count
        scale = 1 / math.sqrt(max(squares / count - inner(center, center), 1e-6))
        for i in range(len(points)):
            if parts[h, i]:  # a product of the two normals' slopes, as a difference of squares
                arm, own, other = scale * (read(points, i, 0) - center), read(normals, i, 0), read(other_normals, i, 0)
                add_equation(system, arm, own + other, 0.0, 0.25 / count)
                add_equation(system, arm, own - other, 0.0, -0.25 / count)
    return systems
