"""Say what a query means: in English, by example, and as a graph."""

import argparse

from pptpp.cli.calendar_options import calendar_from
from pptpp.cli.model_options import add_model_argument, load_model
from pptpp.cli.outputs import check_outputs
from pptpp.cli.plot_options import add_plot_option, save_plot
from pptpp.cli.query_options import add_scope_option
from pptpp.errors import Error

HINT = 'The form is pptpp explain "QUERY" [MODEL]; see pptpp explain --help.'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY|FILE.pq", help="a query, or a file of them")
    add_model_argument(parser, optional=True)
    add_scope_option(parser)
    add_plot_option(parser, "the graph")


def run(args: argparse.Namespace) -> None:
    from pptpp.api.explain import explain
    from pptpp.query import named_queries

    check_outputs(args)
    queries = named_queries(args.query) or {"": args.query}
    if args.plot and len(queries) > 1:
        raise Error(f"--plot draws one query, and {args.query} holds {len(queries)}.")
    model = load_model(args) if args.model else None
    for name, query in queries.items():
        explanation = explain(query, model, scope=args.scope, calendar=calendar_from(args))
        print(f"{name}: {explanation}\n" if name else explanation)
        save_plot(args.plot, explanation.plot)
