"""Put many scans, in any order, into one frame."""

import argparse
import json
import math
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from malca.cli.common import (
    NO_ALIGNMENT,
    SUCCESS,
    announcing_compilation,
    check_distinct,
    positive_int,
    tell,
    without_nan,
)

if TYPE_CHECKING:
    from malca.multiway.result import SiteRegistration
    from malca.multiway.sources import ScanFile

_LINK_FIELDS = ("source", "target", "overlap", "residual", "confidence")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 all scans joined, 1 several groups, 2 anything else went wrong."
    parser.add_argument(
        "scans", type=Path, nargs="+", help="files or folders; an E57 or PTX file may hold several scans"
    )
    parser.add_argument("-o", "--output", type=Path, help="write one cloud, with all fields and each point's `scan`")
    parser.add_argument("--thin", type=_length, metavar="SIZE", help="keep one point of the output in each such cube")
    parser.add_argument("--poses", type=Path, metavar="FOLDER", help="write each scan's 4x4 matrix as text")
    parser.add_argument("--moved", type=Path, metavar="FOLDER", help="write each scan whole, moved, in its own format")
    parser.add_argument("--moved-as", metavar="EXTENSION", help="another format for those, such as ply")
    parser.add_argument("--report", type=Path, metavar="HTML", help="write a page that shows the result")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--force", action="store_true", help="write the result even if it has several groups")
    parser.add_argument("--initial", type=Path, metavar="FOLDER", help="rough poses, named as --poses names them")
    parser.add_argument("--up", type=float, nargs=3, metavar=("X", "Y", "Z"), help="the vertical of levelled scans")
    parser.add_argument("--processes", type=positive_int, metavar="N", help="work on N processes (default: on threads)")
    parser.add_argument("--columns", type=positive_int, help="floats per point in a .bin file")
    parser.add_argument("--model", default="rigid", help="rigid (default), or a checkpoint folder")


def run(options: argparse.Namespace) -> int:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from malca.io import read_transform
    from malca.multiway.sources import list_scans
    from malca.registrar import MaLCARegistrar

    if options.thin and not options.output:
        raise ValueError("--thin needs --output")
    if options.moved_as and not options.moved:
        raise ValueError("--moved-as needs --moved")
    scans = list_scans(options.scans, options.columns)
    suffix = options.moved_as and f".{options.moved_as.lstrip('.')}"
    guesses, poses = (_paths_in(folder, scans, ".txt") for folder in (options.initial, options.poses))
    moved = _paths_in(options.moved, scans, suffix)
    _check_outputs(options, [scan.path for scan in scans] + guesses, poses, moved)
    initial = [read_transform(path) for path in guesses] or None

    registrar = MaLCARegistrar.from_pretrained(options.model)
    pool = ProcessPoolExecutor(options.processes, get_context("spawn")) if options.processes else nullcontext()
    with announcing_compilation(), pool as executor:
        result = registrar.register_many(scans, initial=initial, up=options.up, executor=executor, progress=True)
    _print(result, options.json)
    if options.report:  # First: it is what explains a result, whatever becomes of the rest.
        result.report(options.report)
    if result.success or options.force:
        _write(result, scans, options, poses, moved)
    elif options.output or poses or moved:
        tell("the result was not written; --force writes it anyway, with each group in a frame of its own")
    return SUCCESS if result.success else NO_ALIGNMENT


def _length(text: str) -> float:
    if not 0 < (length := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a length above 0, got {text!r}")
    return length


def _paths_in(folder: Path | None, scans: list["ScanFile"], suffix: str | None) -> list[Path]:
    """One for each scan, named after it. If two would share a name, all start with their scan's number."""
    if folder is None:
        return []
    stems = [scan.path.stem + ("" if scan.number is None else f"-{scan.number}") for scan in scans]
    if max(Counter(map(str.casefold, stems)).values()) > 1:
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems)]
    return [folder / (stem + (suffix or scan.path.suffix)) for stem, scan in zip(stems, scans, strict=True)]


def _check_outputs(options: argparse.Namespace, inputs: list[Path], poses: list[Path], moved: list[Path]) -> None:
    """Fail before the work is done. A folder that does not exist yet is made only when there is a result."""
    from malca.io import check_writable
    from malca.io.atomic import check_destination

    single = [path for path in (options.output, options.report) if path]
    check_distinct(inputs, single + poses + moved)
    for paths, check in ((poses, check_destination), (moved, check_writable)):
        for path in paths:
            check(next(folder for folder in path.absolute().parents if folder.exists()) / path.name)
    if options.output:
        check_writable(options.output)
    if options.report:
        from malca.reporting.report import check_report

        check_report(options.report)


def _print(result: "SiteRegistration", as_json: bool) -> None:
    if as_json:
        links = [without_nan({name: getattr(link, name) for name in _LINK_FIELDS}) for link in result.links]
        arrays = {"groups": result.groups.tolist(), "poses": result.poses.tolist()}
        print(
            json.dumps(
                {"success": result.success, "reason": result.reason, "scans": result.names, **arrays, "links": links}
            )
        )
    else:
        print(f"{'aligned' if result.success else 'no reliable alignment of all scans'}: {result.reason}")


def _write(
    result: "SiteRegistration",
    scans: list["ScanFile"],
    options: argparse.Namespace,
    poses: list[Path],
    moved: list[Path],
) -> None:
    from tqdm import tqdm

    from malca.io import write_points, write_transform
    from malca.multiway.merging import write_merged

    for folder in filter(None, (options.poses, options.moved)):
        folder.mkdir(parents=True, exist_ok=True)
    for path, pose in zip(poses, result.poses, strict=False):  # First: they are the work, and take no room.
        write_transform(path, pose)
    for scan, path in enumerate(tqdm(moved, desc="moving", disable=not moved)):
        write_points(path, result.align(scan, scans[scan].read()))
    if options.output:
        write_merged(options.output, result, (scan.read for scan in tqdm(scans, desc="merging")), options.thin)
