"""The options of every command that runs an engine."""

import argparse
from typing import Any

from pptpp.cli.calendar_options import add_calendar_options, calendar_from
from pptpp.errors import Error, quoted


def add_scope_option(parser: argparse.ArgumentParser) -> None:
    """Add --scope, and the options of business time."""
    add_calendar_options(parser)
    parser.add_argument(
        "--scope", choices=["future", "case"], help="count from now, or from the case's start"
    )


def add_query_options(parser: argparse.ArgumentParser) -> None:
    """Add --scope, --engine, --budget and --seed."""
    add_scope_option(parser)
    parser.add_argument(
        "--engine",
        default="auto",
        metavar="E",
        help="auto (the default), exact, naive, importance, beam, hybrid, tree or instant",
    )
    parser.add_argument("--budget", type=float, metavar="N", help="model calls a case and query")
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same answer")


def query_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options, as keywords of `ask`."""
    options = {name: getattr(args, name) for name in ("scope", "engine", "budget", "seed")}
    calendar = calendar_from(args)
    return options | {"calendar": calendar} if calendar else options


def add_set_option(parser: argparse.ArgumentParser) -> None:
    """Add --set, whose values `attributes_from` reads."""
    text = "give every case this value of an attribute; repeatable"
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help=text)


def attributes_from(args: argparse.Namespace) -> dict[str, str] | None:
    """What --set gave, as the keyword `attributes` of `ask` and `simulate`."""
    for text in args.set or ():
        if "=" not in text:
            raise Error(f"Write --set NAME=VALUE, and not {quoted(text)}.")
    return dict(text.split("=", 1) for text in args.set) if args.set else None
