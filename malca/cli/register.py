"""Align one point-cloud or mesh file with another."""

import argparse
import json
from itertools import combinations, product
from pathlib import Path

from malca.cli.common import (
    NO_ALIGNMENT,
    SUCCESS,
    add_backend_argument,
    add_model_argument,
    announcing_compilation,
    positive_int,
    print_result,
    tell,
    without_nan,
)

_JSON_FIELDS = ("success", "confidence", "reason", "overlap", "residual", "voxel_size", "dropped")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 aligned, 1 no reliable alignment, 2 anything else went wrong."
    parser.add_argument("source", type=Path, help="the cloud to move")
    parser.add_argument("target", type=Path, help="the cloud that stays")
    parser.add_argument("-o", "--output", type=Path, help="write the whole source, aligned, with its other fields")
    parser.add_argument("--save-transform", type=Path, metavar="FILE", help="write the 4x4 matrix as text")
    parser.add_argument("--save-warp", type=Path, metavar="FILE", help="write a non-rigid model's warp field")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--force", action="store_true", help="write the result even without a reliable alignment")
    parser.add_argument("--initial", type=Path, metavar="FILE", help="a 4x4 text matrix with a guess of the pose")
    parser.add_argument("--voxel-size", type=float, help="the working resolution (default: from the clouds' area)")
    parser.add_argument("--columns", type=positive_int, help="floats per point in a .bin file")
    add_model_argument(parser)
    add_backend_argument(parser)


def run(options: argparse.Namespace) -> int:
    from malca.io import read_points, read_transform, write_points, write_transform

    _check_outputs(options)
    source, target = (
        read_points(path, columns=options.columns if path.suffix.lower() == ".bin" else None)
        for path in (options.source, options.target)
    )
    initial = read_transform(options.initial) if options.initial else None

    from malca.registrar import MaLCARegistrar

    registrar = MaLCARegistrar.from_pretrained(options.model)
    if options.save_warp and registrar.config.rigid:
        raise ValueError("--save-warp needs a non-rigid model, such as --model nonrigid")
    with announcing_compilation():
        result = registrar.register(
            source, target, voxel_size=options.voxel_size, initial=initial, backend=options.backend
        )
    if options.json:
        print(
            json.dumps(
                without_nan(
                    {"transform": result.transform.tolist()} | {name: getattr(result, name) for name in _JSON_FIELDS}
                )
            )
        )
    else:
        print_result(result)
    if result.success or options.force:
        if options.output:  # First, as only its format can still refuse the result.
            write_points(options.output, result.align(source))
        if options.save_transform:
            write_transform(options.save_transform, result.transform)
        if options.save_warp and result.warp_field:
            result.warp_field.save(options.save_warp)
    elif options.output or options.save_transform or options.save_warp:
        tell("the result was not written; --force writes it anyway")
    if options.plot:
        result.plot(options.plot)
    return SUCCESS if result.success else NO_ALIGNMENT


def _check_outputs(options: argparse.Namespace) -> None:
    """Fail before the work is done."""
    from malca.io import check_writable, require
    from malca.io.atomic import check_destination

    inputs = [path for path in (options.source, options.target, options.initial) if path]
    outputs = [path for path in (options.output, options.save_transform, options.save_warp, options.plot) if path]
    for output, given in product(outputs, inputs):
        if _same_file(output, given):
            raise ValueError(f"{output} is an input, and would be replaced; choose another name")
    for first, second in combinations(outputs, 2):
        if _same_file(first, second):
            raise ValueError(f"{first} is named for two outputs")
    for output in outputs:
        check_destination(output)
    if options.output:
        check_writable(options.output)
    if options.plot:
        formats = require("matplotlib.backend_bases", "matplotlib").FigureCanvasBase.get_supported_filetypes()
        if options.plot.suffix[1:].lower() not in formats:
            raise ValueError(f"{options.plot} must end in the extension of a picture format, such as .png")


def _same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
