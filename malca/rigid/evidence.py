"""What speaks for and against each candidate pose, as a few numbers free of unit and frame."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import invert, rotate, transform
from malca.matching.hypotheses import MatchSet
from malca.scans.encoded import Scan

EVIDENCE_SIZE = 45
_PROBES, _REACH = 700, 4.0


class Side(NamedTuple):
    """One cloud of a pair, with the sample of its points that is tested against the other."""

    scan: Scan
    vectors: Tensor  # the matcher's, for the whole matching level
    probes: Tensor  # rows of that level
    overlap: Tensor  # the predicted chance that a probe has a partner
    baseline: Tensor  # the log of a probe's mean affinity to the other cloud

    @classmethod
    def of(cls, scan: Scan, vectors: Tensor, overlap_logits: Tensor, log_partition: Tensor, other_size: int) -> "Side":
        # A map keeps the density of probes that a scan of its partner's size would have.
        count = int(_PROBES * max(1, math.sqrt(len(vectors) / other_size)))
        probes = sample_rows(torch.arange(len(vectors), device=vectors.device), count)
        baseline = log_partition[probes] - math.log(other_size)
        return cls(scan, vectors, probes, overlap_logits[probes].sigmoid(), baseline)


def gather_evidence(poses: Tensor, source: Side, target: Side, matches: MatchSet) -> Tensor:
    """``(H, EVIDENCE_SIZE)``; the same if source and target change places."""
    forward, backward = _one_way(poses, source, target), _one_way(invert(poses), target, source)
    inliers = matches.inliers(poses)
    support = torch.stack([inliers.sum(1), inliers @ matches.weights, matches.inliers(poses, 1.3).sum(1)], 1).log1p()
    return torch.cat([torch.minimum(forward, backward), torch.maximum(forward, backward), support], 1)


def _one_way(poses: Tensor, own: Side, other: Side) -> Tensor:
    level, surface = own.scan.level, other.scan.surface
    moved, normals = transform(poses, level.points[own.probes]), rotate(poses, level.normals[own.probes])
    distances, nearest = surface.tree.query(moved, 1, _REACH)
    pose, probe = (nearest[..., 0] >= 0).nonzero().unbind(1)
    distance, partner = distances[pose, probe, 0], nearest[pose, probe, 0]
    point, normal, other_normal = (
        moved[pose, probe],
        normals[pose, probe],
        F.normalize(surface.normals[partner], dim=-1),
    )
    height = ((surface.points[partner] - point) * other_normal).sum(-1).abs()
    cosine = (F.normalize(normal, dim=-1) * other_normal).sum(-1)
    facing = cosine * level.facing[own.probes][probe] * other.scan.encoding.pyramid[0].facing[partner]
    features = gather(own.vectors, own.probes[probe]), gather(other.vectors, other.scan.nearest_feature[partner])
    likeness = (features[0] * features[1]).sum(-1) - own.baseline[probe]

    touching = (distance < 1.4).float()
    above = ((height > 1) & (height > 0.8 * distance)).float()  # over the other's surface, not past its rim
    when_touching = [
        torch.ones_like(height), height, cosine.abs(), (cosine.abs() < 0.7).float(), (facing < -0.3).float(),
        own.overlap[probe],
        likeness.clamp(min=-6), F.softplus(likeness - 2), (likeness > 3).float(), (likeness < -2).float(),
    ]  # fmt: skip
    terms = torch.cat([torch.stack(when_touching, 1) * touching[:, None], above[:, None]], 1)
    sums = terms.new_zeros(len(poses), terms.shape[1]).index_add_(0, pose, terms)
    count, _, _, crossing, opposed, expected, _, alike, distinctive, unlike, hovering = sums.unbind(1)
    means = sums / (count[:, None] + 3)

    contact = (distances[..., 0] < 1.4).float()
    violating = hidden = torch.zeros_like(count)
    if other.scan.free_space is not None:
        seen_through, behind = other.scan.free_space.classify(moved)
        violating, hidden = (seen_through & (distances[..., 0] > 2)).sum(1), (behind & (distances[..., 0] > 2)).sum(1)

    def rate(part: Tensor) -> Tensor:
        return (part / (count + 3) + 0.01).log()

    return torch.stack(
        [
            count.log1p(), alike.log1p(), distinctive.log1p(), violating.log1p(),
            means[:, 1], means[:, 2], means[:, 5], means[:, 6], means[:, 7],
            rate(crossing), rate(opposed), rate(unlike), rate(hovering), rate(violating), rate(hidden),
            expected / (own.overlap.sum() + 1), count / len(own.probes),
            *(stiffness(moved, normals, contact)[:, :2] * count[:, None]).log1p().unbind(1),
            torch.full_like(count, other.scan.viewpoint is not None),
            torch.full_like(count, other.scan.viewpoint_is_exact),
        ],
        1,
    )  # fmt: skip


def stiffness(points: Tensor, normals: Tensor, weights: Tensor, other_normals: Tensor | None = None) -> Tensor:
    """How firmly surfaces ``(H, N, 3)`` resist each of six motions, the loosest first: from 0 (sliding) to 1."""
    weights = (weights / weights.sum(1, keepdim=True).clamp(min=1e-6))[:, None]
    arms = points - weights @ points
    arms = arms * (weights @ arms.square()).sum(-1, keepdim=True).clamp(min=1e-6).rsqrt()
    rows = [torch.cat([torch.linalg.cross(arms, n), n], -1) for n in (normals, other_normals) if n is not None]
    moments = (rows[0].mT * weights) @ rows[-1]
    return torch.linalg.eigvalsh((moments + moments.mT) / 2).clamp(min=0)
