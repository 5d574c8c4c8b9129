"""What a log's unused columns could be, judged by the first rows of its source."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from pptpp.errors import Error
from pptpp.events.provenance import Sample
from pptpp.events.read.contents import holds_codes, holds_dates
from pptpp.events.read.names import numbers_rows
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
        wanted = Wanted("category" if holds_codes(name, column) else None)
        return read_variable(column, wanted, name=name).spelt()
    except Error:
        return read_variable(column, Wanted("category"), name=name).spelt()


def uses(spare: pd.DataFrame, sample: Sample | None) -> Iterator[tuple[str, str]]:
    """Each column that could be a "field" or an "attribute", with which of the two.

    An attribute has one value a case, and has it at the first event.
    """
    first = ~spare.index.duplicated()
    for name, column in spare.items():
        assert sample is not None
        if numbers_rows(str(name)) or not _tells_more(column, sample.mark):
            continue
        values = column.groupby(level=0).nunique()
        steady = values.max() == 1 and column[first].count() >= 0.9 * values.sum()
        yield str(name), "attribute" if steady and not first.all() else "field"


def _tells_more(column: pd.Series, mark: np.ndarray) -> bool:
    """Whether values are numbers or repeat, and are not just another name for the marks."""
    known = column.dropna()
    if column.dtype.kind == "f":
        return known.nunique() > 1
    if column.dtype.kind == "M" or known.nunique() < 2:
        return False
    return len(known) < 20 or not (known.is_unique or column.groupby(mark).nunique().max() == 1)
