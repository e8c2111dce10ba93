"""SGHR's protocol: all the scans of a scene are registered at once, and each listed pair is scored from their poses."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from malca.datasets.threedmatch import BenchmarkPair
from malca.evaluation.metrics import RECALL_DISTANCE, benchmark_error
from malca.io import SUFFIXES
from malca.registrar import MaLCARegistrar

LEGEND = (
    "RR: of the non-consecutive pairs, from the poses of the whole scene; a pair in two groups is a miss.\n"
    "misjoined: pairs in one group that are over five times the limit apart."
)
_MISJOINED = 5 * RECALL_DISTANCE


def evaluate_many(
    registrar: MaLCARegistrar, benchmarks: Mapping[str, Sequence[BenchmarkPair]], progress: bool = False
) -> dict[str, dict[str, dict[str, float]]]:
    """For each benchmark, a row for each scene and their mean. A scene is registered once, in a shuffled order."""
    tables: dict[str, dict[str, dict[str, float]]] = {name: {} for name in benchmarks}
    for scene, folder in {pair.scene: pair.source.parent for pairs in benchmarks.values() for pair in pairs}.items():
        # Also the scans that no pair lists: a user would not know to leave them out.
        files = {
            path.stem: path
            for path in sorted(folder.glob("cloud_bin_*"), reverse=True)
            if path.suffix.lower() in SUFFIXES
        }
        paths = [files[stem] for stem in np.random.default_rng(0).permutation(sorted(files))]
        start = time.perf_counter()
        result = registrar.register_many(paths, progress=progress)
        facts = {
            "groups": result.groups.max() + 1.0,
            "time (ms a scan)": 1000 * (time.perf_counter() - start) / len(paths),
        }
        for name, pairs in benchmarks.items():
            if own := [pair for pair in pairs if pair.scene == scene and not pair.consecutive]:
                tables[name][scene] = score_site(result.poses, result.groups, paths, own) | facts
    for rows in filter(None, tables.values()):
        columns = {name: [row[name] for row in rows.values()] for name in next(iter(rows.values()))}
        rows["mean of scenes"] = {
            name: float((np.sum if name in ("pairs", "misjoined") else np.mean)(values))
            for name, values in columns.items()
        }
    return {name: rows for name, rows in tables.items() if rows}


def score_site(
    poses: np.ndarray, groups: np.ndarray, paths: Sequence[Path], pairs: Sequence[BenchmarkPair]
) -> dict[str, float]:
    places, errors = {path.stem: place for place, path in enumerate(paths)}, []
    for pair in pairs:
        source, target = places[pair.source.stem], places[pair.target.stem]
        error = benchmark_error(np.linalg.solve(poses[target], poses[source]), pair.transform, pair.information)
        errors.append(error if groups[source] == groups[target] and np.isfinite(error) else np.nan)
    return {
        "pairs": len(pairs),
        "RR": 100 * float(np.mean(np.less_equal(errors, RECALL_DISTANCE))),
        "misjoined": int(np.greater(errors, _MISJOINED).sum()),
    }
