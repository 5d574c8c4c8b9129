"""Attributes of cases, as they stood at each case's first event."""

import numpy as np
import pyarrow as pa

from pptpp.events.numerals import is_number, present, read_numbers
from pptpp.events.table import BadValue, flags, trimmed


def read_attribute(column: pa.ChunkedArray, rows: np.ndarray, decimal: str | None) -> np.ndarray:
    """The values in `rows` (-1 for none): float64 if all are numbers, else text or None."""
    values = column.take(pa.array(rows, mask=rows < 0))
    given = present(values)
    if pa.types.is_dictionary(column.type) or (flags(given.is_valid()) & ~is_number(given)).any():
        texts = trimmed(values).to_pylist()
        # Spreadsheets, databases and Python each spell these two their own way.
        truths = {text: text.lower() for text in set(texts) if text and text.lower() in _TRUTHS}
        return np.array([truths.get(text, text) for text in texts], dtype=object)
    try:
        return read_numbers(values, decimal)
    except BadValue as bad:
        raise BadValue(int(rows[bad.row]), bad.problem) from None


_TRUTHS = ("true", "false")
