"""The deformation graph: nodes on the source, each with a rigid motion that the points near it blend."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.matching.consistency import distances
from malca.nonrigid.patches import Patches
from malca.ops.graphs import narrow_order, path_lengths, spanning_tree
from malca.ops.neighbors import NeighborIndex
from malca.ops.sums import sum_by_label

_NODE_SPACING, _SPREAD = 4.5, 2.5
_DETOUR = 8.0  # what a jump through the air costs, on top of its length
_ATTACHED = 4
_BRIDGE = 0.03  # the stiffness between pieces that the scan does not join


class Attachment(NamedTuple):
    nodes: Tensor  # (N, A)
    weights: Tensor  # (N, A), summing to 1
    arms: Tensor  # (N, A, 3), from each node to the point, times the weight

    def take(self, rows: Tensor) -> "Attachment":
        return Attachment(*(gather(part, rows) for part in self))


class NodeMotions(NamedTuple):
    rotations: Tensor  # (G, 3, 3)
    places: Tensor  # (G, 3)

    def turned_arms(self, attachment: Attachment) -> Tensor:
        return (gather(self.rotations, attachment.nodes) @ attachment.arms[..., None])[..., 0]

    def move(self, attachment: Attachment, turned_arms: Tensor | None = None) -> Tensor:
        turned_arms = self.turned_arms(attachment) if turned_arms is None else turned_arms
        return turned_arms.sum(1) + _blend(self.places, attachment)

    def blend_rotations(self, attachment: Attachment) -> Tensor:
        return _blend(self.rotations.flatten(1), attachment).view(-1, 3, 3)

    def turn(self, attachment: Attachment, normals: Tensor) -> Tensor:
        return (self.blend_rotations(attachment) * normals[:, None]).sum(-1)


def _blend(values: Tensor, attachment: Attachment) -> Tensor:
    return F.embedding_bag(attachment.nodes, values, mode="sum", per_sample_weights=attachment.weights)


class DeformationGraph:
    """Distances run along the surface, so limbs that are near only through the air share no node.

    Attributes:
        nodes: ``(G, 3)``.
        edges: in both directions, with their ``stiffness``. Moving one gives the gap between where a node would take
            its neighbour and where that goes.
    """

    def __init__(self, patches: Patches) -> None:
        points, unit = patches.points, patches.size
        self._index = NeighborIndex(points)
        chosen = _choose_nodes(patches, unit * _NODE_SPACING)
        self.nodes = points[chosen]
        paths = path_lengths(patches.edges, patches.edge_lengths(), len(points), chosen, 2 * unit * _NODE_SPACING)
        paths = torch.minimum(paths, torch.cdist(points, self.nodes) + unit * _DETOUR)
        lengths, self._nearest = paths.topk(min(_ATTACHED, len(chosen)), largest=False)
        self._weights = (-0.5 * (lengths / (unit * _SPREAD)).square()).softmax(1)
        linked, stiffness = self._link()
        order = narrow_order(linked | (stiffness > 0))
        self.nodes, self._nearest = self.nodes[order], order.argsort()[self._nearest]
        linked, stiffness = linked[order][:, order], stiffness[order][:, order]
        ends = self.nodes[linked.nonzero()]
        self.edges = Attachment(linked.nonzero(), ends.new_tensor([1, -1]).repeat(len(ends), 1), ends[:, 1:] - ends)
        self.stiffness = stiffness[linked].clamp(min=_BRIDGE)

    def attach(self, points: Tensor, rows: Tensor | None = None) -> Attachment:
        """A point hangs on the nodes of its patch: the nearest, unless ``rows`` ``(N,)`` name it."""
        rows = self._index.query(points)[1][:, 0] if rows is None else rows
        nodes, weights = gather(self._nearest, rows), gather(self._weights, rows)
        return Attachment(nodes, weights, (points[:, None] - gather(self.nodes, nodes)) * weights[..., None])

    def membership(self, nodes: Tensor, weights: Tensor) -> Tensor:
        """An attachment as a matrix ``(N, G)``."""
        return weights.new_zeros(len(nodes), len(self.nodes)).scatter_(1, nodes, weights)

    def smooth(self, values: Tensor, attachment: Attachment, rounds: int) -> Tensor:
        """The attached points' ``values`` ``(N, C)``, averaged at the nodes, then ``rounds`` times over edges."""
        count, (own, other) = len(self.nodes), self.edges.nodes.T
        shares = attachment.weights[..., None] * F.pad(values, (0, 1), value=1)[:, None]
        sums = sum_by_label(shares.flatten(0, 1), attachment.nodes.flatten(), count)
        for _ in range(rounds):
            sums = sums + sum_by_label(sums[other] * self.stiffness[:, None], own, count)
        return _blend(sums[:, :-1] / (sums[:, -1:] + 1e-9), attachment)

    def rigid(self, pose: Tensor) -> NodeMotions:
        return NodeMotions(pose[:3, :3].expand(len(self.nodes), 3, 3), self.nodes @ pose[:3, :3].T + pose[:3, 3])

    def _link(self) -> tuple[Tensor, Tensor]:
        """Which nodes are linked ``(G, G)``, and how much surface they share."""
        members = self.membership(self._nearest, self._weights)
        stiffness = (2 * members.T @ members).clamp(max=1).fill_diagonal_(0)
        joined = stiffness > 2 * _BRIDGE
        bridges = spanning_tree(distances(self.nodes, self.nodes) * torch.where(joined, 1e-3, 1))
        return joined | bridges, stiffness


def _choose_nodes(patches: Patches, spacing: float) -> Tensor:
    """The middle patch of each connected piece of surface in each cube of a grid, but for the slivers."""
    coarse, pieces = patches.coarsened(spacing)
    sizes, order = pieces.bincount(), (patches.points - coarse.points[pieces]).norm(dim=1).argsort(stable=True)
    middles = order[pieces[order].argsort(stable=True)][sizes.cumsum(0) - sizes]
    return middles[sizes >= min(4, int(sizes.median()))]
