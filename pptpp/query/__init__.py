"""The query language: text → syntax tree → decomposition graph.

A query is text, or the same thing built from the names here:

>>> print(N("a", 100) == 50)
N(a, 100) = 50
>>> compiled = compile_query("N(a, 100) = 50", ["a", "b"], unit=None, timed=False, ends=False)
>>> compiled.graph.size  # for 10²⁹ product sets
2602
"""

from pptpp.query.automaton.graph import Graph
from pptpp.query.compiling import Compiled, QueryLike, compile_query
from pptpp.query.syntax.building import (
    E,
    N,
    P,
    T,
    X,
    end,
    every,
    marks,
    median,
    never,
    quantile,
    tau,
)
from pptpp.query.syntax.parsing import named_queries, parse, read_queries

__all__ = [
    "Compiled",
    "E",
    "Graph",
    "N",
    "P",
    "QueryLike",
    "T",
    "X",
    "compile_query",
    "end",
    "every",
    "marks",
    "median",
    "named_queries",
    "never",
    "parse",
    "quantile",
    "read_queries",
    "tau",
]
