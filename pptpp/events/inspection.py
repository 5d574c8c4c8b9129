"""`inspect`: what was understood of a log, before anything is fitted to it."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pptpp.display.markup import untypeset, visible
from pptpp.display.tables import text_table
from pptpp.errors import Error, quoted
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.read.reading import read_log
from pptpp.events.watching import reopening
from pptpp.units import span_text

_SHOWN_MARKS = 30
_MARK_COLUMNS = ("mark", "events", "cases", "last in")


@dataclass(frozen=True, repr=False)
class Inspection:
    """A summary that prints as text and shows as a table in a notebook.

    Attributes:
        facts: each heading with its line of text.
        marks: each mark with its number of events, of cases that have it, and of cases that end
            with it; commonest first.
        unfinished: how many of the cases that are taken as finished look cut off by the export.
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
    last = log.mark[log.offsets[1:][log.lengths > 0] - 1]
    size = len(log.marks)
    pairs = np.sort(log.case * size + log.mark)
    having = pairs[np.diff(pairs, prepend=-1) > 0] % max(size, 1)
    counts = [np.bincount(codes, minlength=size).tolist() for codes in (log.mark, having, last)]
    marks = sorted(zip(log.marks, *counts, strict=True), key=lambda row: -row[1])
    unfinished = _cut_off(log)
    return Inspection(dict(_facts(log)), marks, unfinished, list(_notes(log, unfinished)))


def _facts(log: Log) -> Iterator[tuple[str, str]]:
    if read := log.provenance:
        yield "source", read.source
        chosen = (
            f"{role} {quoted(name)}" if name else f"no {role}"
            for role, name in read.columns.items()
        )
        yield "columns", ", ".join(chosen)
        if read.time_format:
            zone = "without a UTC offset" if log.utc_offset is None else "with UTC offsets"
            spelt = f"dates as {read.time_format}" if "%" in read.time_format else read.time_format
            yield "time format", f"{spelt}, {zone}" if log.dated and not log.epoch else spelt
    lengths = log.lengths
    each = f"; {lengths.mean():,.2f} a case, from {lengths.min():,} to {lengths.max():,}"
    yield "cases", f"{len(log):,}"
    yield (
        "events",
        (f"{len(log.mark):,}" + (each if len(log) > 1 else "")),
    )
    yield "marks", f"{len(log.marks):,}"
    if log.time is not None:
        ends = clock.at(log, np.arange(len(log)), log.last)
        yield (
            "period",
            f"{clock.written(log, log.origin.min())} to {clock.written(log, ends.max())}",
        )
        yield "durations", _spread(log.last, log.unit)
        gaps = log.scored_gaps
        if gaps.any():
            yield "gaps", _spread(gaps[gaps > 0], log.unit)
        tick = f"the clock ticks every {span_text(log.resolution, log.unit)}"
        zero = int((gaps == 0).sum())
        yield "ties", f"{zero:,} ({zero / len(gaps):.0%} of gaps); {tick}" if zero else "none"
    yield "endings", _endings(log)
    for name, values in log.attributes.items():
        numeric = values.dtype.kind == "f"
        known = values[~np.isnan(values)] if numeric else [v for v in values if v is not None]
        kind = "a number" if numeric else f"one of {len(set(known)):,} categories"
        yield f"attribute {quoted(name)} ", f"{kind}, known for {len(known):,} cases"


def _endings(log: Log) -> str:
    if not log.can_end:
        return "none: cases are watched for a while, and do not end"
    if log.finished.all() and not log.closing:
        return "all cases are taken as finished"
    stop = log.until
    when = "" if stop is None or isinstance(stop, str) else f" at {clock.written(log, stop)}"
    if not log.closing:
        return f"any case may still be open{when}"
    closed = int(log.finished.sum())
    return f"{closed:,} finished by a closing mark, {len(log) - closed:,} open{when}"


def _cut_off(log: Log) -> int:
    """Estimate how many cases that are taken as finished had more events to come.

    Cases of the earlier half show how often each mark is a case's last, and the gaps that follow
    it otherwise. With e that share and S the survival of those gaps, a case that has been silent
    for s at the export is still running with probability (1 - e) S(s) / (e + (1 - e) S(s)).
    """
    if log.time is None or log.closing or not log.finished.all() or not log.opens_with_event:
        return 0
    if len(log) < 20 or log.origin.min() == log.origin.max():
        return 0
    silence = log.elapsed() - log.last
    early = log.take(np.argsort(log.origin, kind="stable")[: len(log) // 2])
    following = np.append(early.gaps[1:], 0.0)
    following[early.offsets[1:] - 1] = np.nan
    order = np.lexsort((following, early.mark))
    bounds = np.searchsorted(early.mark[order], np.arange(len(log.marks) + 1))
    final = log.mark[log.offsets[1:] - 1]
    running = 0.0
    for mark in np.unique(final):
        after = following[order[bounds[mark] : bounds[mark + 1]]]
        ended = np.isnan(after).sum()
        longer = len(after) - ended - np.searchsorted(after, silence[final == mark], side="right")
        running += (longer / np.maximum(longer + ended, 1)).sum()
    return round(running)


def _notes(log: Log, unfinished: int) -> Iterator[str]:
    if log.provenance:
        yield from log.provenance.notes
    if log.dropped:
        yield f"Bad rows left out: {log.dropped:,}."
    if log.pooled:
        yield f"{len(log.pooled):,} rare marks were pooled as {quoted(Log.POOL)}."
    if unfinished >= max(3, 0.02 * len(log)):
        yield (
            f"About {unfinished:,} cases ({unfinished / len(log):.0%}) look unfinished: they stop "
            "near the end of the log, after a mark that more usually follows. Taken as finished, "
            "they make cases seem shorter than they are. Give the time of the export with until= "
            "(--until), and the marks that finish a case with closing= (--closing)."
        )
    if absent := [name for name in log.closing if name not in log.marks]:
        yield f"No case has the closing mark {', '.join(map(quoted, absent))}."
    if warning := reopening(log):
        yield warning
    spellings: dict[str, str] = {}
    for name in log.marks:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
            yield f"{quoted(other)} and {quoted(name)} are two marks, alike but for capitals."
    if len(log) > 1 and log.lengths.max() == 1:
        yield "Every case has one event. Is the case column the right one?"


def _spread(times: np.ndarray, unit: str | None) -> str:
    low, middle, high = (span_text(time, unit) for time in np.quantile(times, [0, 0.5, 1]))
    return f"median {middle}, from {low} to {high}"
