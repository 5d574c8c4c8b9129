"""A few rows that settle how a log's columns are spelt, as well as all its rows would."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.events.values.table import encode

# Free text has shapes without end, and only the first of them can matter.
_MOST = 200
_FIELDS = r"^\D*(?P<a>\d{1,18})?\d*\D*(?P<b>\d{1,18})?\d*\D*(?P<c>\d{1,18})?"


def witnesses(table: pa.Table) -> np.ndarray:
    """The rows that hold the extremes of each column of numbers, and each shape of text.

    Of a shape they are the rows where each of its first three numbers is least and greatest, so a
    day above 12 is among them if there is one.

    >>> witnesses(pa.table({"day": ["03/04/2025", "05/04/2025", "13/04/2025", "4 May 2025"]}))
    array([0, 2, 3])
    """
    rows = [np.arange(min(len(table), 1))]
    for column in table.columns:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            numbers = pd.Series(column.to_numpy()).dropna()
            rows.append(numbers.agg(["idxmin", "idxmax"]).to_numpy() if len(numbers) else rows[0])
        elif not pa.types.is_temporal(column.type):
            codes, texts = encode(column)
            code, first = np.unique(codes, return_index=True)
            rows.append(first[code >= 0][_extremes(texts.take(code[code >= 0]))])
    return np.unique(np.concatenate(rows))


def _extremes(texts: pa.Array) -> np.ndarray:
    shape = pd.factorize(pc.replace_substring_regex(texts, r"\d", "0").to_pandas())[0]
    parts = pc.extract_regex(texts, _FIELDS)
    fields = {name: pc.utf8_lpad(pc.struct_field(parts, name), 1, "0") for name in "abc"}
    numbers = pd.DataFrame(
        {name: text.cast(pa.int64()).to_numpy() for name, text in fields.items()}
    )
    by_shape = numbers[shape < _MOST].groupby(shape[shape < _MOST])
    return np.concatenate([by_shape.idxmin(), by_shape.idxmax()]).ravel().astype(np.int64)
