"""Draw new cases from a model."""

import argparse
import contextlib
import sys

from pptpp.cli.model_options import add_model_argument, load_model
from pptpp.cli.outputs import check_table
from pptpp.cli.plot_options import add_plot_option, save_plot
from pptpp.cli.query_options import add_set_option, attributes_from


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("-n", "--cases", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument(
        "--until", metavar="TIME", help="stop here: a date, a time from the start, or a count"
    )
    parser.add_argument("--do", metavar="PLAN", help='a plan to follow, such as "remind at 2h"')
    add_set_option(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same cases")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a .csv, .parquet or .json file (default: print CSV)"
    )
    add_plot_option(parser, "timelines of the first cases")


def run(args: argparse.Namespace) -> None:
    from pptpp import plots
    from pptpp.api.simulate import simulate
    from pptpp.output.tables import csv_text, write_table

    # Nothing in a file tells a simulated log from a real one.
    check_table(args, "replaced, since it may be a real log", lambda columns: False)
    until = args.until
    with contextlib.suppress(TypeError, ValueError):
        until = float(until)
    attributes = attributes_from(args)
    log = simulate(
        load_model(args), args.cases, until=until, attributes=attributes, do=args.do, seed=args.seed
    )
    if args.output:
        write_table(log.to_frame(), args.output)
    else:
        sys.stdout.buffer.write(csv_text(log.to_frame()).encode())
    save_plot(args.plot, lambda: plots.timelines(log))
