"""Equal events: copies from exports that overlap, or real ones such as two orders on one date.

Real ones stand together in the file, and come singly. Copies stand apart, where one export was put
after another, or else double every event of a stretch of time or of a case.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pptpp.errors import Error
from pptpp.events.read.names import numbers_rows
from pptpp.events.read.ordering import steps_within
from pptpp.events.read.rows import Rows
from pptpp.events.values.table import Table, encode

_SAMPLE = 200_000
_FEWEST, _MANY = 3, 50


def without_copies(rows: Rows, table: Table, duplicates: str | None) -> Rows:
    """`rows` with each event once. `duplicates` is "keep", "drop", or None to tell or ask."""
    if duplicates not in (None, "keep", "drop"):
        raise Error(f'duplicates must be "keep" or "drop", and not {duplicates!r}.')
    # A format that lists each case once cannot be two exports.
    if duplicates == "keep" or rows.times is None or (duplicates is None and table.cases):
        return rows
    if duplicates == "drop":
        return _without(rows, _events(rows).duplicated().to_numpy(), "equal to an earlier one")
    sampled = _sample(rows.case, len(rows.ids), rows.times.exact)
    events = _events(rows, sampled)
    equal = events.duplicated().to_numpy()
    if equal.sum() < _FEWEST:
        return rows
    if appended := _appended(events):
        originals = _originals(_events(rows))
        copies = originals < np.arange(len(originals))
        # Where equal events are common, a few late rows repeat earlier ones by chance.
        plain = copies.sum() >= _MANY or events[~copies[sampled]].duplicated().mean() < 0.01
        if plain and _same_rows(table, rows.in_source(originals[copies]), rows.in_source(copies)):
            return _without(rows, copies, "repeated from an earlier export in the same file")
    if appended or _doubled(events):
        place = table.place(int(rows.in_source(sampled[equal][:1])[0]))
        raise Error(
            f"{equal.mean():.0%} of the rows have the case, time and mark of another, as {place} "
            "has, and they look like exports that overlap. To count each once, give "
            'duplicates="drop" (--duplicates drop); if they are real, give "keep".'
        )
    return rows


def _sample(case: np.ndarray, cases: int, time: np.ndarray) -> np.ndarray:
    """The rows of some of the cases of a large log, or of some times if it has few cases."""
    stride = 1 << (len(case) // _SAMPLE).bit_length()
    lot = case if cases >= 16 * stride else pd.util.hash_array(time).view(np.int64)
    return np.flatnonzero(lot & (stride - 1) == 0)


def _events(rows: Rows, which: np.ndarray | slice = slice(None)) -> pd.DataFrame:
    assert rows.times is not None
    time = rows.times.take(which).exact
    kind = rows.mark[which]
    # Events that differ in a field are as distinct as those that differ in their marks.
    for values in rows.fields.values():
        codes, distinct = pd.factorize(values[which], use_na_sentinel=False)
        kind = pd.factorize(kind.astype(np.int64) * len(distinct) + codes)[0]
    return pd.DataFrame({"case": rows.case[which], "time": time, "mark": kind})


def _without(rows: Rows, copies: np.ndarray, reason: str) -> Rows:
    note = f"{copies.sum():,} rows {reason} were left out."
    return replace(rows.subset(~copies), notes=(*rows.notes, note)) if copies.any() else rows


def _runs(events: pd.DataFrame) -> pd.Series:
    """Each row's number among the runs of consecutive rows of one time."""
    time = events["time"].to_numpy()
    return pd.Series(np.cumsum(np.append(True, time[1:] != time[:-1])))


def _originals(events: pd.DataFrame) -> np.ndarray:
    """For each row, itself or the earlier row that it repeats from another place in the file.

    Within a run of rows of one time, equal events are numbered, so that two orders on one date
    stay two.
    """
    number = events.groupby([_runs(events), "case", "mark"], sort=False).cumcount()
    group = events.groupby(["case", "time", "mark", number], sort=False).ngroup().to_numpy()
    return np.unique(group, return_index=True)[1][group]


def _appended(events: pd.DataFrame) -> bool:
    """Whether the file is in order but for rows that go through an earlier part of it again."""
    originals = _originals(events)
    distance = np.arange(len(events)) - originals
    copies = distance > 0
    if copies.sum() < _FEWEST:
        return False
    case, time = events["case"].to_numpy(), events["time"].to_numpy()
    before, after = (min(steps_within(case[k], time[k])) for k in (slice(None), ~copies))
    retraced = np.diff(_runs(events).to_numpy()[originals[copies]]) >= 0
    # Rows that merely arrive a little out of order are parted too, but singly and not by far.
    together = 2 * (copies[1:] & copies[:-1]).sum() > copies.sum()
    far = 20 * np.median(distance[copies]) > len(events)
    return 10 * after <= before and retraced.mean() > 0.8 and (together or far)


def _same_rows(table: Table, originals: np.ndarray, copies: np.ndarray) -> bool:
    """Whether copies agree with their originals in every column but one that numbers the rows."""
    plain = [field.name for field in table.head.schema if not field.type.num_fields]
    names = [name for name in plain if not numbers_rows(name)]
    codes = (encode(column)[0] for column in table.load(names).columns)
    return all(np.array_equal(code[originals], code[copies]) for code in codes)


def _doubled(events: pd.DataFrame) -> bool:
    """Whether neighbouring events are doubled together, as they would not be by chance.

    Overlap multiplies the counts of neighbours by one factor. Counts that are independent have a
    common factor less than half the time, however coarse the clock.
    """
    counts = events.groupby(["case", "time", "mark"]).size()
    case, time = (counts.index.get_level_values(name).to_numpy() for name in ("case", "time"))
    count = counts.to_numpy()
    order = np.argsort(time, kind="stable")
    breaks = np.flatnonzero(np.gcd(count[order][1:], count[order][:-1]) == 1)
    lengths = np.diff(breaks, prepend=-1, append=len(count) - 1)
    longest, stop = int(lengths.max()), lengths.cumsum()[lengths.argmax()]
    if longest > np.log2(len(count)) + 10 or _FEWEST <= longest == len(count):
        return True
    # Where equal events are rare, a much shorter stretch of them, over several cases, will do.
    run = order[stop - longest : stop]
    spread = min(len(set(case[run])), len(set(time[run])))
    if spread > _FEWEST and len(count) * (count > 1).mean() ** longest < 1e-6:
        return True
    followed = (case[1:] == case[:-1]) & (time[1:] != time[:-1]) & (count[:-1] > 1)
    shared = np.gcd(count[1:], count[:-1])[followed] > 1
    return bool(shared.sum() > len(shared) / 2 + 1.5 * np.sqrt(len(shared)))
