"""The search for candidate poses. An easy pair stops early; a doubtful one is matched again at other scales."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from malca.config.search import SearchConfig
from malca.matching.hypotheses import distinct_poses, pose_distances
from malca.nn.scorer import Scorer
from malca.rigid.evidence import evidence_by_scale
from malca.rigid.finalists import is_upright, propose_finalists
from malca.rigid.rematching import pull_in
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


class Round(NamedTuple):
    """What one attempt weighed, and what it kept."""

    finalists: Tensor  # (F, 4, 4)
    evidence: dict[str, Tensor]  # each (S, F), for the scales so far
    candidates: Candidates


def search_poses(pair: ScanPair, verifier: Scorer, initial: Tensor | None, config: SearchConfig) -> Candidates:
    least_scales = 2 if pair.size_ratio > config.roomy_ratio else 1
    for attempt, (*_, found) in zip(config.attempts, search_rounds(pair, verifier, initial, config), strict=True):
        if found.chances[0] >= attempt.enough and found.matched.scales >= least_scales:
            break
    if found.matched.scales == 1:
        return found
    pulled = pull_in(found.matched, found.poses[0])
    if pair.up and not is_upright(pulled, pair.up, config):
        return found
    return found._replace(poses=torch.cat([pulled[None], found.poses[1:]]))


def search_rounds(pair: ScanPair, verifier: Scorer, initial: Tensor | None, config: SearchConfig) -> Iterator[Round]:
    """Each attempt adds a scale. The scales so far propose poses together, and each judges them on its own."""
    scales: dict[float, MatchedPair] = {}
    found = None
    for attempt in config.attempts:
        scales[attempt.scale] = pair.match(attempt.scale, attempt.viewpoints)
        fused = fuse_scales([scales[scale] for scale in sorted(scales, key=lambda scale: abs(scale - 1))])
        if attempt.viewpoints == "none" and not all(scan.viewpoint_is_exact for scan in fused.scans):
            fused = replace(fused, trusts_viewpoints=False)
        believed = torch.stack([fused.to_working(pose) for pose in (torch.eye(4), initial) if pose is not None])
        leaders = believed[:0] if found is None else fused.to_working(found.matched.to_caller(found.poses))
        finalists = propose_finalists(fused, attempt, torch.cat([believed, leaders]), config, pair.up)
        evidence = evidence_by_scale(fused, finalists)
        same = config.same_pose * pair.voxel_size / fused.voxel_size
        found = _leading(fused, finalists, verifier(evidence).mean(0), believed, same, config)
        yield Round(finalists, evidence, found)


def _leading(
    pair: MatchedPair, poses: Tensor, logits: Tensor, believed: Tensor, same: float, config: SearchConfig
) -> Candidates:
    """The ``believed`` poses are the identity and perhaps the caller's. Poses within ``same`` of each other are one."""
    points = pair.source.level.points
    beliefs = believed.new_tensor([config.identity_prior, config.initial_prior][: len(believed)])
    priors = ((pose_distances(poses, believed, points) < 2 * same) * beliefs).amax(1)
    rows = distinct_poses(poses, logits + priors, points, config.candidates, same)
    return Candidates(pair, poses[rows], logits[rows].clamp(max=config.beyond_doubt) + priors[rows] - priors[rows[0]])
