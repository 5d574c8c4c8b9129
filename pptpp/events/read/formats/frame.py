"""pandas DataFrames."""

import pandas as pd
import pyarrow as pa

from pptpp.events.values.table import HEAD_ROWS, Table, distinct, to_arrow


def read(frame: pd.DataFrame) -> Table:
    """The frame's columns, with its index if that has a name or holds dates."""
    labels = frame.index
    if any(labels.names) or isinstance(labels, pd.DatetimeIndex):
        repeated = all(name in frame.columns for name in labels.names)
        frame = frame.reset_index(drop=repeated, allow_duplicates=True)
    frame = frame.set_axis(distinct(list(frame.columns)), axis="columns")

    def load(names: list[str], rows: int | None = None) -> pa.Table:
        return pa.table({name: to_arrow(frame[name].iloc[:rows]) for name in names})

    return Table(load(list(frame.columns), HEAD_ROWS), load, lambda row: f"row {labels[row]}")
