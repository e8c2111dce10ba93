"""What speaks for and against each candidate pose, as a few numbers free of unit and frame."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.patches import dot
from malca.geometry.scale import sample_rows
from malca.geometry.surface import stiffness
from malca.geometry.transforms import to_matrix
from malca.ops.jit import as_array, kernel
from malca.ops.sums import sum_by_label
from malca.ops.vectors import direction, inner, placed, read, rows_of, turned
from malca.ops.voxels import voxel_pool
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
    forward = as_array(poses, torch.float64)
    named = _one_way(pair, 0, forward), _one_way(pair, 1, np.linalg.inv(forward))
    ways = np.empty((2, len(_ONE_WAY), len(poses)))
    for row, name in enumerate(_ONE_WAY):
        ways[0, row], ways[1, row] = named[0][name], named[1][name]
    rows = ways.min(0), ways.max(0), _support(pair, poses).log1p().numpy(force=True)
    alignment = pair.source.planes.alignment(poses, pair.target.planes)
    return torch.cat([torch.from_numpy(np.concatenate(rows)).to(poses), alignment])


def _support(pair: MatchedPair, poses: Tensor) -> Tensor:
    matches = pair.match_set
    inliers = matches.inliers(poses)
    # A false pose lives on one look-alike patch; a true one has inliers in many places.
    ends, shares = matches.source[:, :3], F.normalize(inliers, p=1)
    spread = (shares @ dot(ends, ends) - (shares @ ends).square().sum(1)).clamp(min=0)
    places = sum_by_label(inliers.T, voxel_pool(ends, _PLACE)[1], len(ends)).clamp(max=1).sum(0)
    return torch.stack([
        inliers.sum(1), inliers @ matches.weights, matches.inliers(poses, 1.3).sum(1), spread, places,
        inliers @ pair.matches.scores[0].sqrt(),
    ])  # fmt: skip


def _one_way(pair: MatchedPair, side: int, poses: np.ndarray) -> dict[str, np.ndarray | float]:
    """Of a sample of one cloud's matching level against the other cloud: ``(H,)``, or one number for all poses."""
    own, other = pair.scans[side], pair.scans[1 - side]
    level, planes, other_size = own.level, other.planes, len(other.level.points)
    # A map keeps the density of probes that a scan of its partner's size would have.
    probes = int(_PROBES * max(1, math.sqrt(len(level.points) / other_size)))
    columns = level.points, level.normals, level.facing, pair.overlap_logits[side].sigmoid(), pair.log_partitions[side]
    points, normals, facing, overlap, partitions, vectors = (
        as_array(sample_rows(each, probes)) for each in (*columns, pair.vectors[side])
    )
    moved, patches = placed(poses, points), voxel_pool(torch.from_numpy(points), _PLACE)[1].numpy()
    distances, nearest = (each[..., 0] for each in other.surface.tree.query_array(moved, 1, _REACH))
    sums = _sum_over_contacts(
        poses, moved, distances, nearest, normals, facing, overlap, partitions - math.log(other_size), vectors, patches,
        as_array(other.encoding.pyramid[0].ends), as_array(other.nearest_feature, torch.long),
        as_array(pair.vectors[1 - side]),
    ).T  # fmt: skip
    count, _, _, crossing, opposed, expected, _, alike, distinctive, unlike, gain, off_surface, places = sums
    means = sums / (count + 3)

    violating = hidden = 0 * count
    if other.free_space is not None:
        classes = other.free_space.classify(torch.from_numpy(moved))
        violating, hidden = ((each.numpy() & (distances > 2)).sum(1) for each in classes)

    def rate(part: np.ndarray) -> np.ndarray:
        return np.log(part / (count + 3) + 0.01)

    least, second = np.log1p(stiffness(points, normals, normals, distances < _TOUCHING).T[:2] * count)
    return {
        "contacts": np.log1p(count),
        "alike": np.log1p(alike),
        "distinctive": np.log1p(distinctive),
        "violations": np.log1p(violating),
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
        "expected_overlap_covered": expected / (overlap.sum() + 1),
        "overlap": count / len(points),
        "least_stiffness": least,
        "second_stiffness": second,
        "has_viewpoint": other.viewpoint is not None,
        "viewpoint_is_exact": other.viewpoint_is_exact,
        "distinctive_places": np.log1p(places),
        "likeness_gain": np.arcsinh(gain / 5),
        # What kind of cloud it is: foliage, or a sparse one, fits less closely when it is right.
        "flatness": float(level.normals.norm(dim=1).mean()),
        "density": math.log(len(own.points) / len(level.points)),
        "points": math.log(len(level.points)),
        "expected_overlap": overlap.mean(),
        "behind_walls": np.log(planes.behind_walls(moved) + 0.01),
        # How far the scan is built of planes at all, and of square ones.
        "walls": np.sqrt(planes.walls).sum(),
        "planes": planes.shares.sum(),
        "squareness": float(planes.alignment(torch.eye(4)[None], planes)[1]),
    }


@kernel
def _sum_over_contacts(
    poses: np.ndarray, moved: np.ndarray, distances: np.ndarray, nearest: np.ndarray, normals: np.ndarray,
    facing: np.ndarray, overlap: np.ndarray, baseline: np.ndarray, vectors: np.ndarray, patches: np.ndarray,
    surface: np.ndarray, nearest_feature: np.ndarray, other_vectors: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """``surface`` is the other cloud's `Level.ends`, and ``baseline`` the log of a probe's mean affinity to it."""
    sums, telling = np.zeros((len(poses), 13)), np.zeros((len(poses), len(patches)))
    for h in range(len(poses)):
        pose, places = rows_of(poses[h]), moved[h]
        for i in range(len(places)):
            partner = nearest[h, i]
            if partner < 0:
                continue
            across = direction(read(surface, partner, 3))
            height = abs(inner(read(surface, partner, 0) - read(places, i, 0), across))
            sums[h, 11] += height > max(1.0, 0.8 * distances[h, i])  # over the other's surface, not past its rim
            if distances[h, i] >= _TOUCHING:
                continue
            cosine, feature = inner(direction(turned(pose, read(normals, i, 0))), across), nearest_feature[partner]
            score = np.float32(0)
            for channel in range(vectors.shape[1]):
                score += vectors[i, channel] * other_vectors[feature, channel]
            likeness, expected = np.float64(score - baseline[i]), np.float64(overlap[i])
            terms = (
                1.0, height, abs(cosine), 1.0 * (abs(cosine) < 0.7),
                1.0 * (cosine * facing[i] * surface[partner, 6] < -0.3), expected, max(likeness, -6.0),
                math.log1p(math.exp(likeness - 2)), 1.0 * (likeness > 3), 1.0 * (likeness < -2),
                expected * min(max(likeness, -4.0), 5.0),
            )  # fmt: skip
            for term in range(len(terms)):
                sums[h, term] += terms[term]
            if likeness > 3:  # a patch counts twice at most
                telling[h, patches[i]] += 1
                sums[h, 12] += telling[h, patches[i]] <= 2
    return sums
