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
from pptpp.events.values.numerals import (
    SHEET_ERRORS,
    decimal_shown,
    is_number,
    present,
    read_numbers,
    unsettled,
)
from pptpp.events.values.table import BadValue, encode, flags, is_text, label, names_in
from pptpp.events.values.times import DURATION, read_times

_KINDS = {"number": "number", float: "number", "category": "category", str: "category", None: None}
# A leading zero makes a code of what looks like a number, as do more digits than a float holds.
_CODE = r"^0\d+$|^\d{16,}$"


@dataclass(frozen=True)
class Wanted:
    """How to read a column: as a "number", as a "category", or with no `kind` as its values tell.

    A word among numbers is missing if `lenient`, and else an error. A model has `remembered` a
    field that a sparse format may lack by chance; any source may lack an `optional` one.
    """

    kind: str | None = None
    lenient: bool = False
    remembered: bool = False
    optional: bool = False

    @property
    def given(self) -> str | None:
        """The kind as a user would give it, to have the column read in this way."""
        return self.kind if self.lenient or self.kind == "category" else None


@dataclass(frozen=True)
class Variable:
    """A column as a log holds a field.

    `words` counts those that were taken as missing, and `decimal` is the sign that numbers showed.
    """

    values: np.ndarray
    kind: Kind
    words: int = 0
    decimal: str | None = None

    @property
    def kind_name(self) -> str:
        return "number" if self.kind is float else "category"

    def spelt(self) -> np.ndarray:
        """As a log holds an attribute: a category as text, with None for none."""
        if isinstance(self.kind, tuple):
            return np.array([*self.kind, None], dtype=object)[self.values]
        return self.values


def wanted_in(given: Any) -> dict[str, Wanted]:
    """The fields or attributes that a user named, alone or in a dict with their kinds."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(names_in(given), Wanted())
    wanted = {}
    for name, kind in given.items():
        if isinstance(kind, Wanted):
            wanted[name] = kind
        elif isinstance(kind, tuple | list):  # its levels, as a model's `fields` has them
            wanted[str(name)] = Wanted("category")
        elif kind in list(_KINDS):
            wanted[str(name)] = Wanted(_KINDS[kind], lenient=_KINDS[kind] == "number")
        else:
            raise Error(f'the kind of {quoted(str(name))} is "number" or "category", not {kind!r}.')
    return wanted


def read_variable(
    column: pa.ChunkedArray,
    wanted: Wanted,
    *,
    name: str,
    role: str = "field",
    decimal: str | None = None,
    beside: pa.Table | None = None,
) -> Variable:
    """The "field" or "attribute" called `name`. `beside` holds the first rows of its table.

    >>> read_variable(pa.chunked_array([["1.234,50 €", "(5)", ""]]), Wanted(), name="paid").values
    array([1234.5,   -5. ,    nan])
    """
    kind = wanted.kind
    if kind != "category" and (column.type == pa.float64() or pa.types.is_duration(column.type)):
        exact = column.to_numpy() if column.type == pa.float64() else read_times(column).values
        return Variable(np.where(np.isfinite(exact), exact, np.nan), float)
    codes, distinct = encode(column)
    texts = pa.chunked_array([distinct])
    # Each distinct text is read once, and `counts` gives it its weight.
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    if kind == "category" or (kind is None and pa.types.is_dictionary(column.type)):
        return _category(codes, texts, counts)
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
            return _category(codes, texts, counts)
        if words.any() and not wanted.lenient:
            raise _stray_word(given, int(words.argmax()), role, name, wanted)
        refuse_mixed_signs(given, signs)
        plain, shown = pc.if_else(numbers, plain, None), None
        if not (is_text(column) or pa.types.is_dictionary(column.type)):
            decimal = "."
        elif decimal is None and (shown := decimal_shown(plain)) is None:
            _refuse_doubtful_points(plain, signs, beside)
        values = read_numbers(plain, decimal or shown)
    except BadValue as bad:
        raise BadValue(int((codes == bad.row).argmax()), bad.problem) from None
    values = np.append(np.where(np.isfinite(values), values, np.nan), np.nan)
    return Variable(values[codes], float, int(counts[words].sum()), shown)


def _refuse_doubtful_points(
    plain: pa.ChunkedArray, signs: pa.ChunkedArray, beside: pa.Table | None
) -> None:
    """Ask of 1.234 if it is money, or stands among whole numbers or beside decimal commas."""
    pointed = flags(pc.match_substring(plain, "."))
    if not pointed.any() or flags(pc.match_substring(plain, ",")).any():
        return
    whole = flags(pc.not_equal(plain, "0")) & ~pointed
    money = flags(pc.not_equal(signs, "%"))
    others = filter(is_text, [] if beside is None else beside.columns)
    if whole.any() or money.any() or any(decimal_shown(present(each)) == "," for each in others):
        raise unsettled("point", plain, int(pointed.argmax()))


def _is_category(
    given: pa.ChunkedArray, counts: np.ndarray, numbers: np.ndarray, words: np.ndarray
) -> bool:
    if flags(pc.match_substring_regex(given, _CODE)).any():
        return True
    return bool(words.any() and counts[words].sum() >= counts[numbers].sum())


def _stray_word(given: pa.ChunkedArray, at: int, role: str, name: str, wanted: Wanted) -> BadValue:
    if wanted.remembered:
        return BadValue(at, f"{quoted(given[at].as_py())} is not a number, as the model needs.")
    return BadValue(
        at,
        f"most values of this {role} are numbers, but {quoted(given[at].as_py())} is not. "
        f'To take such words as missing, give {role}s={{{quoted(name)}: "number"}} '
        f'(--{role}s {shlex.quote(name + "=number")}); for codes, give "category".',
    )


def _category(codes: np.ndarray, texts: pa.ChunkedArray, counts: np.ndarray) -> Variable:
    """The levels are those that occur, sorted."""
    names = [
        _level(text) if there else None
        for text, there in zip(texts.to_pylist(), counts, strict=True)
    ]
    levels = sorted({name for name in names if name is not None})
    index: dict[str | None, int] = {level: at for at, level in enumerate(levels)}
    return Variable(np.array([*(index.get(name, -1) for name in names), -1])[codes], tuple(levels))


def _level(text: str) -> str | None:
    # Spreadsheets, databases and Python each spell true and false their own way.
    if text.lower() in ("true", "false"):
        return text.lower()
    return None if text in SHEET_ERRORS else label(text)
