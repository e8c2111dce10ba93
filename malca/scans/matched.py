"""Two scans at one voxel size, with the network's features of each given the other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.planes import MainPlanes
from malca.matches import Matches
from malca.matching.correspondences import Correspondences
from malca.matching.hypotheses import MatchSet
from malca.matching.rematcher import LocalRematcher
from malca.model.network import Network
from malca.nn.blockwise import log_partitions
from malca.scans.encoded import EncodedScan
from malca.scans.frame import pose_to_caller, pose_to_working


@dataclass(frozen=True)
class MatchedPair:
    """Each list has the source's and the target's, for their matching levels."""

    network: Network
    source: EncodedScan
    target: EncodedScan
    vectors: list[Tensor]  # (N, C), whose dot products are the matching scores
    overlap_logits: list[Tensor]  # (N,)
    fused: tuple["MatchedPair", ...] = ()  # the single scales, if this is the mean of several
    trusts_viewpoints: bool = True  # whether matches must also agree on which side of a surface was seen

    @property
    def scans(self) -> tuple[EncodedScan, EncodedScan]:
        return self.source, self.target

    @property
    def scales(self) -> int:
        return len(self.fused) or 1

    @property
    def voxel_size(self) -> float:
        return self.source.frame.voxel_size

    @property
    def cell(self) -> float:
        """The matching level's spacing, in voxels."""
        return 2.0**self.network.level

    @property
    def points(self) -> tuple[Tensor, Tensor]:
        """``(1, N, 3)`` each."""
        return self.source.level.points[None], self.target.level.points[None]

    @property
    def planes(self) -> tuple[MainPlanes, MainPlanes]:
        return self.source.planes, self.target.planes

    @cached_property
    def log_partitions(self) -> tuple[Tensor, Tensor]:
        return log_partitions(*self.vectors)

    @cached_property
    def matches(self) -> Matches:
        biases = (F.logsigmoid(self.overlap_logits[side]) - self.log_partitions[side] for side in (0, 1))
        return Matches.stack([self.network.matcher.pick(*self.vectors, *biases)])

    @cached_property
    def match_set(self) -> MatchSet:
        return self.best_matches(len(self.matches.scores[0]))

    def likeness(self, rows: Tensor, partners: Tensor) -> Tensor:
        """The log affinity of the source's ``rows`` ``(N,)`` to their ``partners`` ``(N, K)``, over their mean."""
        scores = gather(self.vectors[0], rows)[:, None] @ gather(self.vectors[1], partners).mT
        return scores[:, 0] - self.log_partitions[0][rows, None] + math.log(len(self.vectors[1]))

    def best_matches(self, count: int) -> MatchSet:
        signed = self.trusts_viewpoints and all(bool(scan.level.facing.any()) for scan in self.scans)
        ends = []
        for scan, rows in zip(self.scans, self.matches.indices[0, :count].unbind(1), strict=True):
            level = scan.level
            normals = level.normals * level.facing[:, None] if signed else level.normals
            ends.append(torch.cat([level.points, normals], 1)[rows])
        weights = torch.linspace(1, 0, len(self.matches.scores[0]))[:count].to(ends[0]) + 0.5
        return MatchSet(ends[0], ends[1], weights, signed)

    def locate(self, matches: Matches) -> Correspondences:
        return Correspondences(*(part[0] for part in (*matches.gather(*self.points), matches.scores)))

    def to_working(self, poses: Tensor) -> Tensor:
        """Poses ``(..., 4, 4)`` between the caller's frames, as poses between the working frames."""
        return pose_to_working(poses, self.source.frame, self.target.frame)

    def to_caller(self, poses: Tensor) -> Tensor:
        return pose_to_caller(poses, self.source.frame, self.target.frame)


def match_scans(network: Network, source: EncodedScan, target: EncodedScan) -> MatchedPair:
    matcher, features = network.matcher, network.interact([source.encoding], [target.encoding])
    sides = [(own[0][None], scan.level.points[None]) for own, scan in zip(features, (source, target), strict=True)]
    logits = [matcher.overlap_logits(own)[0] for own, _ in sides]
    return MatchedPair(network, source, target, [matcher.embed(*side)[0] for side in sides], logits)


def fuse_scales(pairs: Sequence[MatchedPair]) -> MatchedPair:
    """The first pair, with the mean of its scores and those of the same clouds at other voxel sizes.

    Each grid makes its own mistakes, so the mean finds more true partners than any one of them.
    """
    first, *others = pairs
    if not others:
        return first
    vectors, logits = [], []
    for side, scan in enumerate(first.scans):
        own, *rest = (torch.cat([pair.overlap_logits[side][:, None], pair.vectors[side]], 1) for pair in pairs)
        resampled = (scan.resample(values, pair.scans[side]) for pair, values in zip(others, rest, strict=True))
        stacked = torch.stack([own, *resampled], 1)  # (N, scales, 1 + C)
        vectors.append(stacked[..., 1:].flatten(1) / math.sqrt(len(pairs)))
        logits.append(stacked[..., 0].mean(1))
    return MatchedPair(first.network, first.source, first.target, vectors, logits, tuple(pairs))


def rematch(pair: MatchedPair, rematcher: LocalRematcher, matches: Matches, scale: float = 1.0) -> Matches:
    """The pair's voxel is ``scale`` times the rematcher's."""
    return rematcher(*(side[None] for side in pair.vectors), *(scale * side for side in pair.points), matches)
