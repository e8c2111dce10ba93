"""What speaks for and against each candidate pose, as a few numbers free of unit and frame."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.patches import dot, unit
from malca.geometry.scale import spread_rows
from malca.geometry.surface import stiffness
from malca.geometry.transforms import invert, rotate, to_matrix, transform
from malca.ops.sums import sum_by_label
from malca.ops.voxels import voxel_pool
from malca.scans.encoded import EncodedScan
from malca.scans.matched import MatchedPair

_ONE_WAY = (
    "contacts", "alike", "distinctive", "violations", "mean_height", "mean_cosine", "mean_expected_overlap",
    "mean_likeness", "mean_alike", "crossing_rate", "opposed_rate", "unlike_rate", "off_surface_rate", "violation_rate",
    "hidden_rate", "expected_overlap_covered", "overlap", "least_stiffness", "second_stiffness", "has_viewpoint",
    "viewpoint_is_exact", "distinctive_places", "likeness_gain", "flatness", "density", "points", "expected_overlap",
    "behind_walls", "walls", "planes", "squareness",
)  # fmt: skip
EVIDENCE = (
    *(f"{end}_{name}" for end in ("min", "max") for name in _ONE_WAY), "inliers", "weighted_inliers", "close_inliers",
    "inlier_spread", "inlier_places", "inlier_confidence", "parallel", "square",
)  # fmt: skip
_PROBES = 700
_TOUCHING, _REACH, _PLACE = 1.4, 4.0, 6.0  # voxels


class Probes(NamedTuple):
    """One cloud of a pair, with the sample of its points that is tested against the other."""

    scan: EncodedScan
    vectors: Tensor  # (N, C), the matcher's, for the whole matching level
    rows: Tensor  # (P,), of that level
    overlap: Tensor  # (P,), the predicted chance that a probe has a partner
    baseline: Tensor  # (P,), the log of a probe's mean affinity to the other cloud


def evidence_by_scale(pair: MatchedPair, poses: Tensor) -> dict[str, Tensor]:
    """`gather_evidence` ``(S, H)`` at each of the pair's scales. Their errors differ, so their mean verdict is better
    than one on their fused features."""
    found = [
        gather_evidence(each, to_matrix(poses[:, :3, :3], poses[:, :3, 3] * (pair.voxel_size / each.voxel_size)))
        for each in pair.fused or (pair,)
    ]
    return dict(zip(EVIDENCE, torch.stack(found, 1), strict=True))


def gather_evidence(pair: MatchedPair, poses: Tensor) -> Tensor:
    """``(len(EVIDENCE), H)`` for ``poses`` ``(H, 4, 4)``; the same if source and target change places."""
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
        inliers @ pair.matches.scores[0].sqrt(),
    ]  # fmt: skip
    alignment = pair.source.planes.alignment(poses[:, :3, :3], pair.target.planes)
    return torch.cat([low, high, torch.stack(support).log1p(), torch.stack(alignment)])


def _places(points: Tensor) -> Tensor:
    """``(N,)``: a label for the patch that each point is in."""
    return voxel_pool(points, _PLACE)[1].long()


def _probes(pair: MatchedPair, side: int) -> Probes:
    vectors, other_size = pair.vectors[side], len(pair.vectors[1 - side])
    # A map keeps the density of probes that a scan of its partner's size would have.
    count = int(_PROBES * max(1, math.sqrt(len(vectors) / other_size)))
    rows = spread_rows(len(vectors), count, vectors.device)
    baseline = pair.log_partitions[side][rows] - math.log(other_size)
    return Probes(pair.scans[side], vectors, rows, pair.overlap_logits[side][rows].sigmoid(), baseline)


def _one_way(poses: Tensor, own: Probes, other: Probes) -> dict[str, Tensor]:
    level, surface, planes = own.scan.level, other.scan.surface, other.scan.planes
    points = gather(level.points, own.rows)
    moved, normals = transform(poses, points), rotate(poses, gather(level.normals, own.rows))
    distances, nearest = (each[..., 0] for each in surface.tree.query(moved, 1, _REACH))
    partners = nearest.clamp(min=0)
    across = gather(unit(surface.normals), partners)
    heights, contact = dot(gather(surface.points, partners) - moved, across).abs(), distances < _TOUCHING
    off_surface = ((heights > 1) & (heights > 0.8 * distances)).sum(1)  # over the other's surface, not past its rim

    touching = contact.flatten().nonzero()[:, 0]
    pose, probe = touching // len(own.rows), touching % len(own.rows)
    height, partner, normal, other_normal = (
        gather(each.flatten(0, 1), touching) for each in (heights, partners, normals, across)
    )
    rows, overlap, baseline = (gather(each, probe) for each in (own.rows, own.overlap, own.baseline))
    cosine = dot(unit(normal), other_normal)
    facing = cosine * gather(level.facing, rows) * gather(other.scan.encoding.pyramid[0].facing, partner)
    features = gather(own.vectors, rows), gather(other.vectors, gather(other.scan.nearest_feature, partner))
    likeness = features[0].mul_(features[1]).sum(-1) - baseline
    terms = [
        torch.ones_like(height), height, cosine.abs(), cosine.abs() < 0.7, facing < -0.3, overlap,
        likeness.clamp(min=-6), F.softplus(likeness - 2), likeness > 3, likeness < -2, overlap * likeness.clamp(-4, 5),
    ]  # fmt: skip
    sums = torch.stack(terms) @ (pose[:, None] == torch.arange(len(poses), device=pose.device)).float()
    count, _, _, crossing, opposed, expected, _, alike, distinctive, unlike, gain = sums
    means = sums / (count + 3)

    violating = hidden = torch.zeros_like(count)
    if other.scan.free_space is not None:
        violating, hidden = ((each & (distances > 2)).sum(1) for each in other.scan.free_space.classify(moved))

    patch = _places(points)
    patches = int(patch.max()) + 1
    telling = sum_by_label((likeness > 3).float(), pose * patches + gather(patch, probe), len(poses) * patches)

    def constant(value: float | Tensor) -> Tensor:
        return count.new_full(count.shape, float(value))

    def rate(part: Tensor) -> Tensor:
        return (part / (count + 3) + 0.01).log()

    least, second = (stiffness(moved, normals, contact.float())[:, :2] * count[:, None]).log1p().unbind(1)
    return {
        "contacts": count.log1p(),
        "alike": alike.log1p(),
        "distinctive": distinctive.log1p(),
        "violations": violating.float().log1p(),
        "mean_height": means[1],
        "mean_cosine": means[2],
        "mean_expected_overlap": means[5],
        "mean_likeness": means[6],
        "mean_alike": means[7],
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
        "behind_walls": (planes.behind_walls(moved) + 0.01).log(),
        # How far the scan is built of planes at all, and of square ones.
        "walls": constant(planes.walls.sqrt().sum()),
        "planes": constant(planes.shares.sum()),
        "squareness": constant(planes.alignment(torch.eye(3).to(poses)[None], planes)[1]),
    }
