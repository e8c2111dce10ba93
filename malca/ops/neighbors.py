"""Nearest neighbours in three dimensions."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.ops.accelerators import nearest_pykeops
from malca.ops.backends import backend_for
from malca.ops.distances import distances as all_distances
from malca.ops.jit import as_array, untraced
from malca.ops.tree import build_tree, search_tree

_TORCH_BLOCK = 1 << 24


class NeighborIndex:
    """Exact search among finite float32 ``points`` ``(N, 3)``: a k-d tree on the CPU, all distances elsewhere."""

    @untraced
    def __init__(self, points: Tensor) -> None:
        self.points = points.detach().float()
        self._backend = backend_for("neighbors", points.device).name
        self._tree = build_tree(as_array(points)) if self._backend == "numba" else None

    @untraced
    def query(self, queries: Tensor, k: int = 1, radius: float = math.inf) -> tuple[Tensor, Tensor]:
        """Distances and rows ``(..., k)`` for ``queries`` ``(..., 3)``, nearest first.

        Where fewer than ``k`` points lie within ``radius``, the rest are infinity and -1.
        """
        shape = *queries.shape[:-1], k
        if self._tree is None:
            found = nearest_by_force(self.points, queries.detach().reshape(-1, 3).float(), k, radius, self._backend)
            return found[0].view(shape), found[1].view(shape)
        distances, rows = search_tree(self._tree, as_array(queries), k, radius)
        return torch.from_numpy(distances), torch.from_numpy(rows)

    def query_array(self, queries: np.ndarray, k: int = 1, radius: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
        """`query` between two kernels, where making tensors would cost as much as a small search."""
        if self._tree is not None:
            return search_tree(self._tree, np.ascontiguousarray(queries, np.float32), k, radius)
        distances, rows = self.query(torch.from_numpy(queries).to(self.points), k, radius)
        return as_array(distances), as_array(rows, torch.long)


def _nearest_torch(points: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    found = [
        all_distances(block, points).topk(k, largest=False)
        for block in queries.split(max(1, _TORCH_BLOCK // max(1, len(points))))
    ]
    return torch.cat([block.values for block in found]), torch.cat([block.indices for block in found])


def nearest_by_force(
    points: Tensor, queries: Tensor, k: int, radius: float, backend: str = "torch"
) -> tuple[Tensor, Tensor]:
    search = nearest_pykeops if backend == "pykeops" and len(points) and len(queries) else _nearest_torch
    distances, rows = search(points, queries, min(k, len(points)))
    missing = (0, max(0, k - len(points)))
    distances, rows = F.pad(distances, missing, value=math.inf), F.pad(rows, missing)
    beyond = ~(distances < radius)
    return distances.masked_fill(beyond, math.inf), rows.masked_fill(beyond, -1)
