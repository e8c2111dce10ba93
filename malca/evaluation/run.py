"""Running a registrar over a benchmark."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from malca.datasets import fourdmatch, threedmatch
from malca.evaluation.deforming import score_deforming_pair, summarize_deforming
from malca.evaluation.protocols import AVERAGES, score_pair, summarize
from malca.io import read_points
from malca.registrar import MaLCARegistrar

Table = dict[str, dict[str, float]]


class Suite(NamedTuple):
    model: str
    benchmarks: tuple[str, ...]
    list_pairs: Callable[[Path, str], list[Any]]
    load: Callable[[Any], tuple[Any, tuple[Any, Any]]]  # the pair with its truth, and its clouds
    score: Callable[..., Any]
    summarize: Callable[[Any], Table]
    legend: str

    def evaluate(self, registrar: MaLCARegistrar, title: str, pairs: Sequence[Any], **options: Any) -> Table:
        scores = []
        for pair, clouds in map(self.load, tqdm(pairs, desc=title, unit="pair", mininterval=1)):
            start = time.perf_counter()
            result = registrar.register(*clouds, **options)
            scores.append(self.score(pair, result, time.perf_counter() - start))
        return self.summarize(scores)


RIGID = Suite(
    "rigid",
    threedmatch.BENCHMARKS,
    threedmatch.read_benchmark,
    lambda pair: (pair, (read_points(pair.source), read_points(pair.target))),
    score_pair,
    summarize,
    "".join(f"{name}: {meaning}\n" for name, meaning in AVERAGES.items())
    + "before, after: rematching. IR and FMR count consecutive pairs in both protocols.",
)
DEFORMING = Suite(
    "nonrigid",
    fourdmatch.BENCHMARKS,
    fourdmatch.list_pairs,
    lambda path: (pair := fourdmatch.read_pair(path), pair.clouds),
    score_deforming_pair,
    summarize_deforming,
    "Means over pairs. before, after: rematching and filtering. EPE, AccS, AccR and outliers count all source points.",
)


def find_suite(folder: Path, only: str | None = None) -> tuple[Suite, dict[str, list[Any]]]:
    """The suite whose layout ``folder`` has, and the pairs of each of its benchmarks there."""
    suite = DEFORMING if any(DEFORMING.list_pairs(folder, name) for name in DEFORMING.benchmarks) else RIGID
    names = [only] if only else suite.benchmarks
    if not (benchmarks := {name: pairs for name in names if (pairs := suite.list_pairs(folder, name))}):
        raise FileNotFoundError(
            f"{folder} lists no pairs of {' or '.join(names)}: "
            "expected configs/benchmarks/<name>/<scene>/gt.log, or split/<name>/<sequence>/*.npz"
        )
    return suite, benchmarks
