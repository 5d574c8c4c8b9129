"""Say what a query means: in English, by example, and as a graph."""

import argparse
from pathlib import Path

from pptpp.atomic import replacing
from pptpp.cli.evaluate import PICTURES
from pptpp.cli.model_options import load_model
from pptpp.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY|FILE.pq", help="a query, or a file of them")
    parser.add_argument("--model", help="check against a saved model, or module:Class for your own")
    parser.add_argument("--scope", choices=["future", "case"], help="where events are counted from")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the graph here")
    parser.set_defaults(model_class=None, device=None)


def run(args: argparse.Namespace) -> None:
    from pptpp.explaining import explain
    from pptpp.query import read_queries

    if args.plot and args.plot.suffix.lower() not in PICTURES:
        raise Error(f"{args.plot}: a plot's name must end in one of {', '.join(PICTURES)}.")
    queries = read_queries(args.query) if args.query.lower().endswith(".pq") else {"": args.query}
    if args.plot and len(queries) > 1:
        raise Error(f"--plot draws one query, and {args.query} holds {len(queries)}.")
    model = load_model(args) if args.model else None
    for name, query in queries.items():
        explanation = explain(query, model, scope=args.scope)
        print(f"{name}: {explanation}\n" if name else explanation)
    if args.plot:
        from matplotlib import pyplot

        pyplot.switch_backend("agg")
        with replacing(args.plot) as file:
            explanation.plot()
            pyplot.savefig(file, format=args.plot.suffix[1:].lower(), dpi=150)
