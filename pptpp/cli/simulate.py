"""Draw new cases from a model, or futures of one case."""

import argparse
import contextlib
import sys
from pathlib import Path

from pptpp.cli.calendar_options import add_calendar_options, calendar_from
from pptpp.cli.model_options import add_model_argument, load_model, plain_warnings
from pptpp.cli.outputs import check_table
from pptpp.cli.plot_options import add_plot_option, save_plot
from pptpp.cli.query_options import add_set_option, attributes_from
from pptpp.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("-n", "--cases", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument(
        "--until", metavar="TIME", help="stop here: a date, a time from the start, or a count"
    )
    parser.add_argument("--log", metavar="LOG", help="continue a case of this log")
    parser.add_argument("--case", metavar="ID", help="that case, if the log has several")
    parser.add_argument("--now", metavar="TIME", help="default: when watching stopped")
    parser.add_argument("--given", metavar="FORMULA", help="draw only cases in which this holds")
    parser.add_argument("--budget", type=float, metavar="N", help="model calls for finding them")
    parser.add_argument("--do", metavar="PLAN", help='a plan to follow, such as "remind at 2h"')
    add_set_option(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same cases")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a .csv, .parquet or .json file (default: print CSV)"
    )
    add_plot_option(parser, "timelines of the first cases, or the commonest routes --given")
    add_calendar_options(parser)


def run(args: argparse.Namespace) -> None:
    from pptpp import plots
    from pptpp.api.calendars import attributes_read
    from pptpp.api.simulate import simulate
    from pptpp.learning.reading import as_log
    from pptpp.output.tables import csv_text, write_table

    # Nothing in a file tells a simulated log from a real one.
    check_table(args, "replaced, since it may be a real log", lambda columns: False)
    until = args.until
    with contextlib.suppress(TypeError, ValueError):
        until = float(until)
    if args.case is not None and args.log is None:
        raise Error("--case picks a case from a log. Name the log with --log.")
    model, attributes, history = load_model(args), attributes_from(args), None
    if args.log is not None:
        needed = set(attributes_read(args.given) if args.given else ()) - set(attributes or ())
        history = as_log(model, Path(args.log), list(attributes or ()), needed)
        history = history if args.case is None else history.select(args.case)
    options = {name: getattr(args, name) for name in ("now", "given", "do", "budget", "seed")}
    options |= {"history": history, "attributes": attributes, "calendar": calendar_from(args)}
    with plain_warnings():
        log = simulate(model, args.cases, until=until, **options)
    if args.output:
        write_table(log.to_frame(), args.output)
    else:
        sys.stdout.buffer.write(csv_text(log.to_frame()).encode())
    save_plot(args.plot, lambda: plots.routes(log) if args.given else plots.timelines(log))
