"""Attributes of cases, as they stood at each case's first event."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import quoted
from pptpp.events.values.numerals import is_number, present, read_numbers
from pptpp.events.values.table import BadValue, flags, is_text, trimmed


def _without_sign(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Take off a currency or per cent sign, if the column has just one kind."""
    signs = pc.drop_null(pc.struct_field(pc.extract_regex(text, r"(?P<sign>[\p{Sc}%])"), "sign"))
    if len(pc.unique(signs)) != 1:
        return text
    return pc.replace_substring_regex(text, r"[\s\pZ]*[\p{Sc}%][\s\pZ]*", "")


def read_attribute(
    name: str, column: pa.ChunkedArray, rows: np.ndarray, decimal: str | None
) -> np.ndarray:
    """The values in `rows` (-1 for none): float64 if all are numbers, else text or None."""
    values = column.take(pa.array(rows, mask=rows < 0))
    given = _without_sign(present(values))
    numbers = is_number(given)
    words = flags(given.is_valid()) & ~numbers
    if numbers.sum() > words.sum() > 0:
        word = quoted(given[int(words.argmax())].as_py())
        warnings.warn(
            f"Most values of the attribute {quoted(name)} are numbers, but {word} is not, so all "
            "are read as categories.",
            stacklevel=3,
        )
    # A leading zero makes a code, such as a postcode, of what looks like a number.
    codes = flags(pc.match_substring_regex(given, r"^0\d"))
    if pa.types.is_dictionary(column.type) or words.any() or codes.any():
        texts = trimmed(values).to_pylist()
        # Spreadsheets, databases and Python each spell true and false their own way.
        truths = {t: t.lower() for t in set(texts) if t and t.lower() in ("true", "false")}
        return np.array([truths.get(text, text) for text in texts], dtype=object)
    try:
        return np.array(read_numbers(given, decimal if is_text(values) else "."))
    except BadValue as bad:
        raise BadValue(int(rows[bad.row]), bad.problem) from None
