"""Two scans at one voxel size: their matches, and the poses that those suggest."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.scale import sample_rows
from malca.matches import Matches
from malca.matching.hypotheses import MatchSet, distinct_poses, propose_poses
from malca.matching.rematcher import LocalRematcher
from malca.model.network import Network
from malca.nn.blockwise import log_partitions
from malca.rigid.evidence import Side, gather_evidence
from malca.rigid.refinement import Anchors, refine_poses
from malca.scans.encoded import Scan

SAME_POSE = 3.0  # poses that put the source closer than this are one
_ALWAYS_TRIED = 3  # the matches may favour one pose of a symmetric shape by far
_POLISH_RADII = (3.0, 2.0, 1.5, 1.5)
_POLISH_POINTS, _POLISH_ANCHORS, _ANCHOR_SHARE = 700, 48, 0.02


class Effort(NamedTuple):
    matches: int
    seeds: int
    finalists: int
    least_support: float = 0.0  # of a finalist, as a share of the best one's


class Pairing:
    """``vectors`` and ``overlap_logits`` are the matcher's, for the source's and the target's matching level."""

    def __init__(
        self, network: Network, source: Scan, target: Scan, vectors: list[Tensor], overlap_logits: list[Tensor]
    ) -> None:
        self.network, self.source, self.target, self.cell = network, source, target, 2.0**network.level
        self.vectors, self.overlap_logits, self.log_partitions = vectors, overlap_logits, log_partitions(*vectors)
        self.points = source.level.points[None], target.level.points[None]

    @classmethod
    def of(cls, network: Network, source: Scan, target: Scan) -> "Pairing":
        matcher, features = network.matcher, network.interact([source.encoding], [target.encoding])
        sides = [(own[0][None], scan.level.points[None]) for own, scan in zip(features, (source, target), strict=True)]
        logits = [matcher.overlap_logits(own)[0] for own, _ in sides]
        return cls(network, source, target, [matcher.embed(*side)[0] for side in sides], logits)

    def fused_with(self, others: Sequence["Pairing"]) -> "Pairing":
        """This pairing, with the mean of its scores and those of the same clouds at other voxel sizes.

        Each grid makes its own mistakes, so the mean finds more true partners than any one of them.
        """
        vectors, logits = [], []
        for side, scan in enumerate((self.source, self.target)):
            looks = [torch.cat([each.overlap_logits[side][:, None], each.vectors[side]], 1) for each in (self, *others)]
            looks[1:] = [
                scan.resample(values, (each.source, each.target)[side])
                for each, values in zip(others, looks[1:], strict=True)
            ]
            stacked = torch.stack(looks, 1)
            vectors.append(stacked[..., 1:].flatten(1) / math.sqrt(len(looks)))
            logits.append(stacked[..., 0].mean(1))
        return Pairing(self.network, self.source, self.target, vectors, logits)

    @cached_property
    def matches(self) -> Matches:
        biases = (F.logsigmoid(self.overlap_logits[side]) - self.log_partitions[side] for side in (0, 1))
        return Matches.stack([self.network.matcher.pick(*self.vectors, *biases)])

    @cached_property
    def match_set(self) -> MatchSet:
        return self._match_set(len(self.matches.scores[0]))

    @cached_property
    def sides(self) -> list[Side]:
        return [
            Side.of(scan, self.vectors[i], self.overlap_logits[i], self.log_partitions[i], len(self.vectors[1 - i]))
            for i, scan in enumerate((self.source, self.target))
        ]

    def rematch(self, rematcher: LocalRematcher, matches: Matches, scale: float = 1.0) -> Matches:
        return rematcher(*(side[None] for side in self.vectors), *(scale * side for side in self.points), matches)

    def propose(self, effort: Effort, given: Tensor) -> Tensor:
        """Distinct, polished poses ``(H, 4, 4)``, from the matches and from the ``given`` ones ``(G, 4, 4)``."""
        poses, support = propose_poses(self._match_set(effort.matches), effort.seeds)
        best = distinct_poses(poses, support, self.source.level.points, effort.finalists, 1.5 * SAME_POSE)
        best = best[: max(_ALWAYS_TRIED, int((support[best] >= effort.least_support * support[best[0]]).sum()))]
        return self.polish(torch.cat([poses[best], given]))

    def polish(self, poses: Tensor) -> Tensor:
        level = self.source.level
        points, normals = sample_rows(torch.cat([level.points, level.normals], 1), _POLISH_POINTS).split(3, 1)
        return refine_poses(
            poses, points, normals, self.target.surface, self._anchors(poses), _ANCHOR_SHARE, _POLISH_RADII
        )[0]

    def _anchors(self, poses: Tensor) -> Anchors:
        matches = self.match_set
        closeness, rows = matches.inliers(poses, 3.0).topk(min(_POLISH_ANCHORS, len(matches.source)), sorted=False)
        return Anchors(
            gather(matches.source[:, :3], rows), gather(matches.target[:, :3], rows), (closeness > 0).float()
        )

    def locate(self, matches: Matches) -> Anchors:
        return Anchors(*(part[0] for part in (*matches.gather(*self.points), matches.scores)))

    def evidence(self, poses: Tensor) -> Tensor:
        return gather_evidence(poses, self.sides[0], self.sides[1], self.match_set)

    def vote_of_confidence(self, pose: Tensor) -> float:
        """The verifier's uncalibrated stand-in: 0.7 when 5% of the matches, and 12, agree with ``pose``."""
        votes = float((self.match_set.inliers(pose[None], 2 * SAME_POSE) > 0).sum())
        return votes / (votes + max(5, 0.02 * len(self.match_set.source)))

    def _match_set(self, count: int) -> MatchSet:
        signed = self.source.viewpoint is not None and self.target.viewpoint is not None
        ends = []
        for scan, rows in zip((self.source, self.target), self.matches.indices[0, :count].unbind(1), strict=True):
            level = scan.level
            ends.append(
                torch.cat([level.points, level.normals * level.facing[:, None] if signed else level.normals], 1)[rows]
            )
        weights = torch.linspace(1, 0, len(self.matches.scores[0]), device=ends[0].device)[:count] + 0.5
        return MatchSet(ends[0], ends[1], weights, signed)
