"""Measure recall on a folder in the 3DMatch layout."""

import argparse
import json
import time
from pathlib import Path

from malca.cli.common import SUCCESS, add_model_argument, announcing_compilation, positive_int, without_nan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="in Predator's or GeoTransformer's layout")
    parser.add_argument("--benchmark", choices=["3DMatch", "3DLoMatch"], help="default: both")
    parser.add_argument("--every", type=positive_int, default=1, metavar="N", help="take every Nth pair only")
    parser.add_argument("--json", action="store_true", help="print the tables as JSON")
    add_model_argument(parser)


def run(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from malca.datasets.threedmatch import BENCHMARKS, read_benchmark
    from malca.evaluation.protocols import AVERAGES, score_pair, summarize
    from malca.io import read_points
    from malca.registrar import MaLCARegistrar

    names = [options.benchmark] if options.benchmark else BENCHMARKS
    benchmarks = {name: pairs[:: options.every] for name in names if (pairs := read_benchmark(options.folder, name))}
    if not benchmarks:
        raise FileNotFoundError(
            f"{options.folder} lists no pairs of {' or '.join(names)}: expected configs/benchmarks/<name>/<scene>/gt.log"
        )
    registrar, tables = MaLCARegistrar.from_pretrained(options.model), {}
    with announcing_compilation():
        for name, pairs in benchmarks.items():
            scores = []
            for pair in tqdm(pairs, desc=name, unit="pair", mininterval=1):
                source, target = read_points(pair.source), read_points(pair.target)
                start = time.perf_counter()
                result = registrar.register(source, target)
                scores.append(score_pair(pair, result, time.perf_counter() - start))
            tables[name] = summarize(scores)
            if not options.json:
                _print_table(name, tables[name])
    if options.json:
        print(json.dumps(without_nan(tables), indent=2))
    else:
        print(*(f"{name}: {meaning}" for name, meaning in AVERAGES.items()), sep="\n")
        print("before, after: rematching. IR and FMR count consecutive pairs in both protocols.")
    return SUCCESS


def _print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    width, columns = max(map(len, rows)), {name: max(len(name), 6) for name in next(iter(rows.values()))}
    print(title.ljust(width), *(name.rjust(size) for name, size in columns.items()), sep="  ")
    for label, row in rows.items():
        cells = (
            f"{row[name]:{size}.{0 if name.startswith(('pairs', 'matches', 'time')) else 2}f}"
            for name, size in columns.items()
        )
        print(label.ljust(width), *cells, sep="  ")
    print(flush=True)
