"""Where a log's cases stand on the calendar, and which numbers are their own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pptpp.errors import Error
from pptpp.events import Log, clock
from pptpp.events.values.zones import offsets_at, zone_named
from pptpp.events.zones import zone_of
from pptpp.query import Calendar, named_queries
from pptpp.query.compiling import as_query
from pptpp.query.deadlines import Facts, attributes_in


def attributes_read(query: Any) -> list[str]:
    """The attributes that a query, or a file or dict of them, reads of each case."""
    queries = (named_queries(query) or {"": query}).values()
    return list(dict.fromkeys(name for each in queries for name in attributes_in(as_query(each))))


def calendar_in(zone: str | None, given: Any) -> Calendar:
    """A user's `Calendar`, a dict of its keywords or None, on the clock of `zone`."""
    if isinstance(given, Mapping) and set(given) <= {"hours", "days", "holidays"}:
        given = Calendar(**given)
    if not isinstance(given, Calendar | None):
        raise Error(
            'calendar is a pptpp.Calendar, or a dict with any of "hours", "days" and "holidays", '
            f"not {given!r}."
        )
    return replace(given or Calendar(), zone=zone_named(zone) if zone else None)


def facts_of(
    log: Log,
    elapsed: Any,
    calendar: Calendar,
    names: Iterable[str] = (),
    given: Mapping[str, Any] | None = None,
) -> Facts:
    """For a query that counts from `elapsed` after each case's start, and reads these attributes.

    Attributes that are `given` hold for all cases, in place of the log's.
    """
    columns = {**log.attributes, **(given or {})}
    attributes = {
        name: pd.to_numeric(
            pd.Series(columns.get(name), range(len(log)), object), errors="coerce"
        ).to_numpy(float)
        for name in names
    }
    if not log.dated:
        return Facts(np.full(len(log), np.nan), attributes)
    moments = clock.at(log, np.arange(len(log)), np.nan_to_num(elapsed) + np.zeros(len(log)))
    if (zone := zone_of(log)) is None:
        return Facts(calendar.moment(moments), attributes)
    if calendar.zone is None:
        moments = moments + offsets_at(moments, zone).astype("m8[m]")
    return Facts(clock.as_number(moments), attributes)
