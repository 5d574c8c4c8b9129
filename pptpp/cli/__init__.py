"""Ask questions about the future of event sequences."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from pptpp import __version__
from pptpp.cli.outputs import add_force_option
from pptpp.display.progress import always_shown
from pptpp.errors import Error

# Each is a module here, with a one-line docstring, `configure(parser)` and `run(args)`, and perhaps
# a `HINT` for surplus arguments. They import torch and pandas inside `run`, so --help is instant.
COMMANDS: tuple[str, ...] = (
    "demo",
    "fit",
    "prepare",
    "ask",
    "why",
    "simulate",
    "evaluate",
    "critique",
    "backtest",
    "observe",
    "inspect",
    "explain",
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pptpp", description=__doc__)
    parser.add_argument("--version", action="version", version=f"pptpp {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        # An abbreviation would change its meaning whenever a flag is added.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
        if name != "demo":
            add_force_option(command)
        hint = getattr(module, "HINT", f"See pptpp {name} --help.")
        command.set_defaults(run=module.run, hint=hint)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr, a letter that the encoding lacks is spelt out and stops nothing.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args, surplus = make_parser().parse_known_args(argv)
        if surplus:
            raise Error(f"Unrecognised arguments: {' '.join(surplus)}. {args.hint}")
        with always_shown():
            args.run(args)
        sys.stdout.flush()
    except Error as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        _drop_output()
        return 141
    except OSError as fault:
        print(f"{fault.filename or 'pptpp'}: {fault.strerror or fault}.", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return 2
    return 0


def _drop_output() -> None:
    """Python would try again at exit to write what is left, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
