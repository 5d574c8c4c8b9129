"""The query language: text → syntax tree → decomposition graph.

A query is text, or the same thing built from the names here:

>>> print(N("a", 100) == 50)
N(a, 100) = 50
>>> compiled = compile_query("N(a, 100) = 50", ["a", "b"], unit=None, timed=False, ends=False)
>>> compiled.graph.size  # for 10²⁹ product sets
2602
"""

from pptpp.query.automaton.graph import Graph
from pptpp.query.calendar import Calendar
from pptpp.query.compiled import Compiled, Contrast, Plan, PlannedEvent, Total
from pptpp.query.compiling import QueryLike, compile_plan, compile_query, single
from pptpp.query.syntax.building import (
    E,
    N,
    P,
    T,
    X,
    attribute,
    coalesce,
    date,
    do,
    end,
    every,
    marks,
    median,
    never,
    quantile,
    tau,
    total,
)
from pptpp.query.syntax.parsing import named_queries, parse, read_queries
from pptpp.query.windows import window_of, with_window

__all__ = [
    "Calendar",
    "Compiled",
    "Contrast",
    "E",
    "Graph",
    "N",
    "P",
    "Plan",
    "PlannedEvent",
    "QueryLike",
    "T",
    "Total",
    "X",
    "attribute",
    "coalesce",
    "compile_plan",
    "compile_query",
    "date",
    "do",
    "end",
    "every",
    "marks",
    "median",
    "named_queries",
    "never",
    "parse",
    "quantile",
    "read_queries",
    "single",
    "tau",
    "total",
    "window_of",
    "with_window",
]
