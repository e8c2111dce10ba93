"""Register two simulated scans of a new room, and compare with the truth."""

import argparse
from pathlib import Path

from malca.cli.common import NO_ALIGNMENT, SUCCESS, add_model_argument, announcing_compilation, print_result

_DEGREES, _METRES = 2.0, 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="which room")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result")
    add_model_argument(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from malca.evaluation.metrics import rotation_error, translation_error
    from malca.registrar import MaLCARegistrar
    from malca.simulation import simulate_pair

    with announcing_compilation():
        source, target, truth = simulate_pair(options.seed)
        print(
            f"two scans of {len(source):,} and {len(target):,} points, {rotation_error(np.eye(4), truth):.0f} degrees apart"
        )
        result = MaLCARegistrar.from_pretrained(options.model).register(source, target)
    print_result(result)
    degrees, metres = (
        rotation_error(result.transform, truth),
        translation_error(result.transform, truth, source.mean(0)),
    )
    hit = degrees < _DEGREES and metres < _METRES
    print(f"error against the truth: {degrees:.2f} degrees, {100 * metres:.1f} cm{'' if hit else ' (missed)'}")
    if options.plot:
        result.plot(options.plot)
    return SUCCESS if hit else NO_ALIGNMENT
