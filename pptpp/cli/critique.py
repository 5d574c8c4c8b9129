"""List the queries on which a model is not true to a log, and say whether the log has drifted."""

import argparse

from pptpp.cli.log_options import add_log_options, read_log_from
from pptpp.cli.model_options import add_model_argument, load_model, plain_warnings
from pptpp.cli.outputs import check_table
from pptpp.cli.plot_options import add_plot_option, save_plot


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("log", metavar="LOG", help="the cases to check it against")
    parser.add_argument(
        "--budget", type=float, metavar="N", help="events to draw (default: 200,000)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print JSON")
    add_plot_option(output, "what happened against the model's probabilities")
    output.add_argument("-o", "--output", metavar="FILE", help="every query, or an .html page")
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    from pptpp import plots
    from pptpp.api.critique import critique
    from pptpp.api.critique.report import COLUMNS
    from pptpp.cli.reports import critique_report
    from pptpp.output.tables import json_text, write_report

    check_table(args, "a critique", set(COLUMNS).__eq__, page=True)
    model = load_model(args)
    log = read_log_from(args.log, args, model)
    with plain_warnings():
        result = critique(model, log, budget=args.budget, seed=args.seed)
    print(json_text(result.parts()) if args.json else result)
    if args.output:
        write_report(result, lambda: critique_report(args, model, log, result), args.output)
    save_plot(args.plot, lambda: plots.misses(result))
