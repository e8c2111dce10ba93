"""What the subcommands share."""

import argparse
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from malca.result import Registration

SUCCESS, NO_ALIGNMENT, FAILURE, INTERRUPTED = 0, 1, 2, 130


def tell(message: str) -> None:
    print(f"malca: {message}", file=sys.stderr, flush=True)


def positive_int(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="rigid", help="rigid (default), nonrigid, or a checkpoint folder")


def add_backend_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", default="graphscnet", help="of a non-rigid model: graphscnet (default), nicp, nsfp, nerfies or ndp"
    )


def without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def print_result(result: "Registration") -> None:
    if result.warp_field:
        print("the rigid part of the warp:")
    for row in result.transform:
        print(" ".join(f"{value:20.12f}" for value in row))
    verdict = "aligned" if result.success else "no reliable alignment"
    print(f"{verdict} (confidence {result.confidence:.2f}): {result.reason}")
    print(f"overlap {result.overlap:.0%}, residual {result.residual:.3g}, voxel size {result.voxel_size:.3g}")
    if any(result.dropped):
        print("ignored {} source and {} target rows that are not finite, or zero".format(*result.dropped))


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Say so when the first kernel turns out not to be in Numba's cache."""
    from numba.core import event

    class Announcer(event.Listener):
        told = False

        def on_start(self, _: event.Event) -> None:
            if not self.told:
                self.told = True
                tell("compiling kernels; this happens on the first run only")

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
