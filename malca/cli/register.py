"""Align one point-cloud or mesh file with another."""

import argparse
import json
import math
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from malca.cli.common import (
    NO_ALIGNMENT,
    SUCCESS,
    add_backend_argument,
    add_model_argument,
    announcing_compilation,
    check_outputs,
    positive_int,
    print_result,
    tell,
    without_nan,
)

if TYPE_CHECKING:
    from malca.io import PointCloud
    from malca.result import Registration

FORMATS_WITH_FIELDS = (".ply", ".pcd", ".las", ".laz", ".e57", ".npz", ".csv", ".txt", ".xyz", ".asc")
_JSON_FIELDS = (
    "transform", "success", "confidence", "reason", "rival_confidence", "overlap", "residual", "scale", "voxel_size",
    "dropped", "information",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 aligned, 1 no reliable alignment, 2 anything else went wrong."
    parser.add_argument("source", type=Path, help="the cloud to move")
    parser.add_argument("target", type=Path, help="the cloud that stays")
    parser.add_argument("-o", "--output", type=Path, help="write the whole source, aligned, with its other fields")
    parser.add_argument("--distances", action="store_true", help="add the signed distance to the target to --output")
    parser.add_argument("--save-transform", type=Path, metavar="FILE", help="write the 4x4 matrix as text")
    parser.add_argument("--save-warp", type=Path, metavar="FILE", help="write a non-rigid model's warp field")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result")
    parser.add_argument("--report", type=Path, metavar="HTML", help="write a page with the picture and a 3D view")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--force", action="store_true", help="write the result even without a reliable alignment")
    parser.add_argument("--initial", type=Path, metavar="FILE", help="a 4x4 text matrix with a guess of the pose")
    parser.add_argument("--refine-only", action="store_true", help="no search: start from --initial, or the identity")
    parser.add_argument("--scale", action="store_true", help="also estimate one uniform scale")
    parser.add_argument(
        "--up",
        type=float,
        nargs=3,
        action="append",
        metavar=("X", "Y", "Z"),
        help="the vertical: once for both clouds, or twice, for the source and then the target",
    )
    parser.add_argument("--voxel-size", type=float, help="the working resolution (default: from the clouds' area)")
    parser.add_argument("--columns", type=positive_int, help="floats per point in a .bin file")
    add_model_argument(parser)
    add_backend_argument(parser)


def run(options: argparse.Namespace) -> int:
    from malca.io import read_points, read_transform, write_points, write_transform

    _check(options)
    initial = read_transform(options.initial) if options.initial else None
    source, target = (
        read_points(path, columns=options.columns if path.suffix.lower() == ".bin" else None)
        for path in (options.source, options.target)
    )
    result = _estimate(options, source, target, initial)
    if options.json:
        candidates = [{"transform": each.transform, "confidence": each.confidence} for each in result.candidates]
        print(
            json.dumps(without_nan({name: getattr(result, name) for name in _JSON_FIELDS} | {"candidates": candidates}))
        )
    else:
        print_result(result)
    if result.success or options.force:
        if options.output:  # First, as only its format can still refuse the result.
            write_points(options.output, result.align(_with_distances(source, result) if options.distances else source))
        if options.save_transform:
            write_transform(options.save_transform, result.transform)
        if options.save_warp and result.warp_field:
            result.warp_field.save(options.save_warp)
    elif options.output or options.save_transform or options.save_warp:
        tell("the result was not written; --force writes it anyway")
    if options.plot:
        result.plot(options.plot)
    if options.report:
        result.report(options.report, names=(str(options.source), str(options.target)))
    return SUCCESS if result.success else NO_ALIGNMENT


def _check(options: argparse.Namespace) -> None:
    """Fail before the work is done."""
    from malca.io import check_writable

    check_outputs(
        [options.source, options.target, options.initial],
        [options.output, options.save_transform, options.save_warp, options.plot, options.report],
    )
    if options.output:
        check_writable(options.output)
    if options.distances and not (options.output and options.output.suffix.lower() in FORMATS_WITH_FIELDS):
        raise ValueError(f"--distances needs an --output that holds named fields: {', '.join(FORMATS_WITH_FIELDS)}")
    if options.up and (len(options.up) > 2 or not all(0 < math.hypot(*up) < math.inf for up in options.up)):
        raise ValueError("--up takes a direction, such as 0 0 1, once for both clouds or once for each")
    if options.plot:
        from malca.reporting.picture import check_picture

        check_picture(options.plot)
    if options.report:
        from malca.reporting.report import check_report

        check_report(options.report)


def _estimate(options: argparse.Namespace, source: "PointCloud", target: "PointCloud", initial: Any) -> "Registration":
    import numpy as np

    from malca.registrar import MaLCARegistrar

    registrar = MaLCARegistrar.from_pretrained(options.model)
    if options.save_warp and registrar.config.rigid:
        raise ValueError("--save-warp needs a non-rigid model, such as --model nonrigid")
    given: dict[str, Any] = {"voxel_size": options.voxel_size}
    if options.scale:
        given["scale"] = True
    if options.up:
        given["up"] = options.up if len(options.up) == 2 else options.up[0]
    with announcing_compilation():
        if options.refine_only:
            return registrar.refine(source, target, np.eye(4) if initial is None else initial, **given)
        return registrar.register(source, target, initial=initial, backend=options.backend, **given)


def _with_distances(source: "PointCloud", result: "Registration") -> "PointCloud":
    import numpy as np

    from malca.io.cloud import are_zeros, zeros_are_missing

    taken = {name.lower() for name in source.fields}
    name = next(name for name in chain(["distance"], (f"distance_{k}" for k in count(2))) if name not in taken)
    if name != "distance":
        tell(f"the source has a field named distance, so the new one is {name}")
    distances = result.distances(source.points).astype(np.float32)
    if zeros_are_missing(source):
        distances[are_zeros(source.points)] = np.nan
    return replace(source, fields=source.fields | {name: distances})
