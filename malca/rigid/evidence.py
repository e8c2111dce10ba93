"""What speaks for and against each candidate pose, as a few numbers free of unit and frame."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.scale import sample_rows
from malca.geometry.surface import stiffness
from malca.geometry.transforms import invert, rotate, transform
from malca.ops.sums import sum_by_label
from malca.ops.voxels import voxel_pool
from malca.scans.encoded import EncodedScan
from malca.scans.matched import MatchedPair

_ONE_WAY = (
    "contacts", "alike", "distinctive", "violations", "mean_height", "mean_cosine", "mean_expected_overlap",
    "mean_likeness", "mean_alike", "crossing_rate", "opposed_rate", "unlike_rate", "off_surface_rate", "violation_rate",
    "hidden_rate", "expected_overlap_covered", "overlap", "least_stiffness", "second_stiffness", "has_viewpoint",
    "viewpoint_is_exact", "distinctive_places", "likeness_gain", "flatness", "density", "points", "expected_overlap",
)  # fmt: skip
EVIDENCE = (
    *(f"{end}_{name}" for end in ("min", "max") for name in _ONE_WAY), "inliers", "weighted_inliers", "close_inliers",
    "inlier_spread", "inlier_places", "inlier_confidence", "scales",
)  # fmt: skip
_PROBES, _REACH, _PLACE = 700, 4.0, 6.0


class Probes(NamedTuple):
    """One cloud of a pair, with the sample of its points that is tested against the other."""

    scan: EncodedScan
    vectors: Tensor  # (N, C), the matcher's, for the whole matching level
    rows: Tensor  # (P,), of that level
    overlap: Tensor  # (P,), the predicted chance that a probe has a partner
    baseline: Tensor  # (P,), the log of a probe's mean affinity to the other cloud


def gather_evidence(pair: MatchedPair, poses: Tensor) -> dict[str, Tensor]:
    """Each of `EVIDENCE` ``(H,)`` for ``poses`` ``(H, 4, 4)``; the same if source and target change places."""
    source, target, matches = _probes(pair, 0), _probes(pair, 1), pair.match_set
    ways = _one_way(poses, source, target), _one_way(invert(poses), target, source)
    low, high = torch.stack([way[name] for way in ways for name in _ONE_WAY]).unflatten(0, (2, -1)).aminmax(dim=0)
    inliers = matches.inliers(poses)
    # A false pose lives on one look-alike patch; a true one has inliers in many places.
    ends, shares = matches.source[:, :3], F.normalize(inliers, p=1)
    spread = (shares @ ends.square().sum(1) - (shares @ ends).square().sum(1)).clamp(min=0)
    places = sum_by_label(inliers.T, _places(ends), len(ends)).clamp(max=1).sum(0)
    support = [
        inliers.sum(1), inliers @ matches.weights, matches.inliers(poses, 1.3).sum(1), spread, places,
        inliers @ pair.matches.scores[0].sqrt(), torch.full_like(spread, pair.scales - 1),
    ]  # fmt: skip
    return dict(zip(EVIDENCE, (*low, *high, *torch.stack(support).log1p()), strict=True))


def _places(points: Tensor) -> Tensor:
    """``(N,)``: a label for the patch that each point is in."""
    return voxel_pool(points, _PLACE)[1].long()


def _probes(pair: MatchedPair, side: int) -> Probes:
    vectors, other_size = pair.vectors[side], len(pair.vectors[1 - side])
    # A map keeps the density of probes that a scan of its partner's size would have.
    count = int(_PROBES * max(1, math.sqrt(len(vectors) / other_size)))
    rows = sample_rows(torch.arange(len(vectors), device=vectors.device), count)
    baseline = pair.log_partitions[side][rows] - math.log(other_size)
    return Probes(pair.scans[side], vectors, rows, pair.overlap_logits[side][rows].sigmoid(), baseline)


def _one_way(poses: Tensor, own: Probes, other: Probes) -> dict[str, Tensor]:
    level, surface = own.scan.level, other.scan.surface
    moved, normals = transform(poses, level.points[own.rows]), rotate(poses, level.normals[own.rows])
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
    facing = cosine * level.facing[own.rows][probe] * other.scan.encoding.pyramid[0].facing[partner]
    features = gather(own.vectors, own.rows[probe]), gather(other.vectors, other.scan.nearest_feature[partner])
    likeness = (features[0] * features[1]).sum(-1) - own.baseline[probe]

    touching = (distance < 1.4).float()
    above = ((height > 1) & (height > 0.8 * distance)).float()  # over the other's surface, not past its rim
    when_touching = [
        torch.ones_like(height), height, cosine.abs(), (cosine.abs() < 0.7).float(), (facing < -0.3).float(),
        own.overlap[probe],
        likeness.clamp(min=-6), F.softplus(likeness - 2), (likeness > 3).float(), (likeness < -2).float(),
    ]  # fmt: skip
    terms = torch.cat([torch.stack(when_touching, 1) * touching[:, None], above[:, None]], 1)
    sums = sum_by_label(terms, pose, len(poses))
    count, _, _, crossing, opposed, expected, _, alike, distinctive, unlike, off_surface = sums.unbind(1)
    means = sums / (count[:, None] + 3)

    contact = (distances[..., 0] < 1.4).float()
    violating = hidden = torch.zeros_like(count)
    if other.scan.free_space is not None:
        seen_through, behind = other.scan.free_space.classify(moved)
        violating, hidden = (seen_through & (distances[..., 0] > 2)).sum(1), (behind & (distances[..., 0] > 2)).sum(1)

    patch = _places(level.points[own.rows])
    patches = int(patch.max()) + 1
    telling = sum_by_label(((likeness > 3) * touching)[:, None], pose * patches + patch[probe], len(poses) * patches)
    gain = sum_by_label((own.overlap[probe] * touching * likeness.clamp(-4, 5))[:, None], pose, len(poses))[:, 0]

    def constant(value: float | Tensor) -> Tensor:
        return torch.zeros_like(count) + value

    def rate(part: Tensor) -> Tensor:
        return (part / (count + 3) + 0.01).log()

    least, second = (stiffness(moved, normals, contact)[:, :2] * count[:, None]).log1p().unbind(1)
    return {
        "contacts": count.log1p(),
        "alike": alike.log1p(),
        "distinctive": distinctive.log1p(),
        "violations": violating.float().log1p(),
        "mean_height": means[:, 1],
        "mean_cosine": means[:, 2],
        "mean_expected_overlap": means[:, 5],
        "mean_likeness": means[:, 6],
        "mean_alike": means[:, 7],
        "crossing_rate": rate(crossing),
        "opposed_rate": rate(opposed),
        "unlike_rate": rate(unlike),
        "off_surface_rate": rate(off_surface),
        "violation_rate": rate(violating),
        "hidden_rate": rate(hidden),
        "expected_overlap_covered": expected / (own.overlap.sum() + 1),
        "overlap": count / len(own.rows),
        "least_stiffness": least,
        "second_stiffness": second,
        "has_viewpoint": constant(other.scan.viewpoint is not None),
        "viewpoint_is_exact": constant(other.scan.viewpoint_is_exact),
        "distinctive_places": telling.view(len(poses), patches).clamp(max=2).sum(1).log1p(),
        "likeness_gain": (gain / 5).asinh(),
        # What kind of cloud it is: foliage, or a sparse one, fits less closely when it is right.
        "flatness": constant(level.normals.norm(dim=1).mean()),
        "density": constant(math.log(len(own.scan.points) / len(level.points))),
        "points": constant(math.log(len(level.points))),
        "expected_overlap": constant(own.overlap.mean()),
    }
