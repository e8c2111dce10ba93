"""The non-rigid back ends on the same matches, beside pycpd and the best possible rigid fit.

    python benchmarks/deforming.py FOLDER [--every N] [--methods NAME ...]

FOLDER has the 4DMatch layout. A back end's time is that of its fit alone; ``register`` is the whole default call.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from peers import coherent_point_drift
from timing import emit

from malca import MaLCARegistrar, fit_warp, weighted_svd
from malca.datasets.fourdmatch import BENCHMARKS, DeformingPair, list_pairs, read_pair
from malca.evaluation.deforming import summarize_deforming, warp_errors
from malca.nonrigid.backends import BACKENDS

METHODS = (*BACKENDS, "pycpd", "best rigid")


def measure(pair: DeformingPair, warp: Callable[[], np.ndarray]) -> dict[str, float]:
    start = time.perf_counter()
    warped = warp()
    return {"time (s)": time.perf_counter() - start} | warp_errors(warped, pair.clouds[0], pair.truth)


def compare(registrar: MaLCARegistrar, pair: DeformingPair, methods: list[str]) -> dict[str, dict[str, float]]:
    (source, target), results = pair.clouds, []

    def register() -> np.ndarray:
        results.append(registrar.register(source, target))
        return results[0].warp(source)

    def run(method: str) -> np.ndarray:
        if method == "pycpd":
            return coherent_point_drift(source, target)
        if method == "best rigid":
            return weighted_svd(torch.tensor(source), torch.tensor(pair.truth)).apply(torch.tensor(source)).numpy()
        if len(results[0].matches) < 3:
            return results[0].warp(source)
        return fit_warp(source, target, results[0].matches, backend=method, filter=False)(source)

    return {"register": measure(pair, register)} | {name: measure(pair, partial(run, name)) for name in methods}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth pair")
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS)
    options, registrar = parser.parse_args(), MaLCARegistrar.from_pretrained("nonrigid")
    for benchmark in BENCHMARKS:
        scores = defaultdict(list)
        for path in list_pairs(options.folder, benchmark)[:: options.every]:
            for method, row in compare(registrar, read_pair(path), options.methods).items():
                scores[method].append(row)
        if scores:
            emit(benchmark, {method: summarize_deforming(rows)["over pairs"] for method, rows in scores.items()})
