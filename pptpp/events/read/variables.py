"""Columns of numbers or categories: the fields of events, and the attributes of cases."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.fields import Kind
from pptpp.events.values.amounts import plain_numbers, refuse_mixed_signs
from pptpp.events.values.numerals import SHEET_ERRORS, is_number, present, read_numbers
from pptpp.events.values.table import BadValue, encode, flags, is_text, label, names_in
from pptpp.events.values.times import DURATION, read_times

_KINDS = {"number": "number", float: "number", "category": "category", str: "category", None: None}
# A leading zero makes a code of what looks like a number, as do more digits than a float holds.
_CODE = r"^0\d+$|^\d{16,}$"


@dataclass(frozen=True)
class Variable:
    """A column as a log holds a field. `words` counts those taken as missing among numbers."""

    values: np.ndarray
    kind: Kind
    words: int = 0

    @property
    def kind_name(self) -> str:
        return "number" if self.kind is float else "category"

    def spelt(self) -> np.ndarray:
        """As a log holds an attribute: a category as text, with None for none."""
        if isinstance(self.kind, tuple):
            return np.array([*self.kind, None], dtype=object)[self.values]
        return self.values


def kinds_given(given: Any) -> dict[str, str | None]:
    """The fields or attributes that a user named, each with its kind if that was given."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(names_in(given))
    kinds = {}
    for name, kind in given.items():
        # A tuple is a category's levels, as in the `fields` of a model.
        if not isinstance(kind, tuple) and kind not in list(_KINDS):
            raise Error(f'the kind of {quoted(str(name))} is "number" or "category", not {kind!r}.')
        kinds[str(name)] = "category" if isinstance(kind, tuple) else _KINDS[kind]
    return kinds


def read_variable(
    column: pa.ChunkedArray,
    rows: np.ndarray | None,
    *,
    role: str,
    name: str,
    kind: str | None,
    decimal: str | None,
) -> Variable:
    """The values in `rows` (None for all, -1 for none) of the "field" or "attribute" `name`.

    With no `kind`, the values tell. A word in a column that is said to be a number is missing.
    """
    column = column if rows is None else column.take(pa.array(rows, mask=rows < 0))
    if kind != "category" and (column.type == pa.float64() or pa.types.is_duration(column.type)):
        exact = column.to_numpy() if column.type == pa.float64() else read_times(column).values
        return Variable(np.where(np.isfinite(exact), exact, np.nan), float)
    codes, distinct = encode(column)
    texts = pa.chunked_array([distinct])
    if kind == "category" or (kind is None and pa.types.is_dictionary(column.type)):
        return _category(codes, texts)
    # Each distinct text is read once, and `counts` gives it its weight.
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    given = pc.if_else(counts > 0, present(texts), None)
    try:
        if is_text(column) and pc.all(pc.match_substring_regex(given, DURATION)).as_py():
            return Variable(np.append(read_times(given).values, np.nan)[codes], float)
        plain, signs = plain_numbers(given)
        numbers = is_number(plain)
        words = flags(given.is_valid()) & ~numbers
        # An attribute is never added up, so prices in several currencies can stand as labels.
        labels = role == "attribute" and len(pc.drop_null(signs).unique()) > 1
        if kind is None and (labels or _is_category(given, counts, numbers, words)):
            return _category(codes, texts)
        if kind is None and words.any():
            raise _stray_word(given, int(words.argmax()), role, name)
        refuse_mixed_signs(given, signs)
        as_written = is_text(column) or pa.types.is_dictionary(column.type)
        values = read_numbers(pc.if_else(numbers, plain, None), decimal if as_written else ".")
    except BadValue as bad:
        row = int((codes == bad.row).argmax())
        raise BadValue(row if rows is None else int(rows[row]), bad.problem) from None
    values = np.append(np.where(np.isfinite(values), values, np.nan), np.nan)
    return Variable(values[codes], float, int(counts[words].sum()))


def _is_category(
    given: pa.ChunkedArray, counts: np.ndarray, numbers: np.ndarray, words: np.ndarray
) -> bool:
    if flags(pc.match_substring_regex(given, _CODE)).any():
        return True
    return bool(words.any() and counts[words].sum() >= counts[numbers].sum())


def _stray_word(given: pa.ChunkedArray, at: int, role: str, name: str) -> BadValue:
    return BadValue(
        at,
        f"most values of this {role} are numbers, but {quoted(given[at].as_py())} is not. "
        f'To take such words as missing, give {role}s={{{quoted(name)}: "number"}} '
        f'(--{role}s {shlex.quote(name + "=number")}); for codes, give "category".',
    )


def _category(codes: np.ndarray, texts: pa.ChunkedArray) -> Variable:
    """The levels are those that occur, sorted."""
    used = np.bincount(codes + 1, minlength=len(texts) + 1)[1:] > 0
    names = [
        _level(text) if there else None for text, there in zip(texts.to_pylist(), used, strict=True)
    ]
    levels = sorted({name for name in names if name is not None})
    index: dict[str | None, int] = {level: at for at, level in enumerate(levels)}
    return Variable(np.array([*(index.get(name, -1) for name in names), -1])[codes], tuple(levels))


def _level(text: str) -> str | None:
    # Spreadsheets, databases and Python each spell true and false their own way.
    if text.lower() in ("true", "false"):
        return text.lower()
    return None if text in SHEET_ERRORS else label(text)
