"""Two scans at one voxel size: their matches, and the poses that those suggest."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._padding import gather
from malca.geometry.scale import sample_rows
from malca.matches import Matches
from malca.network import Network
from malca.nn.blockwise import log_partitions
from malca.rigid.evidence import Side, gather_evidence
from malca.rigid.hypotheses import MatchSet, distinct_poses, propose_poses
from malca.rigid.refinement import Anchors, refine_poses
from malca.rigid.scan import Scan

SAME_POSE = 3.0  # poses that put the source closer than this are one
_POLISH_RADII = (3.0, 2.0, 1.5, 1.5)
_POLISH_POINTS, _POLISH_ANCHORS, _ANCHOR_SHARE = 700, 48, 0.02


class Effort(NamedTuple):
    matches: int
    seeds: int
    finalists: int


class Pairing:
    def __init__(self, network: Network, source: Scan, target: Scan) -> None:
        self.source, self.target, self.cell = source, target, 2.0**network.level
        matcher, scans = network.matcher, (source, target)
        features = [side[0][None] for side in network.interact([source.encoding], [target.encoding])]
        self.points = source.level.points[None], target.level.points[None]
        self.vectors = [matcher.embed(*side) for side in zip(features, self.points, strict=True)]
        vectors, logits = [side[0] for side in self.vectors], [matcher.overlap_logits(side)[0] for side in features]
        partitions = log_partitions(*vectors)
        self.matches = Matches.stack(
            [matcher.pick(*vectors, *(F.logsigmoid(logits[i]) - partitions[i] for i in (0, 1)))]
        )
        self.overlap_logits, self.log_partitions = logits, partitions
        self.sides = [Side.of(scans[i], vectors[i], logits[i], partitions[i], len(vectors[1 - i])) for i in (0, 1)]
        self.match_set = self._match_set(len(self.matches.scores[0]))

    def propose(self, effort: Effort, given: Tensor) -> Tensor:
        """Distinct, polished poses ``(H, 4, 4)``, from the matches and from the ``given`` ones ``(G, 4, 4)``."""
        poses, support = propose_poses(self._match_set(effort.matches), effort.seeds)
        best = distinct_poses(poses, support, self.source.level.points, effort.finalists, 1.5 * SAME_POSE)
        return self.polish(torch.cat([poses[best], given]))

    def polish(self, poses: Tensor) -> Tensor:
        level = self.source.level
        points, normals = sample_rows(torch.cat([level.points, level.normals], 1), _POLISH_POINTS).split(3, 1)
        return refine_poses(
            poses, points, normals, self.target.surface, self._anchors(poses), _ANCHOR_SHARE, _POLISH_RADII
        )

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
