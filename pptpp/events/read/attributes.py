"""Attributes of cases, as they stood at each case's first event."""

import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.values.numerals import is_number, present, read_numbers
from pptpp.events.values.table import BadValue, encode, flags, is_text, label, names_in
from pptpp.events.values.times import DURATION, read_times

_KINDS = {"number": "number", float: "number", "category": "category", str: "category", None: None}


def kinds_given(attributes: Any) -> dict[str, str | None]:
    """The attributes that a user named, each with its kind if that was given."""
    if not isinstance(attributes, Mapping):
        return dict.fromkeys(names_in(attributes))
    for name, kind in attributes.items():
        if kind not in list(_KINDS):
            raise Error(f'the kind of {quoted(str(name))} is "number" or "category", not {kind!r}.')
    return {str(name): _KINDS[kind] for name, kind in attributes.items()}


def kind_of(values: np.ndarray) -> str:
    """The kind of an attribute that `read_attribute` gave."""
    return "number" if values.dtype.kind == "f" else "category"


def _without_sign(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Take off a currency or per cent sign, if the column has just one kind."""
    signs = pc.drop_null(pc.struct_field(pc.extract_regex(text, r"(?P<sign>[\p{Sc}%])"), "sign"))
    if len(pc.unique(signs)) != 1:
        return text
    return pc.replace_substring_regex(text, r"[\s\pZ]*[\p{Sc}%][\s\pZ]*", "")


def read_attribute(
    name: str,
    column: pa.ChunkedArray,
    rows: np.ndarray,
    decimal: str | None,
    kind: str | None = None,
) -> np.ndarray:
    """The values in `rows` (-1 for none): float64 for a "number", text or None for a "category".

    With no `kind`, the values tell. A word in a column that is said to be a number is missing.
    """
    values = column.take(pa.array(rows, mask=rows < 0))
    try:
        given = _without_sign(present(values))
        if kind != "category" and _holds_durations(values, given):
            return read_times(values).values
        numbers = is_number(given)
        if (kind or _kind(name, values, given, numbers)) == "number":
            given = pc.if_else(numbers, given, None)
            return np.array(read_numbers(given, decimal if is_text(values) else "."))
    except BadValue as bad:
        raise BadValue(int(rows[bad.row]), bad.problem) from None
    codes, texts = encode(values)
    # Spreadsheets, databases and Python each spell true and false their own way.
    levels = [t.lower() if t.lower() in ("true", "false") else label(t) for t in texts.to_pylist()]
    return np.array([*levels, None], dtype=object)[codes]


def _holds_durations(values: pa.ChunkedArray, given: pa.ChunkedArray) -> bool:
    spelt = pc.all(pc.match_substring_regex(given, DURATION)).as_py()
    return pa.types.is_duration(values.type) or (is_text(values) and bool(spelt))


def _kind(name: str, values: pa.ChunkedArray, given: pa.ChunkedArray, numbers: np.ndarray) -> str:
    # A leading zero makes a code, such as a postcode, of what looks like a number.
    if pa.types.is_dictionary(values.type) or flags(pc.match_substring_regex(given, r"^0\d")).any():
        return "category"
    words = flags(given.is_valid()) & ~numbers
    if numbers.sum() > words.sum() > 0:
        row = int(words.argmax())
        raise BadValue(
            row,
            f"most values of this attribute are numbers, but {quoted(given[row].as_py())} is not. "
            f'To take such words as missing, give attributes={{{quoted(name)}: "number"}} '
            f'(--attributes {shlex.quote(name + "=number")}); for codes, give "category".',
        )
    return "category" if words.any() else "number"
