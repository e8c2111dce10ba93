"""Scoring pairs, and the two published ways of averaging the scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from malca.datasets.threedmatch import BenchmarkPair
from malca.evaluation.metrics import (
    FMR_RATIO,
    RECALL_DISTANCE,
    benchmark_error,
    inlier_ratio,
    rotation_error,
    translation_error,
)

if TYPE_CHECKING:
    from malca.result import Registration

AVERAGES = {
    "mean of scenes": "Predator's protocol: RR on non-consecutive pairs, RRE and RTE as scene medians",
    "over pairs": "Lepard's protocol: every pair counts alike, consecutive ones too; RRE and RTE as medians",
}


class PairScore(NamedTuple):
    scene: str
    consecutive: bool
    registered: bool
    rre: float
    rte: float
    ir_before: float
    ir: float
    matches_before: int
    matches: int
    success: bool
    seconds: float


def score_pair(pair: BenchmarkPair, result: "Registration", seconds: float) -> PairScore:
    estimate, truth, matches = result.transform, pair.transform, (result.initial_matches, result.matches)
    before, after = (inlier_ratio(each.source_points, each.target_points, truth) for each in matches)
    return PairScore(
        pair.scene, pair.consecutive, benchmark_error(estimate, truth, pair.information) <= RECALL_DISTANCE,
        rotation_error(estimate, truth), translation_error(estimate, truth), before, after,
        len(result.initial_matches), len(result.matches), result.success, seconds,
    )  # fmt: skip


def summarize(scores: Sequence[PairScore]) -> dict[str, dict[str, float]]:
    """A row for each scene, then one for each of the `AVERAGES`. Shares are percentages; NaN where no pair counts."""
    by_scene = {
        scene: [score for score in scores if score.scene == scene] for scene in dict.fromkeys(s.scene for s in scores)
    }
    rows = {scene: _row(own, [score for score in own if not score.consecutive]) for scene, own in by_scene.items()}
    overall = _row(scores, scores)
    means = {
        name: _average(np.mean, [row[name] for row in rows.values() if not np.isnan(row[name])]) for name in overall
    }
    means["pairs"] = sum(row["pairs"] for row in rows.values())
    return rows | {"mean of scenes": means, "over pairs": overall}


def _row(matched: Sequence[PairScore], posed: Sequence[PairScore]) -> dict[str, float]:
    right = [score for score in posed if score.registered]
    return {
        "pairs": len(posed),
        "RR": 100 * _average(np.mean, [score.registered for score in posed]),
        "RRE (deg)": _average(np.median, [score.rre for score in right]),
        "RTE (cm)": 100 * _average(np.median, [score.rte for score in right]),
        "IR before": 100 * _average(np.mean, [score.ir_before for score in matched]),
        "IR after": 100 * _average(np.mean, [score.ir for score in matched]),
        "FMR before": 100 * _average(np.mean, [score.ir_before > FMR_RATIO for score in matched]),
        "FMR after": 100 * _average(np.mean, [score.ir > FMR_RATIO for score in matched]),
        "matches before": _average(np.mean, [score.matches_before for score in matched]),
        "matches after": _average(np.mean, [score.matches for score in matched]),
        "success": 100 * _average(np.mean, [score.success for score in posed]),
        "time (ms)": 1000 * _average(np.median, [score.seconds for score in matched]),
    }


def _average(function: Any, values: Sequence[float]) -> float:
    return float(function(values)) if values else np.nan
