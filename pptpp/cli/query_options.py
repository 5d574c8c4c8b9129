"""The options of every command that runs an engine."""

import argparse
from typing import Any

from pptpp.errors import Error, quoted


def add_query_options(parser: argparse.ArgumentParser) -> None:
    """Add --scope, --engine, --budget and --seed."""
    parser.add_argument(
        "--scope", choices=["future", "case"], help="count from now, or from the case's start"
    )
    parser.add_argument(
        "--engine",
        default="auto",
        metavar="E",
        help="auto (the default), exact, naive, importance, beam, hybrid or tree",
    )
    parser.add_argument("--budget", type=float, metavar="N", help="model calls a case and query")
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same answer")


def query_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options, as keywords of `ask`."""
    return {name: getattr(args, name) for name in ("scope", "engine", "budget", "seed")}


def pairs(texts: list[str] | None) -> dict[str, str] | None:
    """NAME=VALUE arguments as a dict."""
    for text in texts or ():
        if "=" not in text:
            raise Error(f"Write an attribute as NAME=VALUE, and not {quoted(text)}.")
    return dict(text.split("=", 1) for text in texts) if texts else None
