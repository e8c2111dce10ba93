"""The ``malca`` command. A subcommand imports torch only when it runs, so that ``--help`` answers at once."""

import argparse
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from malca import __version__
from malca.cli import demo, evaluate, info, merge, register, train
from malca.cli.common import FAILURE, INTERRUPTED, tell


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILURE, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def program() -> int:
    """`main`, for a process of its own: collecting torch's many objects at import and at exit costs half a second."""
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    if code == FAILURE:  # What a closed pipe or a full disk refused must not fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return code


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="malca", description="Align point clouds.")
    parser.add_argument("--version", action="version", version=f"malca {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (register, merge, demo, evaluate, train, info):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Python's own exit code for an exception is 1, which here would say that the clouds did not align."""
    options = build_parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        try:
            code = options.run(options)
            sys.stdout.flush()
            return code
        except KeyboardInterrupt:
            tell("interrupted")
            return INTERRUPTED
        except SystemExit:
            raise
        except BaseException as error:  # A panic in a Rust extension is not an Exception.
            if os.environ.get("MALCA_TRACEBACK"):
                traceback.print_exc()
            tell(f"error: {_describe(error)}")
            return FAILURE


def _describe(error: BaseException) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, ImportError | OSError | ValueError) and message:
        return message
    if isinstance(error, MemoryError):
        return f"out of memory. {message}".strip()
    return f"{type(error).__name__}: {message} (MALCA_TRACEBACK=1 shows where)"
