"""The six rows of the paper's Tables 6 and 7 and one without MCA layers, at the shipped size.

    python benchmarks/ablations.py FOLDER [--steps N] [--every N]

FOLDER has the 3DMatch or the 4DMatch layout. The five rows that need training start from the shipped backbone with
new MCA layers, and get the same steps on the same simulated pairs. Matches are scored straight after rematching,
with nothing that follows it. Each figure is a mean over pairs with its standard error.
With --steps 0 nothing is trained: the rows are those that the shipped weights allow.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from timing import emit

from malca import Config, LocalRematcher, MaLCARegistrar
from malca.evaluation.deforming import match_inlier_ratio, matching_recall
from malca.evaluation.metrics import FMR_RATIO, inlier_ratio
from malca.evaluation.run import find_suite
from malca.result import PointMatches
from malca.scans.matched import MatchedPair, rematch
from malca.training import Recipe, open_training_data, starting_point, train

# For each training's switches of ContextConfig, its rows' switches of RematcherConfig.
ROWS: list[tuple[dict[str, Any], dict[str, dict[str, Any]]]] = [
    ({"layers": 0}, {"no MCA layers": {}}),
    ({"mixer": "attention"}, {"self-attention": {}}),
    ({"order": "xyz"}, {"XYZ order": {}}),
    ({"order": "hilbert"}, {"Hilbert order": {}}),
    ({}, {"no rematching": {"neighbors": ()}, "no fused matching": {"fused": False}, "Z order": {}}),
]


def trained(shipped: MaLCARegistrar, config: Config, steps: int) -> MaLCARegistrar:
    registrar = starting_point(config, shipped)
    if not steps:
        return registrar
    registrar.network.layers = starting_point(config).network.layers
    recipe = Recipe.of(config, steps, fine_tuning=True, mca_dropout=0.0, seed=7)
    with TemporaryDirectory() as folder:
        train(registrar, [(open_training_data("simulated", config.rigid).train, 1)], recipe, folder)
    return registrar


def score(pair: Any, matched: MatchedPair, rematcher: LocalRematcher) -> dict[str, float]:
    p, q, scores = matched.locate(rematch(matched, rematcher, matched.matches))
    matches = PointMatches(matched.source.frame.to_caller(p).numpy(), matched.target.frame.to_caller(q).numpy(), scores)
    if rematcher.rigid:
        ratio = inlier_ratio(matches.source_points, matches.target_points, pair.transform)
        return {"IR": ratio, "FMR": ratio > FMR_RATIO}
    source, truth, rows = pair.clouds[0], pair.truth, pair.metric_rows
    return {
        "IR": match_inlier_ratio(matches, source, truth),
        "NFMR": matching_recall(matches, source[rows], truth[rows]),
    }


def with_errors(scores: list[dict[str, float]]) -> dict[str, str]:
    percent = 100 * np.array([list(row.values()) for row in scores])
    columns = zip(scores[0], percent.mean(0), percent.std(0, ddof=1) / len(scores) ** 0.5, strict=True)
    return {name: f"{mean:.1f} +- {error:.1f}" for name, mean, error in columns}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--every", type=int, default=1, help="take every Nth pair")
    options = parser.parse_args()
    suite, benchmarks = find_suite(options.folder)
    shipped = MaLCARegistrar.from_pretrained(suite.model)
    for context, rows in ROWS:
        if not options.steps and context.keys() - {"layers"}:
            continue
        config = replace(shipped.config, context=replace(shipped.config.context, **context))
        registrar = trained(shipped, config, options.steps)
        for benchmark, pairs in benchmarks.items():
            scores = {row: [] for row in rows}
            for pair, clouds in map(suite.load, pairs[:: options.every]):
                matched = registrar.pair(*clouds).match(1.0, "origin")
                for row, switches in rows.items():
                    rematcher = LocalRematcher(**asdict(config.rematcher) | switches, rigid=config.rigid)
                    scores[row].append(score(pair, matched, rematcher))
            for row in rows:
                emit(f"{benchmark}, {row}", with_errors(scores[row]))
