"""Measure a model on a folder in the 3DMatch or the 4DMatch layout."""

import argparse
import json
from pathlib import Path

from malca.cli.common import SUCCESS, add_backend_argument, announcing_compilation, positive_int, without_nan

_WHOLE = ("pairs", "matches", "misjoined", "time")  # columns without decimals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="in Predator's, GeoTransformer's or 4DMatch's layout")
    parser.add_argument("--benchmark", metavar="NAME", help="such as 3DLoMatch (default: all in the folder)")
    parser.add_argument("--every", type=positive_int, default=1, metavar="N", help="take every Nth pair only")
    parser.add_argument("--many", action="store_true", help="register each scene's scans at once, and score the pairs")
    parser.add_argument("--json", action="store_true", help="print the tables as JSON")
    parser.add_argument("--model", help="shipped weights or a checkpoint folder (default: what suits the layout)")
    add_backend_argument(parser)


def run(options: argparse.Namespace) -> int:
    from malca.evaluation.many import LEGEND, evaluate_many
    from malca.evaluation.run import RIGID, find_suite
    from malca.registrar import MaLCARegistrar

    suite, benchmarks = find_suite(options.folder, options.benchmark)
    if options.many and (suite is not RIGID or options.every > 1):
        raise ValueError("--many needs the 3DMatch layout, and takes whole scenes, so it cannot go with --every")
    registrar = MaLCARegistrar.from_pretrained(options.model or suite.model)
    with announcing_compilation():
        tables = evaluate_many(registrar, benchmarks, progress=True) if options.many else {}
        for name, pairs in benchmarks.items():
            if not options.many:
                tables[name] = suite.evaluate(registrar, name, pairs[:: options.every], backend=options.backend)
            if name in tables and not options.json:
                _print_table(name, tables[name])
    print(json.dumps(without_nan(tables), indent=2) if options.json else LEGEND if options.many else suite.legend)
    return SUCCESS


def _print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    width, columns = max(map(len, rows)), {name: max(len(name), 6) for name in next(iter(rows.values()))}
    print(title.ljust(width), *(name.rjust(size) for name, size in columns.items()), sep="  ")
    for label, row in rows.items():
        cells = (
            f"{row[name]:{size}.{0 if name.startswith(_WHOLE) else 3 if 'EPE' in name else 2}f}"
            for name, size in columns.items()
        )
        print(label.ljust(width), *cells, sep="  ")
    print(flush=True)
