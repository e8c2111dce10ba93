"""Poses from features that do not depend on a partner: cheap, and unverified."""

from typing import NamedTuple

import torch
from torch import Tensor

from malca.matching.hypotheses import MatchSet, distinct_poses, propose_poses
from malca.model.network import Network
from malca.nn.blockwise import log_partitions
from malca.scans.encoded import EncodedScan

_APART = 5.0  # voxels


class Described(NamedTuple):
    ends: Tensor  # (N, 6): places in voxels, and normals, which face the sensor if its place is known
    vectors: Tensor  # (N, C), the matcher's


def describe(network: Network, scan: EncodedScan) -> Described:
    level = scan.level
    normals = level.normals if scan.viewpoint is None else level.normals * level.facing[:, None]
    vectors = network.matcher.embed(network.alone(scan.encoding)[None], level.points[None])[0]
    return Described(torch.cat([level.points, normals], 1), vectors)


def guess_poses(
    network: Network, source: Described, target: Described, signed: bool, seeds: int, count: int
) -> tuple[Tensor, Tensor]:
    """Up to ``count`` distinct poses ``(H, 4, 4)``, the best first, and their support ``(H,)`` among the matches."""
    by_row, by_column = log_partitions(source.vectors, target.vectors)
    rows = network.matcher.pick(source.vectors, target.vectors, -by_row, -by_column)[0][: 4 * seeds + 200]
    weights = torch.linspace(1.5, 0.5, len(rows)).to(source.ends)
    poses, support = propose_poses(MatchSet(source.ends[rows[:, 0]], target.ends[rows[:, 1]], weights, signed), seeds)
    best = distinct_poses(poses, support, source.ends[:, :3], count, _APART)
    return poses[best], support[best]
