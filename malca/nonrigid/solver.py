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

_DAMPING, _TEAR = 2e-3, 1.5


class Pull(NamedTuple):
    """Attached points that are drawn to ``targets`` ``(K, 3)``, along ``normals`` only if there are any."""

    attachment: Attachment
    targets: Tensor
    weights: Tensor
    normals: Tensor | None = None


def step(
    graph: DeformationGraph, motions: NodeMotions, pulls: Sequence[Pull], stiffness: float, tolerance: float
) -> NodeMotions:
    """Pulls that are off by more than ``tolerance`` fade, and so do edges that are stretched far."""
    edges = Pull(graph.edges, graph.nodes.new_zeros(3), stiffness * graph.stiffness)
    equations = [_linearize(motions, edges, _TEAR, 0.5), *(_linearize(motions, pull, tolerance, 1) for pull in pulls)]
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


def surface_pull(motions: NodeMotions, attachment: Attachment, normals: Tensor, target: Surface, radius: float) -> Pull:
    """Draws the attached points, with their ``normals``, onto the surface within ``radius`` of them."""
    nearest = target.tree.query(motions.move(attachment), 1, radius)[1][:, 0]
    found = (nearest >= 0).nonzero()[:, 0]
    attachment, nearest = Attachment(*(gather(part, found) for part in attachment)), gather(nearest, found)
    turned = (motions.blend_rotations(attachment) @ gather(normals, found)[..., None])[..., 0]
    others = gather(target.normals, nearest)
    weights = (turned * others).sum(1) ** 4
    return Pull(attachment, gather(target.points, nearest), weights, F.normalize(others, dim=1))
