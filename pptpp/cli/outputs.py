"""The files that a command writes. All are checked before it starts its work."""

import argparse
import os
from collections.abc import Callable, Mapping

from pptpp.cli.plot_options import PLOT
from pptpp.errors import Error
from pptpp.writing import Output, check_output


def add_force_option(parser: argparse._ActionsContainer) -> None:
    """Add --force."""
    parser.add_argument(
        "--force", action="store_true", help="let an output replace any file, even an input"
    )


def check_table(
    args: argparse.Namespace, name: str, recognises: Callable[[set[str]], bool], page: bool = False
) -> None:
    """`check_outputs` where -o is a table, or a `page`; `recognises` knows one by its columns."""
    from pptpp.output.tables import table_output

    if args.output is None:
        check_outputs(args)
    else:
        check_outputs(args, output=table_output(args.output, name, recognises, page))


def check_outputs(args: argparse.Namespace, **kinds: Output) -> None:
    """Check the paths that --plot and the options named in `kinds` were given."""
    given: Mapping[str, str | None] = vars(args)
    inputs = [given.get(name) for name in ("log", "train", "baseline")]
    taken: dict[str, str] = {}
    for option, kind in (kinds | {"plot": PLOT}).items():
        if (path := given.get(option)) is not None:
            check_output(path, kind, inputs=inputs, force=args.force)
            other = taken.setdefault(os.path.realpath(os.path.expanduser(path)), option)
            if other != option:
                raise Error(f"--{other} and --{option} both name {path}. Give each its own.")
