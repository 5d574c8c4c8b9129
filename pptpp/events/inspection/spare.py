"""What a log's unused columns could be, judged by the first rows of its source."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from pptpp.errors import Error
from pptpp.events.provenance import Sample
from pptpp.events.read.contents import holds_dates
from pptpp.events.read.names import names_codes
from pptpp.events.read.variables import Wanted, read_variable
from pptpp.events.values.times import read_times


def spare_columns(sample: Sample | None) -> pd.DataFrame:
    """The columns that have values, as numbers, text or dates, indexed by each row's case."""
    if sample is None:
        return pd.DataFrame()
    columns = {}
    for name, column in zip(sample.columns.column_names, sample.columns.columns, strict=True):
        if not pa.types.is_nested(column.type):
            columns[name] = _values(name, column)
    return pd.DataFrame(columns, sample.ids).dropna(axis="columns", how="all")


def _values(name: str, column: pa.ChunkedArray) -> np.ndarray:
    try:
        if holds_dates(column):
            return read_times(column, preferred="%d/%m/%Y", lenient=True).values
        wanted = Wanted("category" if names_codes(name) else None)
        return read_variable(column, wanted, name=name).spelt()
    except Error:
        return read_variable(column, Wanted("category"), name=name).spelt()


def uses(spare: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Each column that could be a "field" or an "attribute", with which of the two.

    An attribute has one value a case, and has it at the first event.
    """
    first = ~spare.index.duplicated()
    for name, column in spare.items():
        known = column.dropna()
        numeric = column.dtype.kind == "f"
        numbers_rows = (
            numeric and len(known) > 2 and known.is_unique and np.ptp(known) == len(known) - 1
        )
        free_text = not numeric and len(known) > 20 and known.is_unique
        if column.dtype.kind == "M" or numbers_rows or free_text or known.nunique() < 2:
            continue
        steady = known.groupby(level=0).nunique().max() == 1
        from_start = known.index.isin(column[first].dropna().index).all()
        yield str(name), "attribute" if steady and from_start and not first.all() else "field"
