"""What `ask` adds for queries that read a case's date or its attributes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pptpp.api.calendars import facts_of
from pptpp.api.situations import Situation, situate
from pptpp.engines.replying import Reply
from pptpp.errors import Error
from pptpp.estimates.dates import as_date
from pptpp.protocol import Model, Sites
from pptpp.query import Compiled, Contrast
from pptpp.query.deadlines import Facts, attributes_in, dates, faults, needs_facts
from pptpp.query.syntax.rules import total_in
from pptpp.query.syntax.terms import tells_date


def situate_for(
    model: Model,
    sites: Sites,
    queries: Sequence[Compiled | Contrast],
    history: Any,
    now: Any,
    attributes: Mapping[str, Any] | None,
    *,
    apart: bool = False,
) -> Situation:
    """`situate`, with the `facts` that `queries` read. A case that lacks one has an error.

    If the queries are answered `apart`, it has one only if it suits none; see `by_the_calendar`.
    """
    names = list(dict.fromkeys(name for each in queries for name in attributes_in(each.query)))
    given = attributes if isinstance(attributes, Mapping) else {}
    if names and given and model.conventions.fitted:
        # The query may read an attribute that the model does not.
        unknown = set(names) - {each.name for each in model.conventions.attributes}
        attributes = {name: value for name, value in given.items() if name not in unknown} or None
    needed = [name for name in names if name not in given]
    situation = situate(model, sites, history, now, attributes, needed)
    # A total's periods may be months, whatever its own window is.
    if not any(needs_facts(each.query) or total_in(each.query) for each in queries):
        return situation
    log, calendar = situation.log, queries[0].setting.calendar
    elapsed = np.where(np.isnan(situation.elapsed), log.last, situation.elapsed)
    facts = facts_of(log, 0.0, calendar, names, given).packed("case")
    facts |= facts_of(log, elapsed, calendar).packed("future")
    found = [faults(each.query, Facts.unpacked(facts, each.scope)) for each in queries]
    errors = {
        case: why
        for own in found
        for case, why in own.items()
        if not apart or all(case in other for other in found)
    }
    return replace(situation, facts=facts, errors=errors | situation.errors)


def by_the_calendar(
    situation: Situation,
    queries: Sequence[Compiled | Contrast],
    replies: Iterable[tuple[int, int, Reply]],
) -> Iterator[tuple[int, int, Reply]]:
    """`replies`, with an error where a case lacks what a query reads, and dates told as such."""
    if not situation.facts:
        yield from replies
        return
    facts = [Facts.unpacked(situation.facts, each.scope) for each in queries]
    refused = [faults(each.query, own) for each, own in zip(queries, facts, strict=True)]
    zeros = {
        index: dates(each.setting, facts[index].zero, np.zeros(len(situation.log)))
        for index, each in enumerate(queries)
        if tells_date(each.query.subject)
    }
    for case, index, reply in replies:
        if case in refused[index] and case not in situation.errors:
            reply = Error(refused[index][case])
        elif index in zeros and not isinstance(reply, Error):
            reply = as_date(reply, zeros[index][case])
        yield case, index, reply
