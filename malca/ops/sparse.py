"""Sparse linear algebra and graph searches. SciPy does the work, so tensors on another device pass through the CPU."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph, linalg
from torch import Tensor

from malca.ops.jit import as_array


class BlockRows(NamedTuple):
    """K groups of R equations, each of which involves A blocks of U unknowns."""

    blocks: Tensor  # (K, A, R, U)
    columns: Tensor  # (K, A)
    values: Tensor  # (K, R)


def solve_least_squares(equations: Iterable[BlockRows], count: int, damping: float) -> Tensor:
    """The ``count`` blocks of unknowns ``(count, U)`` that minimise the squared errors, with ``damping``."""
    normal, moment = 0, 0
    for blocks, columns, values in equations:
        groups, width, height, size = blocks.shape
        parts = as_array(blocks.flatten(0, 1).cpu(), torch.float64), columns.cpu().numpy().ravel()
        matrix = sparse.bsr_array((*parts, np.arange(groups + 1) * width), (groups * height, count * size))
        transposed = matrix.T
        normal, moment = transposed @ matrix + normal, transposed @ values.cpu().numpy().ravel() + moment
    damped = sparse.csc_array(normal) + damping * sparse.eye_array(count * size, format="csc")
    factors = linalg.splu(damped, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return torch.from_numpy(factors.solve(moment)).view(count, size).to(values)


def connected_pieces(rows: Tensor, linked: Tensor) -> Tensor:
    """A label ``(N,)`` for each piece of the graph that joins i to ``rows[i]`` ``(N, K)`` where ``linked``."""
    labels = csgraph.connected_components(_graph(rows, linked.float(), linked), directed=False)[1]
    return torch.from_numpy(labels).to(rows)


def path_lengths(rows: Tensor, lengths: Tensor, starts: Tensor, limit: float) -> Tensor:
    """Shortest paths ``(len(starts), N)`` over links ``(N, K)`` of finite length; infinite beyond ``limit``."""
    graph = _graph(rows, lengths, lengths.isfinite())
    return torch.from_numpy(csgraph.dijkstra(graph, False, starts.cpu().numpy(), limit=limit)).to(lengths)


def spanning_tree(lengths: Tensor) -> Tensor:
    """The links of the shortest tree, as a boolean matrix like ``lengths`` ``(N, N)``."""
    return torch.from_numpy(csgraph.minimum_spanning_tree(lengths.cpu().numpy()).toarray() > 0).to(lengths.device)


def _graph(rows: Tensor, lengths: Tensor, linked: Tensor) -> sparse.csr_array:
    ends = (side.int().cpu().numpy() for side in (linked.nonzero()[:, 0], rows[linked]))
    return sparse.csr_array((lengths[linked].cpu().numpy(), tuple(ends)), (len(rows), len(rows)))
