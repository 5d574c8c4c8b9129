"""Show what was understood of a log, before anything is fitted."""

import argparse

from pptpp.cli.log_options import add_log_options, read_log_from
from pptpp.cli.outputs import check_outputs
from pptpp.cli.plot_options import add_plot_option, save_plot


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="the event log")
    add_plot_option(parser, "timelines of the first cases")
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from pptpp import plots
    from pptpp.events import inspect

    check_outputs(args)
    log = read_log_from(args.log, args)
    print(inspect(log))
    save_plot(args.plot, lambda: plots.timelines(log))
