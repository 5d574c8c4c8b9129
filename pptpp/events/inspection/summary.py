"""`inspect`: what was understood of a log, before anything is fitted to it."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from pptpp.display.markup import untypeset, visible
from pptpp.display.tables import text_table
from pptpp.errors import Error, quoted
from pptpp.events import clock
from pptpp.events.fields import has_value
from pptpp.events.inspection.leaks import leaks
from pptpp.events.inspection.spare import spare_columns, uses
from pptpp.events.log import Log
from pptpp.events.read.names import listed
from pptpp.events.read.reading import read_log
from pptpp.events.values.bins import is_bin
from pptpp.events.watching.report import described, reopening
from pptpp.units import span_text

_SHOWN_MARKS = 30
_MARK_COLUMNS = ("mark", "events", "cases", "last in")


@dataclass(frozen=True, repr=False)
class Inspection:
    """A summary that prints as text and shows as a table in a notebook.

    Attributes:
        facts: each heading with its line of text.
        marks: each mark with its number of events, of cases that have it, and of cases that end
            with it; commonest first, or bins by their values.
        unfinished: how many cases are open.
        notes: what deserves a second look.
    """

    facts: dict[str, str]
    marks: list[tuple[str, int, int, int]]
    unfinished: int
    notes: list[str]

    def __repr__(self) -> str:
        marks = text_table(self._mark_rows(), _MARK_COLUMNS, right=_MARK_COLUMNS[1:])
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return "\n\n".join([text_table(self.facts.items()), marks, notes]).rstrip()

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str = "td") -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        facts = "".join(row(fact) for fact in self.facts.items())
        marks = row(_MARK_COLUMNS, "th") + "".join(map(row, self._mark_rows()))
        notes = "".join(f"<p><b>Note:</b> {html.escape(note)}</p>" for note in self.notes)
        return untypeset(f"<table>{facts}</table><table>{marks}</table>{notes}")

    def _mark_rows(self) -> list[tuple[str, ...]]:
        rows = [(visible(m[0]), *(f"{n:,}" for n in m[1:])) for m in self.marks[:_SHOWN_MARKS]]
        more = len(self.marks) - _SHOWN_MARKS
        return [*rows, (f"and {more:,} more", "", "", "")] if more > 0 else rows


def inspect(log: Any, **options: Any) -> Inspection:
    """Summarise a log, or anything that `read_log` reads with these `options`.

    >>> inspect([[(0, "open"), (0, "tag"), (3, "close")]], unit="h").facts["ties"]
    '1 (50% of gaps); the clock ticks every 3 h'
    """
    if not isinstance(log, Log):
        log = read_log(log, **options)
    elif options:
        raise Error(f"This log has been read already, so {', '.join(options)} cannot apply to it.")
    if not len(log):
        raise Error("This log has no cases.")
    last = log.last_mark[log.lengths > 0]
    size = len(log.marks)
    pairs = np.sort(log.case * size + log.mark)
    having = pairs[np.diff(pairs, prepend=-1) > 0] % max(size, 1)
    counts = [np.bincount(codes, minlength=size).tolist() for codes in (log.mark, having, last)]
    marks = list(zip(log.marks, *counts, strict=True))
    if not all(map(is_bin, log.marks)):
        marks.sort(key=lambda row: -row[1])
    unfinished = int((~log.finished).sum()) * log.can_end
    sample = log.provenance.sample if log.provenance else None
    spare = spare_columns(sample)
    told = leaks(log, spare)
    facts = dict(_facts(log)) | dict(_variables(log))
    roles = {name: role for name, role in uses(spare, sample) if name not in told}
    for role in ("field", "attribute"):
        if names := [name for name in roles if roles[name] == role]:
            facts[f"could be {role}s"] = listed(names)
    return Inspection(facts, marks, unfinished, [*_notes(log), *_warnings(log, told)])


def _facts(log: Log) -> Iterator[tuple[str, str]]:
    if read := log.provenance:
        yield "source", read.source
        if read.encoding:
            yield "encoding", read.encoding
        chosen = (
            f"{role} {quoted(name)}" if name else f"no {role}"
            for role, name in read.columns.items()
        )
        yield "columns", ", ".join(chosen)
        if read.unused:
            yield "unused", listed(read.unused)
        if read.time_format:
            yield "time format", _spelling(log, read.time_format)
    lengths = log.lengths
    each = f"; {lengths.mean():,.2f} a case, from {lengths.min():,} to {lengths.max():,}"
    yield "cases", f"{len(log):,}"
    yield (
        "events",
        (f"{len(log.mark):,}" + (each if len(log) > 1 else "")),
    )
    yield "marks", f"{len(log.marks):,}"
    if log.time is not None:
        yield (
            "period",
            f"{clock.written(log, log.origin.min())} to {clock.written(log, log.latest)}",
        )
        yield "durations", _spread(log.last, log.unit)
        gaps = log.scored_gaps
        if gaps.any():
            yield "gaps", _spread(gaps[gaps > 0], log.unit)
        tick = f"the clock ticks every {span_text(log.resolution, log.unit)}"
        zero = int((gaps == 0).sum())
        yield "ties", f"{zero:,} ({zero / len(gaps):.0%} of gaps); {tick}" if zero else "none"
    yield from described(log).items()


def _variables(log: Log) -> Iterator[tuple[str, str]]:
    for name, kind in log.field_kinds.items():
        known = has_value(log.fields[name])
        values, marks = log.fields[name][known], np.unique(log.mark[known])
        if isinstance(kind, tuple):
            what = f"one of {len(np.unique(values)):,} categories"
        elif len(values):
            low, middle, high = np.quantile(values, [0, 0.5, 1])
            what = f"a number, median {middle:,.6g}, from {low:,.6g} to {high:,.6g}"
        else:
            what = "a number"
        where = "every event" if known.all() else f"{known.sum():,} events"
        if 0 < len(marks) < len(log.marks):
            names = [log.marks[mark] for mark in marks]
            where += f", of {listed(names) if len(marks) <= 3 else f'{len(marks):,} marks'}"
        yield f"field {quoted(name)}", f"{what}; on {where}"
    for name, values in log.attributes.items():
        given = values[pd.notna(values)]
        what = "a number" if values.dtype.kind == "f" else f"one of {len(set(given)):,} categories"
        yield f"attribute {quoted(name)} ", f"{what}, known for {len(given):,} cases"


def _warnings(log: Log, told: dict[str, str]) -> Iterator[str]:
    for name, what in told.items():
        used = name in log.fields or name in log.attributes
        advice = "leave it out" if used else "do not make it a field or an attribute"
        yield (
            f"{quoted(name)} seems to give the future away: at a case's first event it already "
            f"tells {what}. Unless it is truly known by then, {advice}."
        )


def _notes(log: Log) -> Iterator[str]:
    if log.provenance:
        yield from log.provenance.notes
    if log.dropped:
        yield f"Bad rows left out: {log.dropped:,}."
    if log.pooled:
        yield f"{len(log.pooled):,} rare marks were pooled as {quoted(Log.POOL)}."
    if absent := [name for name in log.closing if name not in log.marks]:
        yield f"No case has the closing mark {', '.join(map(quoted, absent))}."
    if warning := reopening(log):
        yield warning
    for pair in _alike(log.marks):
        yield f"{pair} are two marks, alike but for capitals."
    for name, levels in log.field_kinds.items():
        if isinstance(levels, tuple) and (pair := next(_alike(levels), "")):
            yield f"{pair} are two values of {quoted(name)}, alike but for capitals."
    if len(log) > 1 and log.lengths.max() == 1:
        yield "Every case has one event. Is the case column the right one?"


def _alike(names: tuple[str, ...]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
            yield f"{quoted(other)} and {quoted(name)}"


def _spelling(log: Log, spelling: str) -> str:
    """How times were written. An example shows the order of day and month to anyone."""
    if not log.dated:
        return spelling
    if "%" in spelling:
        spelling = f"dates like {datetime(2025, 12, 31, 23, 45, 10):{spelling}}".rstrip()
    if log.utc_offset is None:
        return f"{spelling}, without a time zone"
    return f"{spelling}, in the zone {log.zone}" if log.zone else f"{spelling}, in several zones"


def _spread(times: np.ndarray, unit: str | None) -> str:
    low, middle, high = (span_text(time, unit) for time in np.quantile(times, [0, 0.5, 1]))
    return f"median {middle}, from {low} to {high}"
