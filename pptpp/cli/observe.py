"""Say what did happen: the value of a query, or a file of them, on each case of a log."""

import argparse

from pptpp.cli.calendar_options import calendar_from
from pptpp.cli.log_options import add_log_options, read_log_from
from pptpp.cli.outputs import check_table
from pptpp.cli.query_options import add_scope_option

_COLUMNS = ("case", "name", "query", "observed", "unit")
_SHOWN = ("case", "observed", "unit")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="the event log")
    parser.add_argument("query", metavar="QUERY", help="a query, or a .pq file of them")
    parser.add_argument("--now", metavar="TIME", help="default: the start of each case")
    add_scope_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write a .csv, .parquet or .json table"
    )
    add_log_options(parser)


def run(args: argparse.Namespace) -> None:
    import pandas as pd

    from pptpp.api.observe import fields_in, observe
    from pptpp.display.markup import visible
    from pptpp.display.tables import text_table
    from pptpp.output.tables import json_text, write_table
    from pptpp.query import named_queries
    from pptpp.query.compiling import as_query
    from pptpp.query.syntax.terms import is_time, tells_date

    check_table(args, "a table of observations", lambda found: {"observed"} < found <= {*_COLUMNS})
    named = named_queries(args.query)
    queries = {name: as_query(each) for name, each in (named or {"observed": args.query}).items()}
    args.log_fields = (
        args.log_fields or [name for q in queries.values() for name in fields_in(q)] or None
    )
    log = read_log_from(args.log, args)
    parts = []
    for name, query in queries.items():
        seen = observe(log, query, now=args.now, scope=args.scope, calendar=calendar_from(args))
        if not isinstance(seen, pd.Series):
            seen = pd.Series([seen], ["(all)"], object, name=str(query))
        unit = log.unit if is_time(query.subject) and not tells_date(query.subject) else None
        cells = seen.index, name, seen.name, seen.to_numpy(object), unit
        parts.append(pd.DataFrame(dict(zip(_COLUMNS, cells, strict=True))))
    table = pd.concat(parts).drop(columns=[] if named else "name")
    if args.output:
        write_table(table, args.output)
    elif args.json:
        print(json_text(table))
    else:
        columns = [
            {case: _text(value, unit) for case, value, unit in part[list(_SHOWN)].to_numpy()}
            for part in parts
        ]
        cases = dict.fromkeys(case for column in columns for case in column)
        rows = ([visible(case), *(column.get(case, "") for column in columns)] for case in cases)
        print(text_table(rows, ["case", *queries]))


def _text(value: object, unit: str | None) -> str:
    import pandas as pd

    from pptpp.display.markup import visible
    from pptpp.units import span_text

    if value is pd.NaT:
        return "never, or not known"
    if pd.isna(value):
        return "not known"
    if not isinstance(value, float):
        return visible(str(value))
    if value == float("inf"):
        return "never"
    return span_text(value, unit) if unit else f"{value:.7g}"
