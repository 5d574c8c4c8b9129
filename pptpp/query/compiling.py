"""From a query and what is known of a model to the graph that engines run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pptpp.errors import Error
from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.minimising import complete_if_small
from pptpp.query.automaton.outcomes import Machine, Measure
from pptpp.query.setting import Setting, settle_scope
from pptpp.query.syntax import tree
from pptpp.query.syntax.building import Expression
from pptpp.query.syntax.parsing import parse

QueryLike = str | tree.Node | Expression


@dataclass(frozen=True)
class Compiled:
    """A query, ready for an engine."""

    text: str
    scope: tree.Scope
    kind: tree.Kind
    level: float | None  # of a quantile
    conditional: bool
    measure: Measure
    bounds: tuple[float, float]  # the outcome lies within these for certain
    graph: Graph
    query: tree.Query

    def condition_error(self) -> Error:
        """The error to raise when the condition turns out to have probability zero."""
        return (self.query.given or self.query).error(
            "this condition has probability zero, so there is no answer given it. "
            "Loosen the condition, or ask for its probability alone."
        )


def as_query(query: QueryLike) -> tree.Query:
    """The syntax tree of `query`, checked, and with places for errors to point at."""
    if isinstance(query, tree.Query) and query.at:
        return query
    if not isinstance(query, QueryLike):
        raise Error(f'A query is text such as "τ(a) < τ(b)", not a {type(query).__name__}.')
    return parse(str(query))


def compile_query(
    query: QueryLike,
    marks: Sequence[str],
    *,
    unit: str | None,
    timed: bool,
    ends: bool,
    scope: str | None = None,
) -> Compiled:
    """Compile `query` for a model with these marks and unit, and a gap or an end site or neither.

    >>> graph = compile_query("τ(a) < τ(b)", "abc", unit=None, timed=False, ends=False).graph
    >>> graph.size, graph.value[graph.next[graph.start, :2]].tolist()
    (3, [1.0, 0.0])
    """
    parsed = as_query(query)
    settled_scope = settle_scope(parsed, scope)
    setting = Setting(parsed, marks, unit=unit, timed=timed, ends=ends)
    machine = Machine(parsed, setting)
    graph = Graph(machine, marks)
    endless = graph.measure == "number" and machine.bounds[1] == math.inf and not parsed.given
    if not endless or graph.decided[graph.start]:
        complete_if_small(graph)
    return Compiled(
        text=query.strip() if isinstance(query, str) else str(parsed),
        scope=settled_scope,
        kind=parsed.kind,
        level=parsed.level,
        conditional=parsed.given is not None,
        measure=machine.reading.measure,
        bounds=machine.bounds,
        graph=graph,
        query=parsed,
    )
