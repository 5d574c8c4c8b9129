"""Tables that offer Arrow's stream interface: those of Arrow, Polars, DuckDB and others."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error
from pptpp.events.values.table import HEAD_ROWS, Table, distinct, to_arrow

_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def is_stream(source: Any) -> bool:
    """Whether `source` is such a table, or a Polars LazyFrame, which gives one."""
    kind = type(source)
    # A single column offers the interface too.
    columns = hasattr(kind, "columns") or hasattr(kind, "schema")
    return columns and (hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "collect_schema"))


def read(source: Any) -> Table:
    """The table's rows, with the types of its columns."""
    try:
        table = pa.table(source if hasattr(source, "__arrow_c_stream__") else source.collect())
    except MemoryError:
        raise
    except Exception as fault:  # A lazy table runs its query now, and raises what it likes.
        raise Error(f"cannot get its rows: {fault}") from fault
    schema = table.schema
    table = table.rename_columns(distinct(schema.names))
    fields = dict(zip(table.column_names, schema, strict=True))

    def load(names: list[str], rows: int | None = None) -> pa.Table:
        return pa.table({n: restored(table[n][:rows], fields[n], schema) for n in names})

    return Table(load(table.column_names, HEAD_ROWS), load, lambda row: f"row {row + 1}")


def restored(column: pa.ChunkedArray, field: pa.Field, schema: pa.Schema) -> pa.ChunkedArray:
    """A column in the type that a pandas frame of the same values would be read in."""
    kind = column.type
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    extension = getattr(kind, "extension_name", extension)
    if extension.startswith("pandas."):
        return _from_pandas(column, field, extension)
    if kind == pa.string_view():
        return column.cast(pa.large_string())
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    if pa.types.is_interval(kind):
        return _duration(column.combine_chunks())
    # Parquet keeps a dictionary of text only, and pandas notes the others beside the data.
    noted = (schema.pandas_metadata or {}).get("columns", [])
    kinds = {entry.get("field_name"): entry.get("pandas_type") for entry in noted}
    return pc.dictionary_encode(column) if kinds.get(field.name) == "categorical" else column


def _from_pandas(column: pa.ChunkedArray, field: pa.Field, extension: str) -> pa.ChunkedArray:
    """Periods or intervals. Arrow knows their type only once pandas has written or read one."""
    if isinstance(column.type, pa.BaseExtensionType):
        return to_arrow(column.to_pandas())
    settings = json.loads(field.metadata[b"ARROW:extension:metadata"])
    if extension == "pandas.period":
        ordinals = column.fill_null(pd.NaT.value).to_numpy()
        return to_arrow(pd.PeriodIndex.from_ordinals(ordinals, freq=settings["freq"]))
    ends = (pc.struct_field(column, end).to_pandas() for end in ("left", "right"))
    return to_arrow(pd.IntervalIndex.from_arrays(*ends, closed=settings["closed"]))


def _duration(intervals: pa.Array) -> pa.ChunkedArray:
    """SQL's intervals, which Arrow cannot cast. One with months has no length, so stays text."""
    parts = np.frombuffer(intervals.buffers()[1] or b"", _INTERVAL)
    parts = parts[intervals.offset :][: len(intervals)]
    absent = intervals.is_null().to_numpy(zero_copy_only=False)
    if parts["months"][~absent].any():
        return pa.chunked_array([intervals])
    lengths = parts["days"].astype("m8[D]") + (parts["nanoseconds"] // 1000).astype("m8[us]")
    return pa.chunked_array([pa.array(lengths, mask=absent)])
