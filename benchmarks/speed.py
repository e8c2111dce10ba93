"""Time a pair from raw points, with nothing cached, taking turns with the peers.

    python benchmarks/speed.py DATA [--every N]

DATA is as for recall.py. The peers are told the voxel size; malca is told nothing.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from peers import PEERS
from recall import SCAN_SETS, indoor_pairs, load, scan_pairs

from malca import MaLCARegistrar
from malca.datasets.threedmatch import BENCHMARKS, BenchmarkPair
from malca.evaluation.metrics import RECALL_DISTANCE, benchmark_error, rotation_error, translation_error
from malca.simulation import simulate_pair

VOXELS = {"office-laser": 0.1, "nclt-lidar": 0.3, "bunny-object": 0.003}
Case = tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], bool]]


def recalled(pair: BenchmarkPair, pose: np.ndarray) -> bool:
    return benchmark_error(pose, pair.transform, pair.information) <= RECALL_DISTANCE


def within(degrees: float, shift: float, truth: np.ndarray, source: np.ndarray, pose: np.ndarray) -> bool:
    return rotation_error(pose, truth) < degrees and translation_error(pose, truth, source.mean(0)) < shift


def million_point_rooms() -> Iterator[Case]:
    """Simulated scans, each point repeated with 5 mm of noise."""
    rng = np.random.default_rng(0)
    for seed in range(5):
        *clouds, truth = simulate_pair(seed)
        source, target = (
            np.repeat(cloud, 10**6 // len(cloud) + 1, 0)[: 10**6] + rng.normal(0, 0.005, (10**6, 3)) for cloud in clouds
        )
        yield source, target, partial(within, 2, 0.1, truth, source)


def suites(data: Path, every: int) -> Iterator[tuple[str, float, Iterator[Case]]]:
    for name in BENCHMARKS:
        yield (
            name,
            0.05,
            ((load(p.source), load(p.target), partial(recalled, p)) for p in indoor_pairs(data, name, every)),
        )
    for name, limits in SCAN_SETS.items():
        yield name, VOXELS[name], ((s, t, partial(within, *limits, truth, s)) for s, t, truth in scan_pairs(data, name))
    yield "1M points", 0.05, million_point_rooms()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=25, help="take every Nth indoor pair")
    parser.add_argument("--only", nargs="+", metavar="SUITE")
    options = parser.parse_args()
    registrar = MaLCARegistrar()
    methods = {"malca": lambda source, target, _: registrar.register(source, target).transform, **PEERS}
    for method in methods.values():
        method(*simulate_pair(0)[:2], 0.05)
    for suite, voxel, cases in suites(options.data, options.every):
        if options.only and suite not in options.only:
            continue
        runs = {name: [] for name in methods}
        for source, target, is_right in cases:
            for name, method in methods.items():
                time.sleep(0.05)  # lets the last method's threads stop spinning
                start = time.perf_counter()
                pose = method(source, target, voxel)
                runs[name].append((time.perf_counter() - start, is_right(pose)))
        figures = {}
        for name, run in runs.items():
            seconds, right = np.array(run).T
            figures[name] = {
                "median ms": round(1000 * np.median(seconds)),
                "mean ms": round(1000 * seconds.mean()),
                "right": f"{right.sum():.0f}/{len(run)}",
            }
        print(json.dumps({suite: figures}), flush=True)


if __name__ == "__main__":
    main()
