"""A surface as small patches and which of them adjoin. A mesh's edges keep apart the limbs that merely touch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.mesh import Mesh
from malca.geometry.surface import Surface
from malca.ops.graphs import all_path_lengths, connected_pieces
from malca.ops.neighbors import NeighborIndex
from malca.ops.sums import sum_by_label
from malca.ops.voxels import voxel_pool

_MOST_PATCHES, _MOST_NEW_TRIANGLES = 7000, 300_000
_NEIGHBORS, _LONGEST_STEP, _LONGEST_EDGE, _WELD = 10, 1.9, 1.2, 1e-3  # lengths in patches
_JUMP = 2.0  # times its length: what a path through the air costs, where there is no other


class Patches(NamedTuple):
    points: Tensor  # (N, 3)
    normals: Tensor  # (N, 3)
    areas: Tensor  # (N,)
    edges: Tensor  # (E, 2)
    size: float  # about how far apart they are, in voxels

    def edge_lengths(self) -> Tensor:
        return gather(self.points, self.edges).diff(dim=1)[:, 0].norm(dim=1)

    def coarsened(self, size: float) -> tuple["Patches", Tensor]:
        """One patch for each connected piece in each cube of a grid, and the row ``(N,)`` that each of these joins."""
        cells = voxel_pool(self.points, size)[1][self.edges]
        labels = connected_pieces(self.edges[cells[:, 0] == cells[:, 1]], len(self.points))
        count = int(labels.max()) + 1
        points, normals = self.pool(torch.cat([self.points, self.normals], 1), labels).split(3, 1)
        areas = sum_by_label(self.areas, labels, count)
        return Patches(points.contiguous(), normals, areas, _distinct(labels[self.edges], count), size), labels

    def pool(self, values: Tensor, labels: Tensor) -> Tensor:
        """The mean by area of the ``values`` ``(N, C)`` that have each label."""
        count, areas = int(labels.max()) + 1, self.areas[:, None]
        return sum_by_label(values * areas, labels, count) / sum_by_label(areas, labels, count)

    def geodesics(self) -> Tensor:
        """Distances ``(N, N)`` along the surface. A step may skip a patch, which straightens the paths."""
        adjoining, apart = torch.eye(len(self.points), device=self.points.device), torch.cdist(self.points, self.points)
        adjoining[self.edges[:, 0], self.edges[:, 1]] = adjoining[self.edges[:, 1], self.edges[:, 0]] = 1
        paths = all_path_lengths(apart.masked_fill(adjoining @ adjoining == 0, torch.inf).fill_diagonal_(0))
        return torch.where(paths.isfinite(), paths, _JUMP * apart + self.size)


def patch_size(voxels: int) -> float:
    """One voxel, unless a surface of that many would have too many patches."""
    return math.sqrt(max(1, voxels / _MOST_PATCHES))


def cloud_patches(surface: Surface, oriented: bool = False) -> Patches:
    """Near points adjoin, unless their ``oriented`` normals show that they face each other across a gap."""
    points, normals, tree, size = surface.points, surface.normals, surface.tree, patch_size(len(surface.points))
    if size > 1:
        tree = NeighborIndex(voxel_pool(points, size)[0])
        points, normals = tree.points, normals[surface.tree.query(tree.points)[1][:, 0]]
    edges = _near_pairs(tree, size * _LONGEST_STEP)
    if oriented:
        (own, other), step = gather(normals, edges).unbind(1), gather(points, edges).diff(dim=1)[:, 0]
        edges = edges[((own * other).sum(1) > -0.2) | (((own - other) * step).sum(1) < 0)]
    return Patches(points, normals, points.new_ones(len(points)), _distinct(edges, len(points)), size)


def mesh_patches(mesh: Mesh, size: float) -> tuple[Patches, Tensor, Tensor]:
    """Patches of a mesh in voxels; also its vertices ``(V, 3)``, with more on long edges, and the patch of each.

    Vertices that coincide are one, as along a texture's seams. Separate pieces adjoin where they come close.
    """
    corners = _bisected(gather(mesh.vertices, mesh.faces), size * _LONGEST_EDGE)
    vertices, rows = voxel_pool(corners.flatten(0, 1), _WELD * size)
    vertices, faces = vertices.float(), rows.long().view(-1, 3)
    normals = Mesh(vertices, faces).area_normals() / 6
    shares = torch.cat([normals, normals.norm(dim=1, keepdim=True) + 1e-9], 1).repeat_interleave(3, 0)
    normals, areas = sum_by_label(shares, rows, len(vertices)).split(3, 1)
    edges = torch.stack([faces, faces.roll(1, 1)], -1).flatten(0, 1)
    patches, labels = Patches(vertices, normals / areas, areas[:, 0], edges, size).coarsened(size)
    pieces = connected_pieces(patches.edges, len(patches.points))
    if pieces.any():
        near = _near_pairs(NeighborIndex(patches.points), size * _LONGEST_STEP)
        edges = torch.cat([patches.edges, near[pieces[near[:, 0]] != pieces[near[:, 1]]]])
        patches = patches._replace(edges=_distinct(edges, len(pieces)))
    return patches, vertices, labels


def _bisected(triangles: Tensor, longest: float) -> Tensor:
    """``(T, 3, 3)``, each halved across its longest side until that is short enough."""
    done, most = [], len(triangles) + _MOST_NEW_TRIANGLES
    while 0 < len(triangles) < most:  # a spike to a stray vertex would never end
        lengths, sides = (triangles.roll(-1, 1) - triangles).norm(dim=2).max(1)
        done.append(triangles[lengths <= longest])
        triangles, sides = triangles[lengths > longest], sides[lengths > longest]
        order = (sides[:, None] + torch.arange(3, device=sides.device)) % 3
        a, b, c = triangles.take_along_dim(order[..., None], 1).unbind(1)
        triangles = torch.cat([torch.stack([a, (a + b) / 2, c], 1), torch.stack([(a + b) / 2, b, c], 1)])
    return torch.cat([*done, triangles])


def _near_pairs(tree: NeighborIndex, radius: float) -> Tensor:
    rows = tree.query(tree.points, _NEIGHBORS, radius)[1]
    return torch.stack([(rows >= 0).nonzero()[:, 0], rows[rows >= 0]], 1)


def _distinct(edges: Tensor, count: int) -> Tensor:
    low, high = edges.aminmax(dim=1)
    keys = (low * count + high)[low != high].unique()
    return torch.stack([keys // count, keys % count], 1)
