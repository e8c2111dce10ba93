"""The candidate for a pose that the caller already has."""

from dataclasses import replace

import torch
from torch import Tensor

from malca.config.search import SearchConfig
from malca.nn.scorer import Scorer
from malca.rigid.evidence import evidence_by_scale
from malca.rigid.finalists import polish
from malca.rigid.search import Candidates
from malca.scans.matched import fuse_scales
from malca.scans.pair import ScanPair

_FROM_AFAR = (10.0, 8.0, 6.0, 5.0, 4.0, 3.0)  # voxels
_CLEARLY_BETTER = 2.0  # log odds


def candidate_near(pair: ScanPair, verifier: Scorer, initial: Tensor, config: SearchConfig) -> Candidates:
    """``initial`` drawn onto the surface: gently, unless a wider reach ends clearly better. A doubt adds a scale."""
    scales = []
    for attempt in config.attempts[:2]:
        scales.append(pair.match(attempt.scale, attempt.viewpoints))
        matched = fuse_scales(scales[::-1])
        start = matched.to_working(initial)[None]
        poses = polish(
            matched, torch.cat([start, polish(matched, start, replace(config, polish_radii=_FROM_AFAR))]), config
        )
        log_odds = verifier(evidence_by_scale(matched, poses)).mean(0).clamp(max=config.beyond_doubt)
        best = int(log_odds[1] > log_odds[0] + _CLEARLY_BETTER)
        found = Candidates(matched, poses[best, None], log_odds[best, None])
        if found.chances[0] >= attempt.enough:
            break
    return found
