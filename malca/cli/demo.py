"""Register two simulated scans of a new room, or of a new body, and compare with the truth."""

import argparse
from pathlib import Path

from malca.cli.common import NO_ALIGNMENT, SUCCESS, add_model_argument, announcing_compilation, print_result

_DEGREES, _METRES, _WARP_METRES = 2.0, 0.1, 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="which room or body")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result")
    add_model_argument(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from malca.evaluation.metrics import rotation_error, translation_error
    from malca.registrar import MaLCARegistrar
    from malca.simulation import simulate_deforming_pair, simulate_pair

    registrar = MaLCARegistrar.from_pretrained(options.model)
    with announcing_compilation():
        source, target, truth = (simulate_pair if registrar.config.rigid else simulate_deforming_pair)(options.seed)
        print(f"two scans of {len(source):,} and {len(target):,} points")
        result = registrar.register(source, target)
    print_result(result)
    if registrar.config.rigid:
        degrees, metres = (
            rotation_error(result.transform, truth),
            translation_error(result.transform, truth, source.mean(0)),
        )
        hit, error = degrees < _DEGREES and metres < _METRES, f"{degrees:.2f} degrees, {100 * metres:.1f} cm"
    else:
        metres = np.linalg.norm(result.warp(source) - truth, axis=1).mean()
        hit, error = metres < _WARP_METRES, f"{100 * metres:.1f} cm on average"
    print(f"error against the truth: {error}{'' if hit else ' (missed)'}")
    if options.plot:
        result.plot(options.plot)
    return SUCCESS if hit else NO_ALIGNMENT
