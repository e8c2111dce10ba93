"""4DMatch's metrics. Lengths are metres, and ``truth`` is where each source point lies in the target's frame."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

if TYPE_CHECKING:
    from malca.datasets.fourdmatch import DeformingPair
    from malca.result import PointMatches, Registration

INLIER_DISTANCE, _ANCHOR_REACH = 0.04, 0.1


def match_inlier_ratio(matches: "PointMatches", source: np.ndarray, truth: np.ndarray) -> float:
    """IR; 0 for fewer than 3 matches."""
    if len(matches) < 3:
        return 0.0
    places = matches.source_points + _interpolate(source, truth - source, matches.source_points, np.inf)
    return float(np.mean(np.linalg.norm(places - matches.target_points, axis=1) < INLIER_DISTANCE))


def matching_recall(matches: "PointMatches", points: np.ndarray, truth: np.ndarray) -> float:
    """NFMR: the share of ``points`` whose motion the three nearest matches predict; 0 for fewer than 3 matches."""
    if len(matches) < 3 or not len(points):
        return 0.0
    motions = _interpolate(matches.source_points, matches.target_points - matches.source_points, points, _ANCHOR_REACH)
    return float(np.mean(np.linalg.norm(points + motions - truth, axis=1) < INLIER_DISTANCE))


def _interpolate(anchors: np.ndarray, values: np.ndarray, points: np.ndarray, reach: float) -> np.ndarray:
    distances, rows = KDTree(anchors).query(points, 3)
    weights = 1 / np.where(distances > reach, 1e10, distances.clip(1e-10))
    return (values[rows] * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)


def warp_errors(warped: np.ndarray, source: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Over all source points, hidden ones too. Shares are percentages."""
    errors = np.linalg.norm(warped - truth, axis=1)
    relative = errors / (np.linalg.norm(truth - source, axis=1) + 1e-20)
    least = np.minimum(errors, relative)
    shares = {"AccS": least < 0.025, "AccR": least < 0.05, "outliers": relative > 0.3}
    return {"EPE (m)": float(errors.mean())} | {name: 100 * float(hits.mean()) for name, hits in shares.items()}


def score_deforming_pair(pair: "DeformingPair", result: "Registration", seconds: float) -> dict[str, float]:
    source, truth, rows = pair.clouds[0], pair.truth, pair.metric_rows
    stages = {"before": result.initial_matches, "after": result.matches}
    return {
        **{f"IR {stage}": 100 * match_inlier_ratio(each, source, truth) for stage, each in stages.items()},
        **{f"NFMR {stage}": 100 * matching_recall(each, source[rows], truth[rows]) for stage, each in stages.items()},
        **warp_errors(result.warp(source), source, truth),
        "success": 100.0 * result.success,
        "time (ms)": 1000 * seconds,
    }


def summarize_deforming(scores: list[dict[str, float]]) -> dict[str, dict[str, float]]:
    return {
        "over pairs": {"pairs": len(scores)} | {name: float(np.mean([s[name] for s in scores])) for name in scores[0]}
    }
