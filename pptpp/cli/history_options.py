"""The options that say which cases `ask` and `why` are about."""

import argparse
from collections.abc import Iterable
from typing import Any

from pptpp.cli.log_options import read_log_from
from pptpp.cli.query_options import add_set_option
from pptpp.errors import Error


def add_history_options(parser: argparse.ArgumentParser) -> None:
    """Add --log, --case, --open, --text, --now and --set."""
    parser.add_argument("--log", metavar="LOG", help="answer for each case of this log")
    parser.add_argument("--case", metavar="ID", help="answer for this case of the log alone")
    parser.add_argument("--open", action="store_true", help="keep only the cases that are running")
    parser.add_argument("--text", help="the history of a model of text")
    parser.add_argument("--now", metavar="TIME", help="default: when watching stopped")
    add_set_option(parser)


def check_history(args: argparse.Namespace) -> None:
    """Refuse those of them that do not go together."""
    if args.case is not None and args.log is None:
        raise Error("--case picks a case from a log. Name the log with --log.")
    if args.log_attributes and args.log is None:
        raise Error("--attributes names columns of a --log. Give a value with --set NAME=VALUE.")
    if args.text is not None and args.log is not None:
        raise Error("Give the history with --text or with --log, and not both.")
    if args.open and (args.log is None or args.case is not None):
        raise Error("--open picks the open cases of a --log, without --case.")


def history_from(args: argparse.Namespace, model: Any, known: Iterable[str]) -> Any:
    """The `history` of `ask`. A log need not have the attributes that are `known`."""
    from pptpp.api.situations import OneCase, still_open

    if args.log is None:
        return None if args.text is None else model.split(args.text)
    log = read_log_from(args.log, args, model, known)
    if args.open:
        log = log.take(still_open(model, log, args.now))
    return log if args.case is None else OneCase(log, args.case)


def answer_unit(args: argparse.Namespace, model: Any) -> str | None:
    """--unit also says how the log's numbers are read, which one who wants days may not intend."""
    unit, known = args.log_unit, model.conventions.reading.get("unit")
    numbers = args.log is not None and not model.conventions.dated
    if numbers and unit and known and unit != known and not args.answer_unit:
        raise Error(
            f"The model reads a log's numbers in {known}. For answers in {unit}, give "
            f"--answer-unit {unit} in place of --unit. If this log counts in {unit}, give both."
        )
    return args.answer_unit or unit
