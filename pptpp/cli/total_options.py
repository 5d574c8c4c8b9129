"""The options of `ask` and `backtest` that only a total takes."""

import argparse
from collections.abc import Iterable
from typing import Any

from pptpp.errors import Error


def add_total_options(parser: argparse.ArgumentParser, *, splits: bool) -> None:
    """Add --arrivals and --widen; with `splits` also --arrival, --by and --every."""
    add = parser.add_argument_group("totals").add_argument
    add("--arrivals", metavar="DURATION", help="add the cases that open within this time")
    add("--widen", type=float, metavar="X", help="apply this widening, which a backtest gives")
    if splits:
        add(
            "--arrival", action="append", metavar="TIME", help="add one that opens then; repeatable"
        )
        add("--by", metavar="NAME", help="a total for each value of this attribute")
        add("--every", metavar="DURATION", help="a total for each period of the window")


def total_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as keywords of `ask` or `backtest`."""
    given = {name: vars(args).get(name) for name in ("arrivals", "by", "every", "widen")}
    if times := vars(args).get("arrival"):
        if args.arrivals is not None:
            raise Error("Give --arrivals with a duration, or --arrival with times, and not both.")
        given["arrivals"] = times
    return {name: value for name, value in given.items() if value is not None}


def refuse_for_a_total(args: argparse.Namespace, names: Iterable[str]) -> None:
    """Refuse the options with these names, which are about single cases."""
    for name in names:
        if vars(args)[name] is not None:
            raise Error(f"A total takes no --{name.replace('_', '-')}. Leave it out.")
