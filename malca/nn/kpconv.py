"""Kernel point convolution, with the paper's rigid kernel or a rotation-invariant one.

A kernel turns the edges of a neighbourhood into influences once; every convolution on that neighbourhood shares them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from malca._tensors import gather
from malca.geometry.pyramid import Level
from malca.geometry.transforms import sphere_points
from malca.ops.convolution import HIDDEN, SCALARS, edge_weights, mean_hidden, pool_invariants
from malca.ops.edges import EDGE_CHANNELS, describe_edges

_RADIUS = 2.5  # of a convolution, in voxels
_SUMMARY_BLOCK = 1024


class Influence(NamedTuple):
    """How much each neighbour counts for each kernel point."""

    rows: Tensor  # (N, K)
    weights: Tensor  # (N, P, K)
    normals: Tensor | None = None  # (N, 3); if given, the last 3 weights are a vector


class RigidKernel(nn.Module):
    """15 fixed kernel points whose influence falls to zero at 2 voxels. Not invariant to rotation."""

    size = summary_size = 15
    has_vector = False
    kernel_points: Tensor

    def __init__(self, summary_only: bool = False) -> None:
        super().__init__()
        shell = sphere_points(self.size - 1)
        self.register_buffer("kernel_points", torch.cat([torch.zeros(1, 3), 0.66 * _RADIUS * shell]))

    def forward(self, centers: Level, supports: Level, rows: Tensor, voxel: float) -> Influence:
        offsets = (gather(supports.points, rows) - centers.points[:, None]) / voxel
        inside = (offsets.norm(dim=-1) <= _RADIUS)[:, None]
        weights = (1 - (offsets[:, None] - self.kernel_points[:, None]).norm(dim=-1) / 2).relu()
        weights = weights * inside / inside.sum(-1, keepdim=True).clamp(min=1)
        return Influence(rows, weights.to(self.kernel_points.dtype))

    def summarize(self, level: Level) -> Tensor:
        """The aggregate of a constant feature: the input of a network."""
        return self(level, level, level.neighbors, 1.0).weights.sum(-1)


class InvariantKernel(nn.Module):
    """Influences learned from distances and angles, so that features do not change when the cloud turns.

    Eight are scalars. A ninth scales the offset itself; `KPConv` turns that vector into invariants, which tell how the
    neighbours lie around the normal.
    """

    size = SCALARS
    summary_size = HIDDEN
    has_vector = True

    def __init__(self, summary_only: bool = False) -> None:
        super().__init__()
        self.hidden = nn.Linear(EDGE_CHANNELS, self.summary_size)
        if not summary_only:
            self.influence = nn.Linear(self.summary_size, self.size + 1)
        nn.init.normal_(self.hidden.weight, std=0.7)

    def forward(self, centers: Level, supports: Level, rows: Tensor, voxel: float) -> Influence:
        ends = centers.ends
        edges, offsets, inward = describe_edges(ends, ends if supports is centers else supports.ends, rows, 2 * voxel)
        weights = edge_weights(edges, offsets, self.hidden, self.influence)
        return Influence(rows.long(), weights, inward.to(weights.dtype))

    def summarize(self, level: Level) -> Tensor:
        """The mean description of each point's edges: the input of a network."""
        ends = level.ends
        # In blocks that stay in a CPU's cache; the first level has the most edges by far.
        size = _SUMMARY_BLOCK if ends.is_cpu else max(1, len(ends))
        blocks = zip(ends.split(size), level.neighbors.split(size), strict=True)
        return torch.cat([mean_hidden(describe_edges(own, ends, rows, 2.0)[0], self.hidden) for own, rows in blocks])


Kernel = RigidKernel | InvariantKernel
KERNELS: dict[str, type[Kernel]] = {"rigid": RigidKernel, "invariant": InvariantKernel}


class KPConv(nn.Module):
    """Maps the supports' features ``(M, in_dim)`` to the centres' ``(N, out_dim)``, given a kernel's `Influence`."""

    def __init__(self, in_dim: int, out_dim: int, kernel: type[Kernel]) -> None:
        super().__init__()
        self.mix_vectors = nn.Linear(in_dim, 2 * in_dim, bias=False) if kernel.has_vector else None
        self.project = nn.Linear((kernel.size + 2 * kernel.has_vector) * in_dim, out_dim, bias=False)

    def forward(self, features: Tensor, influence: Influence) -> Tensor:
        rows, weights = influence.rows.long(), influence.weights
        if self.mix_vectors is None or influence.normals is None:
            return self.project((weights @ gather(features, rows)).flatten(1))
        return self.project(pool_invariants(features, rows, weights, influence.normals, self.mix_vectors))
