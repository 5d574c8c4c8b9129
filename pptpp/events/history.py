"""One history, typed as a list, as a log of one running case."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pptpp.errors import Error, quoted, suggestion
from pptpp.events import clock
from pptpp.events.log import Finishing, Log
from pptpp.events.read.formats.lists import field_columns, is_pair, without_fields
from pptpp.events.read.variables import Variable, Wanted, read_variable
from pptpp.events.values.table import BadValue, as_text, to_arrow
from pptpp.events.values.times import Times, read_times
from pptpp.units import convert


def history_log(
    history: Iterable[Any] | None,
    now: Any = None,
    *,
    unit: str | None = None,
    opens_with_event: bool = True,
    closing: Iterable[str] = (),
    finishing: Finishing | None = None,
    fields: Mapping[str, Wanted] | None = None,
) -> Log:
    """A one-case log whose `watched[0]` is the time from the case's start to `now`.

    `history` holds `(time, mark)` pairs or marks alone, each perhaps followed by a dict of its
    fields; text is a list of characters. The keywords are the model's. Numbers are in `unit` and
    count from the case's start, which is the first event if `opens_with_event`. No `now` means the
    last event. An empty history gives an empty case that has times.

    >>> history_log([(0, "open"), (1.5, "reply")], now=4).watched
    array([4.])
    """
    if history is not None and not isinstance(history, Iterable):
        raise Error(f"A history is a list of (time, mark), a list of marks or a log: {history!r}.")
    given = [] if history is None else list(map(without_fields, history))
    events = [event for event, _ in given]
    timed = not events or is_pair(events[0])
    for number, event in enumerate(events, 1):
        if is_pair(event) != timed or (not timed and not np.isscalar(event)):
            kind = "a pair (time, mark)" if timed else "a mark"
            if isinstance(event, tuple | list) and len(event) == 3:
                kind = '(time, mark, {"name": value})'
            raise Error(f"Event {number} of the history is {event!r}, where {kind} is needed.")
    texts = as_text(to_arrow([event[1] for event in events] if timed else events)).to_pylist()
    if None in texts:
        raise Error(f"Event {texts.index(None) + 1} of the history has no mark.")
    marks, mark = np.unique(np.array(texts, dtype=object), return_inverse=True)
    log = Log.from_arrays(
        [len(events)],
        mark,
        list(marks),
        opens_with_event=opens_with_event,
        closing=tuple(closing),
        finishing=finishing,
    )
    found = _fields([carried for _, carried in given], fields or {})
    values = {name: each.values for name, each in found.items()}
    log = replace(log, fields=values, field_kinds={name: each.kind for name, each in found.items()})
    if timed:
        log = _with_times(log, [event[0] for event in events], now, unit)
    if now is None:
        return log.cut(log.last)
    elapsed = log.elapsed(now)
    if not elapsed[0] >= log.last[0]:
        before = f"the history's last event, at {events[-1][0]}" if events else "the case's start"
        raise Error(f"now is {now}, which is before {before}. A history holds only the past.")
    return log.cut(elapsed)


def _fields(carried: list[Mapping[Any, Any]], known: Mapping[str, Wanted]) -> dict[str, Variable]:
    for number, fields in enumerate(carried, 1):
        for name in (str(name) for name in fields if name not in known):
            has = f"It has {', '.join(map(quoted, known))}." if known else "It has none."
            raise Error(
                f"Event {number} of the history has the field {quoted(name)}, which the model "
                f"lacks.{suggestion(name, known)} {has}"
            )
    columns, found = field_columns(carried), {}
    for name, wanted in known.items():
        written = to_arrow(columns.get(name, [None] * len(carried)))
        try:
            found[name] = read_variable(written, wanted, name=name)
        except BadValue as bad:
            place = f"Event {bad.row + 1} of the history, field {quoted(name)}"
            raise Error(f"{place}: {bad.problem}") from None
    return found


def _with_times(log: Log, given: list[Any], now: Any, unit: str | None) -> Log:
    if not given:
        begun = _read([now], unit, "now") if now is not None else None
        # A new case that is asked about at a date starts at that date.
        times = begun if begun and begun.dated else Times(np.zeros(1), "plain numbers")
    else:
        times = _read(given, unit, "Event {} of the history")
    values = times.values
    if times.unit and unit:
        values = values * convert(1.0, times.unit, unit)
    falls = np.flatnonzero(values[1:] < values[:-1])
    if len(falls):
        at = int(falls[0])
        raise Error(
            f"The history is not in order of time: event {at + 2}, at {given[at + 1]}, comes "
            f"after event {at + 1}, at {given[at]}."
        )
    if not times.dated and values[0] < 0:
        raise Error(f"The history has the time {given[0]}, but times count from a start at 0.")
    if times.dated and given and not log.opens_with_event:
        raise Error(
            "This model's cases start before their first event, and dates do not say when. Give "
            "times as numbers since the start, or a log that was read with start=."
        )
    origin = values[:1] if log.opens_with_event or times.dated else np.zeros(1)
    offset = times.utc_offset
    return replace(
        log,
        time=clock.since(values[: len(given)], origin, unit),
        unit=unit,
        origin=origin,
        utc_offset=None if offset is None else offset[:1].astype("m8[m]").astype("m8[s]"),
        epoch=times.epoch,
    )


def _read(given: list[Any], unit: str | None, place: str) -> Times:
    try:
        # No case lasts the 36,000 years that a count from 1970 would mean in hours.
        times = read_times(to_arrow(given), epochs=unit == "h")
    except BadValue as bad:
        raise Error(f"{place.format(bad.row + 1)}: {bad.problem}") from None
    if times.missing.any():
        row = int(times.missing.argmax())
        raise Error(f"{place.format(row + 1)} has the time {given[row]}, which is not a time.")
    if unit is None and (times.dated or times.unit):
        raise Error(
            f"{place.format(1)} has the time {given[0]}, but the model counts time in plain "
            "numbers without a unit. Give numbers since the case's start."
        )
    return times
