"""What compiling a query gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pptpp.errors import Error
from pptpp.query.automaton.graph import Graph
from pptpp.query.automaton.outcomes import Measure
from pptpp.query.selecting import meets
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import may_be_missing


@dataclass(frozen=True)
class Compiled:
    """A query, ready for an engine.

    With a `total`, the `kind`, `level`, `measure` and `bounds` are those of what is asked of the
    total, and the `graph` is that of each case's part in it.
    """

    text: str
    scope: tree.Scope
    kind: tree.Kind
    level: float | None  # of a quantile
    conditional: bool
    measure: Measure
    bounds: tuple[float, float]  # the outcome lies within these for certain
    graph: Graph
    query: tree.Query
    plan: Plan | None = None
    total: Total | None = None

    @property
    def setting(self) -> Setting:
        return self.graph.setting

    @property
    def may_be_missing(self) -> bool:
        """Whether some futures give the term no value, as `max` of no events does."""
        return may_be_missing(self.query.subject)

    def condition_error(self) -> Error:
        """The error to raise when no future meets the condition and gives the term a value."""
        if self.may_be_missing and not self.conditional:
            return self.query.subject.error(
                "this is missing in every future, since no event has the value. "
                f"To count that as 0, write coalesce({self.query.subject}, 0)."
            )
        return (self.query.given or self.query).error(
            "this condition has probability zero, so there is no answer given it. "
            "Loosen the condition, or ask for its probability alone."
        )


@dataclass(frozen=True)
class PlannedEvent:
    """`time` is in the model's unit from now. `fields` has a number, or the index of a level.

    The `condition` has the query's scope. It holds if its graph's ending, at that time, accepts.
    """

    mark: int
    time: float
    fields: dict[str, float]
    condition: Compiled | None


@dataclass(frozen=True)
class Plan:
    """Planned `events` in order of time, and `factors` [marks] on the marks' intensities."""

    events: tuple[PlannedEvent, ...]
    factors: np.ndarray
    text: str


@dataclass(frozen=True)
class Total:
    """The sum over a log's cases of `each`: a mean or a probability, with the query's plan.

    A probability about the total asks that it meets all its `limits`: (relation, constant).
    """

    each: Compiled
    limits: tuple[tuple[str, float], ...]

    def holds(self, sums: np.ndarray) -> np.ndarray:
        """Whether each of `sums` meets the limits."""
        return meets(sums, self.limits)


@dataclass(frozen=True)
class Contrast:
    """The difference ("-") or the ratio ("/") of two probabilities or means."""

    text: str
    operator: str
    parts: tuple[Compiled, Compiled]
    query: tree.Query

    @property
    def scope(self) -> tree.Scope:
        return self.parts[0].scope

    @property
    def setting(self) -> Setting:
        return self.parts[0].setting

    @property
    def kind(self) -> tree.Kind:
        """It is one number, which need not lie between 0 and 1."""
        return "mean"
