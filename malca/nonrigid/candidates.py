"""The matches that are put before the filter, with what the matcher knows about each."""

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.matching.rematcher import LocalRematcher
from malca.nn.blockwise import best_columns
from malca.nonrigid.match_filter import Candidates
from malca.scans.matched import MatchedPair, rematch

_AROUND = 7


def rematched(matched: MatchedPair, rematcher: LocalRematcher) -> Candidates:
    """The matcher's matches, and those that local rematching grows from them."""
    grown = rematch(matched, rematcher, matched.matches).indices[0]
    pairs, places = torch.cat([grown, matched.matches.indices[0]]).unique(dim=0, return_inverse=True)
    history = matched.points[0].new_zeros(len(pairs), 4)
    history[places[: len(grown)], 0] = 1
    return _describe(matched, pairs[:, 0], pairs[:, 1], history)


def guided(matched: MatchedPair, places: Tensor, rotations: Tensor, spread: float) -> Candidates:
    """Each source point's most similar feature near its place under a warp that turns it by ``rotations``."""
    own, other = (scan.level.normals * scan.level.facing[:, None] for scan in (matched.source, matched.target))
    normals = (rotations * own[:, None]).sum(-1), other
    # A Gaussian prior on the distance is a dot product and a bias, so it joins the scores.
    ends = places / spread, matched.target.level.points / spread
    source, target = (torch.cat(side, 1) for side in zip(matched.vectors, ends, normals, strict=True))
    partners = best_columns(source, target, -(ends[1].square().sum(1) + matched.log_partitions[1]) / 2)
    distances, cosines = (ends[1][partners] - ends[0]).norm(dim=1), (normals[0] * normals[1][partners]).sum(1)
    history = torch.stack([0 * distances, 0 * distances + spread / 3 + 0.5, distances * spread / 3, 2 * cosines], 1)
    sources = (distances < 2.5).nonzero()[:, 0]
    return _describe(matched, sources, partners[sources], history[sources])


def _scores(matched: MatchedPair, sources: Tensor, rows: Tensor) -> Tensor:
    return (gather(matched.vectors[1], rows) @ gather(matched.vectors[0], sources)[..., None])[..., 0]


def _describe(matched: MatchedPair, sources: Tensor, targets: Tensor, history: Tensor) -> Candidates:
    """``history`` is whether a match was grown, and its guide's spread, distance and agreement in normal."""
    level = matched.target.level
    around = level.neighbors[targets, :_AROUND].long()
    scores = _scores(matched, sources, around)
    # The true partner lies between the target's points.
    offsets = gather(level.points, around) - level.points[targets, None]
    shares = (scores - offsets.square().sum(-1) / (4 * matched.cell**2)).softmax(1)
    target = level.ends[targets] + F.pad((shares[..., None] * offsets).sum(1), (0, 4))
    sides = list(zip(matched.log_partitions, matched.overlap_logits, (sources, targets), strict=True))
    cues = [
        *(((scores[:, 0] - partition[rows]) / 3 + 1).clamp(min=-4) for partition, _, rows in sides),
        *((logits[rows] / 3).clamp(-2, 2) for _, logits, rows in sides),
        F.cosine_similarity(matched.vectors[0][sources], matched.vectors[1][targets]) * 2,
    ]
    return Candidates(matched.source.level.ends[sources], target, torch.cat([torch.stack(cues, 1), history], 1))
