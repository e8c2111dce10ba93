"""Where in a map a scan may lie, from votes of which about one in a thousand is right."""

import torch
from torch import Tensor

from malca.geometry.procrustes import weighted_svd
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import transform
from malca.matching.hypotheses import LENGTH_TOLERANCE, NORMAL_TOLERANCE
from malca.ops.compatibility import second_order_counts
from malca.ops.neighbors import NeighborIndex

_PARTNERS = 6
_BLOCK = 4.0  # radii of the scan, a side
_MOST_VOTES = 2000  # about one block
_TESTED, _KEPT = (12, 96), 1500  # the scan's points in a quick round and a thorough one; the poses that pass the first
_CONTACT = 3.0  # voxels; the map's features are two apart


def poses_of_votes(own: Tensor, other: Tensor, radius: float) -> Tensor:
    """``(H, 4, 4)``: each vote's fit with those that agree best with it.

    A vote joins a row of ``own`` in the scan to that of ``other`` in the map, ``(K, 6)``, the strongest first. Only
    votes within the scan's ``radius`` of a block of the map are compared, so the work does not follow their square.
    """
    side, count = _BLOCK * radius, min(_PARTNERS, len(own))
    blocks, labels = (other[:, :3] / side).floor().unique(dim=0, return_inverse=True)
    columns, agreements, partners = other[:, :3].T.contiguous(), [], []
    for label, middle in enumerate((blocks + 0.5) * side):
        near = ((columns - middle[:, None]).abs().amax(0) < side / 2 + radius).nonzero()[:_MOST_VOTES, 0]
        seeds = (labels[near] == label).nonzero()[:, 0]
        if len(near) >= count and len(seeds):
            counts = second_order_counts(own[near], other[near], seeds, len(near), LENGTH_TOLERANCE, NORMAL_TOLERANCE)
            agreement, rows = counts.topk(count)
            agreements.append(agreement)
            partners.append(near[rows])
    if not partners:
        return own.new_zeros(0, 4, 4)
    rows = torch.cat(partners)
    return weighted_svd(own[rows, :3], other[rows, :3], torch.cat(agreements)).matrix


def best_fitting(poses: Tensor, points: Tensor, site: NeighborIndex) -> Tensor:
    """The ``poses`` that put most of the scan's ``points`` on the map, the best first.

    The count of votes would not do: one piece of furniture that is like the scan's gets more than the true place.
    """
    for tested in _TESTED:
        distances, _ = site.query(transform(poses, sample_rows(points, tested)), 1, _CONTACT)
        poses = poses[distances.clamp(max=_CONTACT).sum((1, 2)).argsort(stable=True)[:_KEPT]]
    return poses
