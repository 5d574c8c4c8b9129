"""Answer each changed history, and set it beside the answer for the history as it is."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pptpp.api.arguments import BUDGET_FOR_ONE, check_budget, check_count, check_seed, sites_of
from pptpp.api.compile import compile_for
from pptpp.api.deadlines import situate_for
from pptpp.api.present import present_of
from pptpp.api.why.changes import MOST_EVENTS, Change, Changer
from pptpp.api.why.likelihood import unlikely
from pptpp.api.why.table import failure, row_of, table_of
from pptpp.display.progress import share_bar
from pptpp.engines import Engine
from pptpp.engines.comparing import Comparer
from pptpp.errors import Error
from pptpp.protocol import Model, Sites
from pptpp.query import Compiled, Contrast, named_queries
from pptpp.query.syntax.rules import total_in
from pptpp.query.syntax.terms import tells_date
from pptpp.units import check_unit

# The defaults for one history, and for each case of a log.
_BUDGETS, _EVENTS, _TOP = (40_000, 2_000), (40, 15), 3
# So many histories are made and answered at once.
_CHUNK = 512


def why(
    model: Model,
    query: Any,
    history: Any = None,
    *,
    now: Any = None,
    scope: str | None = None,
    attributes: Mapping[str, Any] | None = None,
    top: int | None = None,
    events: int | None = None,
    engine: str | Engine = "auto",
    budget: int | None = None,
    seed: int | None = None,
    unit: str | None = None,
    calendar: Any = None,
) -> pd.DataFrame:
    """Which events, attributes and silence move the answer to `query`, which is one number.

    Args:
        top: keep each case's largest changes only: by default 3 for a log, and all for one history.
        events: so many of the latest events go one by one, and all earlier ones together: by
            default 40 for one history, and 15 for a log.
        budget: model calls for each changed history: by default 40,000 for one history and 2,000
            for a log, or 100,000 with latent sites.

    The other arguments are as for `ask`.

    Returns:
        A row for each event, then each attribute, then any silence. `change` is the answer
        `without` it, less its `value` as things are, and has a `stderr`. An attribute is set to
        its usual value. `unlikely` marks a changed history that the model can hardly believe.

    >>> from pptpp.models.helpdesk import Helpdesk
    >>> table = why(Helpdesk(), "X[1] = close", [(0, "open"), (1, "reply")], now=3, budget=2000)
    >>> table["reason"].tolist(), table["unlikely"].tolist()
    (['open', 'reply', 'silence of 2 h'], [True, False, False])
    """
    sites, seed = sites_of(model, may_fix=True), check_seed(seed)
    compiled, unit = _one_number(model, sites, query, scope, calendar), check_unit(unit)
    situation = situate_for(model, sites, [compiled], history, now, attributes)
    single = situation.single
    if single and situation.errors:
        raise Error(situation.errors[0])
    if budget is None:
        budget = BUDGET_FOR_ONE if sites.latent else _BUDGETS[not single]
    budget = check_budget(budget)
    events = _EVENTS[not single] if events is None else check_count(events, "events")
    top = (None if single else _TOP) if top is None else check_count(top, "top")

    changer = Changer.of(situation, compiled.setting.calendar)
    rows = [failure(case, reason) for case, reason in situation.errors.items()]
    # Histories of like length share a batch, so that little of it is padding.
    order = situation.log.lengths.argsort(kind="stable").tolist()
    by_case = [changer.changes(case, events) for case in order if case not in situation.errors]
    with share_bar("Changing histories", budget * sum(map(len, by_case))) as bar:
        comparer, done = Comparer(model, sites, compiled, engine, budget, seed, bar.update), 0
        for changes in _chunks(by_case, situation.log.lengths):
            rows += _rows(changer, comparer, changes, seed, single)
            done += budget * len(changes)
            bar.update(done - bar.n)
    return table_of(rows, changer, compiled.text, top, unit, single)


def _one_number(
    model: Model, sites: Sites, query: Any, scope: str | None, calendar: Any
) -> Compiled | Contrast:
    first, *others = (named_queries(query) or {"": query}).values()
    if others:
        raise Error(f"why explains one query, and {1 + len(others)} were given.")
    compiled = compile_for(model, sites, first, scope, calendar)
    if total := total_in(compiled.query):
        raise total.error("why explains each case's own answer. Leave out total(…).")
    if compiled.kind == "distribution":
        raise compiled.query.error("why needs one number. Put a bare term in median(…) or E[…].")
    if tells_date(compiled.query.subject):
        raise compiled.query.error("why takes one answer from another. Write T(…) for date(…).")
    return compiled


def _chunks(by_case: list[list[Change]], lengths: np.ndarray) -> Iterator[list[Change]]:
    """The changes of whole cases, in lots of bounded size."""
    chunk: list[Change] = []
    for changes in by_case:
        room = min(_CHUNK, MOST_EVENTS // max(lengths[changes[0].case], 1))
        if chunk and len(chunk) + len(changes) > room:
            yield chunk
            chunk = []
        chunk += changes
    if chunk:
        yield chunk


def _rows(
    changer: Changer, comparer: Comparer, changes: list[Change], seed: int, single: bool
) -> Iterator[dict[str, Any]]:
    made = [each for each in changes if not (each.hindrance or changer.is_usual(each))]
    changed = changer.apply(made)
    present = present_of(changed, np.arange(len(made)), seed)
    readings = dict(zip(made, comparer.read(present), strict=True))
    flags = dict(
        zip(made, unlikely(changed.model, changed.sites, present, made, seed), strict=True)
    )
    for change in changes:
        own = readings[Change(change.case)]
        if isinstance(own, Error):
            if single:
                raise own
            if change.kind is None:
                yield failure(change.case, str(own))
        elif change.kind is not None:
            without = Error(change.hindrance) if change.hindrance else readings.get(change, own)
            yield row_of(change, own, without, bool(flags.get(change)))
