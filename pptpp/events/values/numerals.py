"""Numbers as people write them, with one decimal sign for the whole column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import quoted
from pptpp.events.values.table import BadValue, flags, trimmed

SHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!"]
"""What a spreadsheet shows for a formula that fails."""

_MISSING = ["na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "nil", "\\n", "inf", "-inf"]
_MISSING += ["-", "--", "–", "—", ".", "?", "unknown", "missing", "tbd", "not available"]
_MISSING += [error.lower() for error in SHEET_ERRORS]

_SPACES = "'’ \u00a0\u202f"


def _pattern(decimal: str, grouping: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    return rf"^[-+−]?(({whole})(\{decimal}\d*)?|\{decimal}\d+)([eE][-+]?\d+)?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def present(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trimmed text, with null for a blank or for a word such as NULL that stands for one."""
    text = trimmed(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_MISSING, text.type)), None, text)


def is_number(text: pa.ChunkedArray) -> np.ndarray:
    """Whether each text is a number under either decimal sign."""
    return flags(pc.match_substring_regex(text, "|".join(_PATTERNS.values())))


def decimal_shown(text: pa.ChunkedArray) -> str | None:
    """The decimal sign, if all of `text` are numbers under one sign and not under the other."""
    fit = [
        sign
        for sign, pattern in _PATTERNS.items()
        if pc.all(pc.match_substring_regex(text, pattern)).as_py()
    ]
    return fit[0] if len(fit) == 1 else None


def read_numbers(column: pa.ChunkedArray, decimal: str | None = None) -> np.ndarray:
    """float64 with NaN where a value is missing. `decimal` is "." or ",", or None to tell.

    >>> read_numbers(pa.chunked_array([["1.234,5", "2,25", ""]]))
    array([1234.5 ,    2.25,     nan])
    """
    if decimal != "," or pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        try:
            column.slice(0, 100).cast(pa.float64(), safe=False)
            return column.cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowException:
            pass
    text = present(column)
    given = flags(text.is_valid())
    fits = {
        sign: flags(pc.match_substring_regex(text, pattern)) | ~given
        for sign, pattern in _PATTERNS.items()
        if decimal in (None, sign)
    }
    sign = max(fits, key=lambda sign: fits[sign].sum())
    if not fits[sign].all():
        row = int(fits[sign].argmin())
        written = (
            f" with the decimal sign {quoted(sign)}" if is_number(text[row : row + 1])[0] else ""
        )
        raise BadValue(row, f"{quoted(text[row].as_py())} is not a number{written}.")
    commas = flags(pc.match_substring(text, ","))
    if decimal is None and fits[","].all() and fits["."].all() and commas.any():
        raise unsettled("comma", text, int(commas.argmax()))
    text = pc.replace_substring_regex(text, f"[{',' if sign == '.' else '.'}{_SPACES}+]", "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")
    return text.cast(pa.float64()).to_numpy()


def unsettled(sign: str, text: pa.ChunkedArray, row: int) -> BadValue:
    """The fault of a number whose "comma" or "point" can be read in two ways."""
    return BadValue(
        row,
        f"the {sign} in {text[row].as_py()} can be a decimal sign or can group thousands, and "
        'no row settles it. Give the decimal sign with decimal="," or "." (--decimal).',
    )
