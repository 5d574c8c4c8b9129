"""Show which events, attributes and silence move the answer to a query."""

import argparse

from pptpp.cli.history_options import add_history_options, answer_unit, check_history, history_from
from pptpp.cli.log_options import add_log_options
from pptpp.cli.model_options import add_model_argument, load_model
from pptpp.cli.outputs import check_table
from pptpp.cli.plot_options import add_plot_option, save_plot
from pptpp.cli.query_options import add_query_options, attributes_from, query_options
from pptpp.errors import Error
from pptpp.units import SECONDS

HINT = 'The form is pptpp why MODEL "QUERY" --log LOG --case ID; see pptpp why --help.'


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("query", metavar="QUERY", help="a probability, a mean or a quantile")
    add_history_options(parser)
    add_query_options(parser)
    parser.add_argument("--top", type=int, metavar="N", help="each case's largest changes only")
    parser.add_argument("--events", type=int, metavar="N", help="the latest go one by one")
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument("--answer-unit", choices=list(SECONDS), help="default: that of --unit")
    output.add_argument("-o", "--output", metavar="FILE", help="a .csv, .xlsx, .parquet or .json")
    add_plot_option(output, "the changes on one case's timeline")
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from pptpp import plots
    from pptpp.api.why import why
    from pptpp.api.why.table import COLUMNS
    from pptpp.cli.reason_list import reason_list
    from pptpp.output.tables import json_text, write_table

    check_history(args)
    if args.plot and args.log is not None and args.case is None:
        raise Error("--plot draws one case. Pick it with --case.")
    check_table(args, "a table of reasons", lambda names: names - {"case"} == set(COLUMNS))
    model, attributes = load_model(args), attributes_from(args)
    options = query_options(args) | {name: getattr(args, name) for name in ("now", "top", "events")}
    unit, history = answer_unit(args, model), history_from(args, model, attributes or ())
    table = why(model, args.query, history, attributes=attributes, unit=unit, **options)
    if args.output:
        write_table(table, args.output)
        print(f"Wrote {len(table):,} row{'s' * (len(table) != 1)} to {args.output}.")
    else:
        print(json_text(table) if args.json else reason_list(table, unit))
    if len(table) and table["error"].notna().all():
        raise Error(f"No case could be answered. The first: {table['error'].iloc[0]}")
    save_plot(args.plot, lambda: plots.why(table))
