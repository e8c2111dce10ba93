"""The search for candidate poses. An easy pair stops early; a doubtful one is matched again at other scales."""

from typing import NamedTuple

import torch
from torch import Tensor

from malca.config.search import SearchConfig
from malca.matching.hypotheses import distinct_poses, pose_distances
from malca.nn.scorer import Scorer
from malca.rigid.evidence import gather_evidence
from malca.rigid.finalists import propose_finalists
from malca.scans.matched import MatchedPair, fuse_scales
from malca.scans.pair import ScanPair


class Candidates(NamedTuple):
    """Distinct poses, the best first."""

    matched: MatchedPair  # of all the scales, in whose working frames the poses are
    poses: Tensor  # (H, 4, 4)
    log_odds: Tensor  # (H,), against "none is right", priors included

    @property
    def chances(self) -> Tensor:
        """``(H,)``. The candidates compete with each other and with "none is right"."""
        return torch.nn.functional.pad(self.log_odds, (0, 1)).softmax(0)[:-1]


def search_poses(pair: ScanPair, verifier: Scorer, initial: Tensor | None, config: SearchConfig) -> Candidates:
    """Each attempt adds a scale. Hypotheses come from all scales fused; each scale judges the leading ones."""
    first = pair.match(config.attempts[0].scale, config.attempts[0].viewpoints)
    points, same = first.source.level.points, config.same_pose / config.attempts[0].scale
    believed = torch.stack([first.to_working(pose) for pose in (torch.eye(4), initial) if pose is not None])
    beliefs = believed.new_tensor([config.identity_prior, config.initial_prior][: len(believed)])

    def priors(poses: Tensor) -> Tensor:
        return ((pose_distances(poses, believed, points) < 2 * same) * beliefs).amax(1)

    def leading(poses: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        rows = distinct_poses(poses, logits + priors(poses), points, config.candidates, same)
        return poses[rows], logits[rows]

    def judge(matched: MatchedPair, poses: Tensor) -> Tensor:
        return verifier(gather_evidence(matched, _carry(poses, first, matched)))

    leaders = believed[:0]
    scales: dict[float, MatchedPair] = {}
    for attempt in config.attempts:
        scales[attempt.scale] = latest = pair.match(attempt.scale, attempt.viewpoints) if scales else first
        fused = fuse_scales([scales[scale] for scale in sorted(scales, key=lambda scale: abs(scale - 1))])
        given = _carry(torch.cat([believed, leaders[:2]]), first, fused)
        poses = _carry(propose_finalists(fused, attempt, given, config), fused, first)
        poses, logits = leading(poses, judge(latest, poses))
        if len(scales) > 1:
            poses = torch.cat([poses, leaders])
            logits = torch.stack([judge(each, poses) for each in scales.values()]).mean(0)
        leaders, logits = leading(poses, logits)
        prior = priors(leaders)
        found = Candidates(
            fused, _carry(leaders, first, fused), logits.clamp(max=config.beyond_doubt) + prior - prior[0]
        )
        if found.chances[0] >= attempt.enough:
            break
    return found


def _carry(poses: Tensor, old: MatchedPair, new: MatchedPair) -> Tensor:
    return poses if old is new else new.to_working(old.to_caller(poses))
