"""The matching losses: the contrastive one of the shipped weights, and Lepard's."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import mask_or_all, pad, pad_rows, take_rows, zero_padding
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


class Partners(NamedTuple):
    """Each point's truly nearest points in the other cloud, as `NeighborIndex.query` gives them."""

    distances: Tensor  # (N, K), in cells of the matching level
    rows: Tensor  # (N, K)


def find_partners(source: Tensor, target: Tensor) -> tuple[Partners, Partners]:
    """Of both clouds, given in one frame and in cells of the matching level."""
    forth, back = (
        Partners(*NeighborIndex(other).query(own, _PARTNERS, 2 * _PARTNER_RADIUS))
        for own, other in ((source, target), (target, source))
    )
    return forth, back


class _Sides(NamedTuple):
    """All the pairs' sources, or all their targets."""

    vectors: Tensor  # (B, N, C)
    overlap_logits: Tensor  # (B, N)
    mask: Tensor  # (B, N)


def contrastive_loss(
    network: Network,
    batch: PairBatch,
    partners: list[tuple[Partners, Partners]],
    features: tuple[list[Tensor], list[Tensor]],
    generator: torch.Generator,
) -> Loss:
    """InfoNCE in both directions on a sample of the overlap, and cross-entropy on which points overlap."""
    sides = []
    for side in (0, 1):
        padded, mask = pad(features[side])
        points = pad([batch.pyramids[pair[side]][network.level].points for pair in batch.pairs])[0]
        vectors = network.matcher.embed(padded.float(), points, mask)
        sides.append(_Sides(vectors, network.matcher.overlap_logits(padded.float()), mask_or_all(mask, points)))
    terms = [_one_way(sides[own], sides[1 - own], [pair[own] for pair in partners], generator) for own in (0, 1)]
    return Loss(*torch.cat(terms).mean(0))


def _one_way(own: _Sides, other: _Sides, partners: list[Partners], generator: torch.Generator) -> Tensor:
    """The terms of `Loss` for each pair, ``(B, 3)``."""
    lengths = [each.rows.shape[0] for each in partners]
    joined = *map(torch.cat, zip(*partners, strict=True)), torch.rand(sum(lengths), generator=generator)
    distances, rows, lots = (pad_rows(part.to(own.mask.device), lengths)[0] for part in joined)
    overlaps = own.mask & (distances[..., 0] < _PARTNER_RADIUS)
    anchors = (lots + 2 * overlaps).topk(min(_ANCHORS, max(lengths))).indices  # those that overlap come first
    used = overlaps.gather(1, anchors)
    distances, rows = zero_padding(take_rows(distances, anchors), used), take_rows(rows, anchors).clamp(min=0)
    scores = (take_rows(own.vectors, anchors) @ other.vectors.mT).masked_fill(~other.mask[:, None], -torch.inf)
    closeness = (distances[..., :1].square() - distances.square()) / (2 * _PARTNER_SPREAD**2)
    log_chances = (scores.log_softmax(-1).gather(-1, rows) + closeness).logsumexp(-1)
    matching, overlap = _mean(-log_chances, used), log_chances.new_zeros(len(used))
    if own.overlap_logits.isfinite().all():
        errors = F.binary_cross_entropy_with_logits(own.overlap_logits, overlaps.float(), reduction="none")
        overlap = _mean(errors, own.mask)
    return torch.stack([matching, overlap, _mean(log_chances.detach().exp(), used)], 1)


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1) / mask.sum(1).clamp(min=1)


def part_loss(batch: PairBatch, parts: list[Tensor | None], features: tuple[list[Tensor], list[Tensor]]) -> Tensor:
    """Cross-entropy on body part and side, read straight from the features' first channels.

    Matching alone learns left from right only once both clouds' features have begun to; a label teaches it at once.
    """
    labelled = [
        (own, labels)
        for pair, *sides in zip(batch.pairs, *features, strict=True)
        for scan, own in zip(pair, sides, strict=True)
        if (labels := parts[scan]) is not None and own.shape[1] >= PART_LABELS
    ]
    if not labelled:
        return features[0][0].new_zeros((), dtype=torch.float32)
    own, labels = map(torch.cat, zip(*labelled, strict=True))
    logits = _PART_SHARPNESS * F.layer_norm(own.float(), own.shape[1:])[:, :PART_LABELS]
    errors = F.cross_entropy(logits, labels.to(own.device), reduction="none")
    errors, mask = pad_rows(errors, [each.shape[0] for _, each in labelled])
    return _mean(errors, mask_or_all(mask, errors[..., None])).mean()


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
