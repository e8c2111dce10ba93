"""Searches on a graph: SciPy's on the CPU, and rounds of whole-graph relaxation elsewhere."""

from collections.abc import Callable

import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor


def connected_pieces(rows: Tensor, linked: Tensor) -> Tensor:
    """A label ``(N,)`` for each piece of the graph that joins i to ``rows[i]`` ``(N, K)`` where ``linked``.

    Pieces are numbered in the order of their first points.
    """
    if not rows.is_cpu:
        return connected_pieces_torch(rows, linked)
    labels = csgraph.connected_components(_graph(rows, linked.float(), linked), directed=False)[1]
    return torch.from_numpy(labels).to(rows)


def connected_pieces_torch(rows: Tensor, linked: Tensor) -> Tensor:
    return _first_reachable(_links(rows, linked), len(rows)).unique(return_inverse=True)[1]


def path_lengths(rows: Tensor, lengths: Tensor, starts: Tensor, limit: float) -> Tensor:
    """Shortest paths ``(N, len(starts))`` over links ``(N, K)`` of finite length; infinite beyond ``limit``."""
    if not rows.is_cpu:
        return path_lengths_torch(rows, lengths, starts, limit)
    graph = _graph(rows, lengths, lengths.isfinite())
    return torch.from_numpy(csgraph.dijkstra(graph, False, starts.numpy(), limit=limit)).to(lengths).T


def path_lengths_torch(rows: Tensor, lengths: Tensor, starts: Tensor, limit: float) -> Tensor:
    linked = lengths.isfinite()
    (tails, heads), steps = _links(rows, linked), lengths[linked].repeat(2)[:, None]

    def relax(paths: Tensor) -> Tensor:
        paths = paths.scatter_reduce(0, heads[:, None].expand(-1, len(starts)), paths[tails] + steps, "amin")
        return paths.masked_fill(paths > limit, torch.inf)

    at_start = torch.arange(len(rows), device=rows.device)[:, None] == starts
    return _until_settled(relax, torch.where(at_start, 0, torch.inf).to(lengths))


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


def _graph(rows: Tensor, lengths: Tensor, linked: Tensor) -> sparse.csr_array:
    ends = (side.int().numpy() for side in (linked.nonzero()[:, 0], rows[linked]))
    return sparse.csr_array((lengths[linked].numpy(), tuple(ends)), (len(rows), len(rows)))


def _links(rows: Tensor, linked: Tensor) -> Tensor:
    """``(2, L)``, in both directions."""
    ends = torch.stack([linked.nonzero()[:, 0], rows[linked]])
    return torch.cat([ends, ends.flip(0)], 1)


def _first_reachable(links: Tensor, count: int) -> Tensor:
    def spread(labels: Tensor) -> Tensor:
        return labels[labels.scatter_reduce(0, links[1], labels[links[0]], "amin")]

    return _until_settled(spread, torch.arange(count, device=links.device))


def _until_settled(advance: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    while not torch.equal(state, advanced := advance(state)):
        state = advanced
    return state
