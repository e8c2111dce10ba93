"""Searches on a graph: SciPy's on the CPU, and rounds of whole-graph relaxation elsewhere."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from malca.ops.jit import as_array, kernel, untraced


def connected_pieces(edges: Tensor, count: int) -> Tensor:
    """A label ``(count,)`` for each piece that the ``edges`` ``(E, 2)`` join, in the order of their first points."""
    if not edges.is_cpu:
        return connected_pieces_torch(edges, count)
    labels = csgraph.connected_components(_graph(edges, torch.ones(len(edges)), count), directed=False)[1]
    return torch.from_numpy(labels).to(edges)


def connected_pieces_torch(edges: Tensor, count: int) -> Tensor:
    return _first_reachable(_both_ways(edges), count).unique(return_inverse=True)[1]


def path_lengths(edges: Tensor, lengths: Tensor, count: int, starts: Tensor, limit: float) -> Tensor:
    """Shortest paths ``(count, len(starts))`` over distinct ``edges`` ``(E, 2)``; infinite beyond ``limit``."""
    if not edges.is_cpu:
        return path_lengths_torch(edges, lengths, count, starts, limit)
    graph = _graph(edges, lengths, count)
    return torch.from_numpy(csgraph.dijkstra(graph, False, starts.numpy(), limit=limit)).to(lengths).T


def path_lengths_torch(edges: Tensor, lengths: Tensor, count: int, starts: Tensor, limit: float) -> Tensor:
    (tails, heads), steps = _both_ways(edges), lengths.repeat(2)[:, None]

    def relax(paths: Tensor) -> Tensor:
        paths = paths.scatter_reduce(0, heads[:, None].expand(-1, len(starts)), paths[tails] + steps, "amin")
        return paths.masked_fill(paths > limit, torch.inf)

    at_start = torch.arange(count, device=edges.device)[:, None] == starts
    return _until_settled(relax, torch.where(at_start, 0, torch.inf).to(lengths))


@untraced
def all_path_lengths(lengths: Tensor) -> Tensor:
    """Shortest paths ``(N, N)`` from the direct ``lengths``, which are infinite where there is no edge.

    Floyd and Warshall's N³ steps vectorise so well that they beat N of Dijkstra's searches up to thousands of points.
    """
    if not lengths.is_cpu:
        return all_path_lengths_torch(lengths)
    paths = as_array(lengths).copy()
    _shorten_paths(paths)
    return torch.from_numpy(paths)


def all_path_lengths_torch(lengths: Tensor) -> Tensor:
    for via in range(len(lengths)):
        lengths = torch.minimum(lengths, lengths[:, via, None] + lengths[via])
    return lengths


@kernel
def _shorten_paths(paths: np.ndarray) -> None:
    for via in range(len(paths)):
        onward = paths[via].copy()
        for start in range(len(paths)):
            row, first = paths[start], paths[start, via]
            if first < np.inf:
                for end in range(len(row)):
                    detour = first + onward[end]
                    row[end] = detour if detour < row[end] else row[end]


def spanning_tree(lengths: Tensor) -> Tensor:
    """The links of the shortest tree, as a symmetric boolean matrix like the positive ``lengths`` ``(N, N)``."""
    if not lengths.is_cpu:
        return spanning_tree_torch(lengths)
    tree = torch.from_numpy(csgraph.minimum_spanning_tree(lengths.numpy()).toarray() > 0)
    return tree | tree.T


def spanning_tree_torch(lengths: Tensor) -> Tensor:
    """Boruvka's rounds: each piece takes its shortest link to another. Ranks break the ties that would close a loop."""
    count = len(lengths)
    ranks = lengths.flatten().argsort(stable=True).argsort().view_as(lengths)
    ranks = torch.minimum(ranks, ranks.T)

    def grow(tree: Tensor) -> Tensor:
        pieces = _first_reachable(tree.nonzero().T, count)
        outward = ranks.masked_fill(pieces[:, None] == pieces, count * count).amin(1)
        taken = ranks == outward.scatter_reduce(0, pieces, outward, "amin")[pieces, None]
        return tree | taken | taken.T

    return _until_settled(grow, torch.zeros_like(lengths, dtype=torch.bool))


def narrow_order(linked: Tensor) -> Tensor:
    """An order in which the ``linked`` ``(N, N)`` are close together. Only the CPU's solver gains by one."""
    if not linked.is_cpu:
        return torch.arange(len(linked), device=linked.device)
    return torch.from_numpy(csgraph.reverse_cuthill_mckee(sparse.csr_array(linked.numpy()), True).astype(int))


def _graph(edges: Tensor, lengths: Tensor, count: int) -> sparse.csr_array:
    return sparse.csr_array((lengths.numpy(), tuple(edges.int().T.numpy())), (count, count))


def _both_ways(edges: Tensor) -> Tensor:
    """``(2, 2 E)``."""
    return torch.cat([edges, edges.flip(1)]).T


def _first_reachable(links: Tensor, count: int) -> Tensor:
    def spread(labels: Tensor) -> Tensor:
        return labels[labels.scatter_reduce(0, links[1], labels[links[0]], "amin")]

    return _until_settled(spread, torch.arange(count, device=links.device))


def _until_settled(advance: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    while not torch.equal(state, advanced := advance(state)):
        state = advanced
    return state
