"""Say what a query means: in English, by example, and as a graph."""

import argparse

from pptpp.cli.model_options import load_model
from pptpp.cli.outputs import check_outputs
from pptpp.cli.plot_options import add_plot_option, save_plot
from pptpp.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY|FILE.pq", help="a query, or a file of them")
    parser.add_argument("--model", help="check against a saved model, or module:Class for your own")
    parser.add_argument("--scope", choices=["future", "case"], help="where events are counted from")
    add_plot_option(parser, "the graph")
    parser.set_defaults(model_class=None, device=None)


def run(args: argparse.Namespace) -> None:
    from pptpp.api.explain import explain
    from pptpp.query import read_queries

    check_outputs(args)
    queries = read_queries(args.query) if args.query.lower().endswith(".pq") else {"": args.query}
    if args.plot and len(queries) > 1:
        raise Error(f"--plot draws one query, and {args.query} holds {len(queries)}.")
    model = load_model(args) if args.model else None
    for name, query in queries.items():
        explanation = explain(query, model, scope=args.scope)
        print(f"{name}: {explanation}\n" if name else explanation)
        save_plot(args.plot, explanation.plot)
