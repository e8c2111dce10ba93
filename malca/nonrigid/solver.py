"""Embedded deformation (Sumner et al. 2007), by reweighted Gauss-Newton steps on a sparse system."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.surface import Surface
from malca.geometry.transforms import motion_jacobian, rotation_from_vector
from malca.nonrigid.graph import Attachment, DeformationGraph, NodeMotions
from malca.ops.least_squares import BlockRows, solve_least_squares
from malca.ops.neighbors import NeighborIndex

_DAMPING, _TEAR, _TRIED = 2e-3, 1.5, 5
_OPPOSED = -0.16  # the product of two normals; one that is short, being in doubt, opposes none


class Pull(NamedTuple):
    """Attached points that are drawn to ``targets`` ``(K, 3)``, along ``normals`` only if there are any."""

    attachment: Attachment
    targets: Tensor
    weights: Tensor
    normals: Tensor | None = None
    fades: bool = True  # whether a far target is taken for a wrong one


def step(
    graph: DeformationGraph, motions: NodeMotions, pulls: Sequence[Pull], stiffness: float, tolerance: float
) -> NodeMotions:
    """Pulls that are off by more than ``tolerance`` fade, and so do edges that are stretched far."""
    edges = Pull(graph.edges, graph.nodes.new_zeros(3), stiffness * graph.stiffness)
    equations = [
        _linearize(motions, edges, _TEAR, 0.5),
        *(_linearize(motions, pull, tolerance, pull.fades) for pull in pulls),
    ]
    turns, shifts = solve_least_squares(equations, len(graph.nodes), _DAMPING).split(3, 1)
    return NodeMotions(rotation_from_vector(turns) @ motions.rotations, motions.places + shifts)


def _linearize(motions: NodeMotions, pull: Pull, tolerance: float, fading: float) -> BlockRows:
    attachment, arms = pull.attachment, motions.turned_arms(pull.attachment)
    gaps, shares = pull.targets - motions.move(attachment, arms), attachment.weights
    if pull.normals is None:
        blocks = motion_jacobian(arms, shares)
    else:
        normals = pull.normals[:, None]
        blocks = torch.cat([torch.linalg.cross(arms, normals), shares[..., None] * normals], -1)[:, :, None]
        gaps = (pull.normals * gaps).sum(1, keepdim=True)
    roots = (pull.weights * (1 + gaps.square().sum(1) / tolerance**2) ** -fading).sqrt()[:, None]
    return BlockRows(blocks * roots[..., None, None], attachment.nodes, gaps * roots)


def nearest_facing(points: Tensor, normals: Tensor, surface: Surface, radius: float) -> tuple[Tensor, Tensor]:
    """Distances and rows ``(N,)`` of the nearest points within ``radius`` that face the way of the ``normals``.

    So a limb does not cling to the far side of its partner, or to its neighbour. Infinity and -1 where there is none.
    """
    distances, rows = surface.tree.query(points, _TRIED, radius)
    cosines = (gather(surface.normals, rows.clamp(min=0)) @ normals[..., None])[..., 0]
    distances, best = distances.masked_fill(cosines < _OPPOSED, torch.inf).min(1)
    return distances, rows.gather(1, best[:, None])[:, 0].masked_fill(distances.isinf(), -1)


def surface_pull(motions: NodeMotions, attachment: Attachment, normals: Tensor, target: Surface, radius: float) -> Pull:
    """Draws the attached points, with their ``normals``, onto the surface within ``radius`` of them."""
    nearest = target.tree.query(motions.move(attachment), 1, radius)[1][:, 0]
    found = (nearest >= 0).nonzero()[:, 0]
    attachment, nearest = attachment.take(found), gather(nearest, found)
    turned, others = motions.turn(attachment, gather(normals, found)), gather(target.normals, nearest)
    return Pull(attachment, gather(target.points, nearest), (turned * others).sum(1) ** 4, F.normalize(others, dim=1))


def mutual_pull(
    motions: NodeMotions, attachment: Attachment, normals: Tensor, target: Surface, radius: float, stride: int
) -> Pull:
    """For oriented shapes that should cover each other: every ``stride``-th point of either draws on the other."""
    moved = Surface(NeighborIndex(motions.move(attachment)), motions.turn(attachment, normals))
    sides = []
    for own, other in ((moved, target), (target, moved)):
        partners = nearest_facing(own.points[::stride], own.normals[::stride], other, radius)[1]
        sides.append(torch.stack([stride * (partners >= 0).nonzero()[:, 0], partners[partners >= 0]]))
    rows, partners = torch.cat([sides[0], sides[1].flip(0)], 1)
    turned, others = gather(moved.normals, rows), gather(target.normals, partners)
    weights = stride / 2 * (turned * others).sum(1).square()
    return Pull(attachment.take(rows), gather(target.points, partners), weights, F.normalize(turned + others, dim=1))
