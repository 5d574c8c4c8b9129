"""`until=` as something in the source: a column of times, or marks whose rows end the watch."""

from typing import Any

import pandas as pd

from pptpp.errors import Error, quoted
from pptpp.events import clock
from pptpp.events.log import Log
from pptpp.events.read.rows import Rows
from pptpp.events.values.table import flags, names_in, trimmed
from pptpp.events.watching.settling import is_last


def stop_columns(until: Any, names: list[str]) -> list[str]:
    """The columns that `until` names: one or none."""
    if not isinstance(until, str) or is_last(until):
        return []
    return [name for name in names if name.casefold() == until.strip().casefold()]


def leaving_marks(log: Log, until: Any) -> list[str]:
    """The marks that `until` names. A number is a time, even where it is a mark too."""
    if isinstance(until, list | tuple):
        return names_in(until)
    named = isinstance(until, str) and until in log.marks and any(map(str.isalpha, until))
    return [until] if named and not is_last(until) else []


def latest_by_case(log: Log, rows: Rows, column: str) -> pd.Series:
    """The latest of the times that each case has in `column`."""
    written = rows.others[column]
    written = written if rows.source_rows is None else written.take(rows.source_rows)
    known = flags(trimmed(written).is_valid())
    if not known.any():
        raise Error(f"until names the column {quoted(column)}, which is empty.")
    moments = clock.moments(log, written.filter(known), f"until, in column {quoted(column)}")
    latest = pd.Series(moments).groupby(rows.case[known]).max()
    ids = rows.ids.take(latest.index.to_numpy()).to_pylist()
    return pd.Series(clock.shown(log, latest.to_numpy()), ids)
