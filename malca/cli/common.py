"""What the subcommands share."""

import argparse
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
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
    """Ready for JSON, which has no NaN, infinity or arrays."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_outputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Raise if an output cannot be written, or would replace an input or another output."""
    from malca.io.atomic import check_destination

    named = [path for path in outputs if path]
    check_distinct(filter(None, inputs), named)
    for output in named:
        check_destination(output)


def check_distinct(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    given, seen = set(map(_identity, inputs)), set()
    for output in outputs:
        if (identity := _identity(output)) in given:
            raise ValueError(f"{output} is an input, and would be replaced; choose another name")
        if identity in seen:
            raise ValueError(f"{output} is named for two outputs")
        seen.add(identity)


def _identity(path: Path) -> object:
    return ((status := path.stat()).st_dev, status.st_ino) if path.exists() else path.resolve()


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
