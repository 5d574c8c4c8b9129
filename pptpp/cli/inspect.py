"""Show what was understood of a log, before anything is fitted."""

import argparse

from pptpp.cli.log_options import add_log_options, read_log_from


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="the event log")
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from pptpp.events import inspect

    print(inspect(read_log_from(args.log, args)))
