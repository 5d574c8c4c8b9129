"""The query language: text → syntax tree → decomposition graph.

>>> compiled = compile_query("N(a, 100) = 50", ["a", "b"], unit=None, timed=False, ends=False)
>>> compiled.graph.size  # for 10²⁹ product sets
2602
"""

from pptpp.query.compiling import Compiled, QueryLike, compile_query
from pptpp.query.graph import Graph
from pptpp.query.parsing import parse, read_queries

__all__ = ["Compiled", "Graph", "QueryLike", "compile_query", "parse", "read_queries"]
