"""A query read against a model: compiled for its engines, or observed as the model sees a log."""

from dataclasses import replace
from typing import Any

from pptpp.api.calendars import calendar_in
from pptpp.api.observe import Record
from pptpp.events import Log
from pptpp.events.batches import Batch
from pptpp.learning.fields.values import values_in
from pptpp.protocol import Model, Sites
from pptpp.query import Compiled, Contrast, Plan, QueryLike, compile_plan, compile_query
from pptpp.query.syntax import tree


def compile_for(
    model: Model, sites: Sites, query: QueryLike, scope: str | None = None, calendar: Any = None
) -> Compiled | Contrast:
    return compile_query(
        query,
        model.marks,
        unit=model.unit,
        timed=sites.timed,
        ends=sites.ends,
        scope=scope,
        fields=model.fields,
        calendar=calendar_in(model.conventions.zone, calendar),
    )


def cautions(model: Model, query: Compiled | Contrast) -> tuple[str, ...]:
    """A note for each mark that the query names and that came in batches in the training log."""
    named = {node.name for node in query.query.walk() if isinstance(node, tree.Mark)}
    batches = model.conventions.batches.items()
    return tuple(str(Batch(mark, *found)) for mark, found in batches if mark in named)


def plan_for(model: Model, sites: Sites, plan: QueryLike, calendar: Any = None) -> Plan:
    """A plan by itself, such as "remind at 2h"."""
    known: dict[str, Any] = {"unit": model.unit, "timed": sites.timed, "fields": model.fields}
    return compile_plan(
        plan, model.marks, calendar=calendar_in(model.conventions.zone, calendar), **known
    )


def record_for(model: Model, log: Log, query: QueryLike, **options: Any) -> Record:
    """`Record.of`, where the query may name any mark, field or level of the model."""
    seen = replace(log, fields=values_in(log, model.fields), field_kinds=dict(model.fields))
    return Record.of(seen, query, other_marks=model.marks, **options)
