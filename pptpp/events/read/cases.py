"""Checked rows, grouped into cases and timed from the start of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pptpp.errors import Error, quoted
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.read.ordering import sort_events, sort_ids
from pptpp.events.read.rows import Rows
from pptpp.events.values.table import ids_rise
from pptpp.events.values.zones import zone_fitting
from pptpp.units import convert

_BLOCK = 2**15


@dataclass(frozen=True)
class Grouped:
    """A log, and the `order` of its events among `rows`, which may have run newest first."""

    log: Log
    rows: Rows
    order: np.ndarray | slice
    newest_first: bool

    def source_rows(self, events: np.ndarray) -> np.ndarray:
        """The row of the source that holds each of these events of the log."""
        return self.rows.in_source(events if isinstance(self.order, slice) else self.order[events])

    @property
    def first_rows(self) -> np.ndarray:
        """The row of the source that holds each case's first event; -1 for a case without any."""
        first, filled = np.full(len(self.log), -1), self.log.lengths > 0
        first[filled] = self.source_rows(self.log.offsets[:-1][filled])
        return first


def into_cases(rows: Rows, listed: Sequence[str], unit: str | None, start: Any) -> Grouped:
    """With a `start`, the cases that the source has `listed` are kept even if they are empty."""
    ids, times = rows.ids, rows.times
    if start is not None and listed:
        empty = sorted(set(listed).difference(ids.to_pylist()))
        ids = pa.concat_arrays([ids, pa.array(empty, ids.type)])
    if not len(ids):
        raise Error("it has no events.")
    case = rows.case
    if not ids_rise(ids):
        by_id = sort_ids(ids)
        position = np.empty(len(ids), dtype=np.int32)
        position[by_id] = np.arange(len(ids))
        case, ids = position[case], ids.take(by_id)
    order, case, newest_first = sort_events(case, None if times is None else times.exact)
    offsets = np.searchsorted(case, np.arange(len(ids) + 1, dtype=np.int32))
    lengths = np.diff(offsets)
    of_cases: dict[str, Any] = {"ids": ids.to_numpy(zero_copy_only=False)}
    elapsed = None
    if times is not None:
        unit = unit or times.unit or ("h" if times.dated else None)
        values, offset, zone = times.values, times.utc_offset, times.zone
        if times.unit and unit:
            values = values * convert(1.0, times.unit, unit)
        if offset is not None:
            zone = zone or zone_fitting(times.values, offset)
        if start is None:
            first = offsets[:-1] if isinstance(order, slice) else order[offsets[:-1]]
            origin, offset = values[first], None if offset is None else offset[first]
        else:
            begun = clock.read_moments(
                [start], "start", times.dated, offset is not None, zone, times.spelling
            )
            origin = np.repeat(begun.values, len(ids))
            offset = None if begun.utc_offset is None else np.repeat(begun.utc_offset, len(ids))
            if len(values) and values.min() < origin[0]:
                early = quoted(of_cases["ids"][case[values[order].argmin()]])
                raise Error(f"start is {start}, but case {early} has an event before that.")
        elapsed = np.empty(len(case))
        # Block by block, since getting the memory for whole columns costs more than the arithmetic.
        for block in (slice(at, at + _BLOCK) for at in range(0, len(case), _BLOCK)):
            moments = values[block if isinstance(order, slice) else order[block]]
            elapsed[block] = clock.since(moments, origin.take(case[block]), unit)
        utc_offset = None if offset is None else offset.astype("m8[m]").astype("m8[s]")
        of_cases |= {"unit": unit, "origin": origin, "epoch": times.epoch}
        of_cases |= {"utc_offset": utc_offset, "zone": zone}
    log = Log.from_arrays(
        lengths, rows.mark[order], rows.marks, elapsed, opens_with_event=start is None, **of_cases
    )
    return Grouped(log, rows, order, newest_first)
