"""The matching losses: the contrastive one of the shipped weights, and Lepard's."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.procrustes import weighted_svd
from malca.model.network import Network, PairBatch
from malca.ops.neighbors import NeighborIndex
from malca.simulation.bodies import PART_LABELS

# In cells of the matching level.
_PARTNER_RADIUS, _PARTNER_SPREAD = 0.8, 0.6
_PARTNERS, _ANCHORS, _PART_SHARPNESS = 4, 256, 2.0
_MUTUAL_RADIUS, _VOXELS_PER_METRE = 0.6, 100


class Loss(NamedTuple):
    matching: Tensor
    auxiliary: Tensor  # the overlap and part losses, or the warp loss
    accuracy: Tensor  # the mean probability that an overlapping point gives to its true partners


def contrastive_loss(
    network: Network,
    batch: PairBatch,
    truths: list[Tensor],
    features: tuple[list[Tensor], list[Tensor]],
    generator: torch.Generator,
) -> Loss:
    """InfoNCE in both directions on a sample of the overlap, and cross-entropy on which points overlap."""
    matcher, cell, terms = network.matcher, 2.0**network.level, []
    for pair, truth, *sides in zip(batch.pairs, truths, *features, strict=True):
        points = [batch.pyramids[scan][network.level].points for scan in pair]
        vectors = [matcher.embed(side[None].float(), at[None])[0] for side, at in zip(sides, points, strict=True)]
        aligned = truth / cell, points[1] / cell
        for own, other in ((0, 1), (1, 0)):
            logits = matcher.overlap_logits(sides[own].float())
            terms.append(_one_way(vectors[own], vectors[other], logits, aligned[own], aligned[other], generator))
    return Loss(*torch.stack(terms).mean(0))


def _one_way(
    own: Tensor, other: Tensor, logits: Tensor, own_points: Tensor, other_points: Tensor, generator: torch.Generator
) -> Tensor:
    distances, partners = NeighborIndex(other_points).query(own_points, _PARTNERS, 2 * _PARTNER_RADIUS)
    overlaps = distances[:, 0] < _PARTNER_RADIUS
    anchors = overlaps.nonzero()[:, 0]
    anchors = anchors[torch.randperm(len(anchors), generator=generator)[:_ANCHORS]]
    distances, partners = distances[anchors], partners[anchors].clamp(min=0)
    log_shares = (own[anchors] @ other.T).log_softmax(1).gather(1, partners)
    closeness = (distances[:, :1].square() - distances.square()) / (2 * _PARTNER_SPREAD**2)
    count = max(1, len(anchors))
    matching = -(log_shares + closeness).logsumexp(1).sum() / count
    overlap = F.binary_cross_entropy_with_logits(logits, overlaps.float()) if logits.isfinite().all() else matching * 0
    return torch.stack([matching, overlap, (log_shares + closeness).detach().exp().sum() / count])


def part_loss(batch: PairBatch, parts: list[Tensor | None], features: tuple[list[Tensor], list[Tensor]]) -> Tensor:
    """Cross-entropy on body part and side, read straight from the features' first channels.

    Matching alone learns left from right only once both clouds' features have begun to; a label teaches it at once.
    """
    terms = [
        F.cross_entropy(
            _PART_SHARPNESS * F.layer_norm(own.float(), own.shape[1:])[:, :PART_LABELS], labels.to(own.device)
        )
        for pair, *sides in zip(batch.pairs, *features, strict=True)
        for scan, own in zip(pair, sides, strict=True)
        if (labels := parts[scan]) is not None and own.shape[1] >= PART_LABELS
    ]
    return torch.stack(terms).mean() if terms else features[0][0].new_zeros((), dtype=torch.float32)


def focal_loss(
    network: Network, batch: PairBatch, truths: list[Tensor], features: tuple[list[Tensor], list[Tensor]], warp: float
) -> Loss:
    """Focal loss on mutual nearest points, and ``warp`` times the error of a fit to the best matches."""
    terms = []
    for pair, truth, *sides in zip(batch.pairs, truths, *features, strict=True):
        p, q = (batch.pyramids[scan][network.level].points for scan in pair)
        log_confidence = network.matcher.log_confidence(
            sides[0][None].float(), sides[1][None].float(), p[None], q[None]
        )[0]
        columns = NeighborIndex(q).query(truth, 1, _MUTUAL_RADIUS * 2**network.level)[1][:, 0]
        back = NeighborIndex(truth).query(q)[1][:, 0]
        rows = ((columns >= 0) & (back[columns] == torch.arange(len(p), device=p.device))).nonzero()[:, 0]
        true, count = log_confidence[rows, columns[rows]], max(1, len(rows))
        matching = -(0.25 * (1 - true.exp()).square() * true).sum() / count
        accuracy, error = true.detach().exp().sum() / count, 0 * matching
        if warp and accuracy > 0.01:
            best, places = log_confidence.flatten().topk(max(len(p), len(q)))
            fit = weighted_svd(p[places // len(q)], q[places % len(q)], best.exp())
            error = (fit.apply(p[rows]) - truth[rows]).abs().sum() / (count * _VOXELS_PER_METRE)
        terms.append(torch.stack([matching, warp * error, accuracy]))
    return Loss(*torch.stack(terms).mean(0))
