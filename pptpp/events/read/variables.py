"""Columns of numbers or categories: the fields of events, and the attributes of cases."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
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

# What programs write for no value. "NA", "none" and "unknown" may be levels.
_NULLS = ["NULL", "null", "\\N", "nan", "NaN", "<NA>", "N/A", "n/a", *SHEET_ERRORS]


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
    kind, coded = wanted.kind, pa.types.is_dictionary(column.type)
    if kind != "category":
        if pa.types.is_duration(column.type):
            return Variable(read_times(column).values, float)
        if column.type == pa.float64() and not pc.any(pc.is_inf(column)).as_py():
            return Variable(np.array(column.to_numpy()), float)
    codes, distinct = encode(column)
    texts = pa.chunked_array([distinct])
    # Each distinct text is read once, and `counts` gives it its weight.
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    found = None
    if kind == "number" or not (kind or coded):
        decimal = decimal if coded or is_text(column) else "."
        try:
            found = _numbers(texts, counts, wanted, name, role, decimal, beside)
        except BadValue as bad:
            raise BadValue(int((codes == bad.row).argmax()), bad.problem) from None
    found = found or _category(texts, counts, role)
    return replace(
        found, values=np.append(found.values, np.nan if found.kind is float else -1)[codes]
    )


def _numbers(
    texts: pa.ChunkedArray,
    counts: np.ndarray,
    wanted: Wanted,
    name: str,
    role: str,
    decimal: str | None,
    beside: pa.Table | None,
) -> Variable | None:
    """The number that each of the distinct `texts` stands for; None if they are levels."""
    given = present(texts)
    if role == "field":
        # An infinite value is a fault to report, since as a missing one it would go unseen.
        given = pc.if_else(pc.match_substring_regex(texts, "(?i)^-?inf$"), texts, given)
    given = pc.if_else(counts > 0, given, None)
    if pc.all(pc.match_substring_regex(given, DURATION)).as_py():
        return Variable(read_times(given).values, float)
    plain, signs = plain_numbers(given)
    numbers = is_number(plain)
    words = flags(given.is_valid()) & ~numbers
    # An attribute is never added up, so prices in several currencies can stand as labels.
    labels = role == "attribute" and len(pc.drop_null(signs).unique()) > 1
    if not wanted.kind and (labels or _is_category(given, counts, numbers, words)):
        return None
    all_lost = role == "field" and not (numbers.any() or wanted.remembered)
    if words.any() and (all_lost or not wanted.lenient):
        raise _stray_word(given, int(words.argmax()), role, name, wanted)
    refuse_mixed_signs(given, signs)
    plain, shown = pc.if_else(numbers, plain, None), None
    if decimal is None and (shown := decimal_shown(plain)) is None:
        _refuse_doubtful_points(plain, signs, beside)
    values = read_numbers(plain, decimal or shown)
    return Variable(values, float, int(counts[words].sum()), shown)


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
    # One word, such as "free", may well stand in more rows than all of many prices do.
    varied = 20 * words.sum() > numbers.sum()
    return bool(varied and counts[words].sum() >= counts[numbers].sum())


def _stray_word(given: pa.ChunkedArray, at: int, role: str, name: str, wanted: Wanted) -> BadValue:
    if wanted.kind:
        return BadValue(at, f"{quoted(given[at].as_py())} is not a number.")
    return BadValue(
        at,
        f"most values of this {role} are numbers, but {quoted(given[at].as_py())} is not. "
        f'To take such words as missing, give {role}s={{{quoted(name)}: "number"}} '
        f'(--{role}s {shlex.quote(name + "=number")}); for codes, give "category".',
    )


def _category(texts: pa.ChunkedArray, counts: np.ndarray, role: str) -> Variable:
    """The levels are those that occur, sorted."""
    if role == "field":
        texts = pc.if_else(pc.is_in(texts, pa.array(_NULLS, texts.type)), None, texts)
    names = [
        _level(text) if there and text else None
        for text, there in zip(texts.to_pylist(), counts, strict=True)
    ]
    levels = sorted({name for name in names if name is not None})
    index: dict[str | None, int] = {level: at for at, level in enumerate(levels)}
    return Variable(np.array([index.get(name, -1) for name in names], np.int64), tuple(levels))


def _level(text: str) -> str:
    # Spreadsheets, databases and Python each spell true and false their own way.
    if text.lower() in ("true", "false"):
        return text.lower()
    return label(text)
