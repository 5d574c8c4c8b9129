"""Ask questions about the future of event sequences."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from pptpp.errors import Error

# Each is a module here, with a one-line docstring, `configure(parser)` and `run(args)`, and perhaps
# a `HINT` for surplus arguments. They import torch and pandas inside `run`, so --help is instant.
COMMANDS: tuple[str, ...] = (
    "demo",
    "fit",
    "ask",
    "simulate",
    "evaluate",
    "backtest",
    "inspect",
    "explain",
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pptpp", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        hint = getattr(module, "HINT", f"See pptpp {name} --help.")
        command.set_defaults(run=module.run, hint=hint)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    try:
        args, surplus = make_parser().parse_known_args(argv)
        if surplus:
            raise Error(f"Unrecognised arguments: {' '.join(surplus)}. {args.hint}")
        args.run(args)
    except Error as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
