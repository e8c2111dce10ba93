"""The ``malca`` command. A subcommand imports torch only when it runs, so that ``--help`` answers at once."""

import argparse
import gc
import sys
import warnings
from collections.abc import Sequence

from malca import __version__
from malca.cli import demo, evaluate, info, register, train
from malca.cli.common import BAD_INPUT, tell


def program() -> int:
    """`main`, for a process of its own: collecting torch's many objects at import and at exit costs half a second."""
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    return code


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="malca", description="Align point clouds.")
    parser.add_argument("--version", action="version", version=f"malca {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (register, demo, evaluate, train, info):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        try:
            return options.run(options)
        except (ImportError, OSError, ValueError) as error:
            print(f"malca: error: {error}", file=sys.stderr)
            return BAD_INPUT
