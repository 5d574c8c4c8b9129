"""What a column's values look like: labels, dates or times of day."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.events.values.numerals import is_number, present
from pptpp.events.values.parts import MIDNIGHT
from pptpp.events.values.table import BadValue, flags
from pptpp.events.values.times import CLOCK, read_times

_DATE = r"(?i)\d[-/.]\d\d?[-/.]\d\d|\d[-/ .]*[a-z]{3,9}[-/ ,.]*\d\d|^[a-z]{3,9}\.? \d+\w*,? \d{4}"
_CODES = re.compile(
    r"(?i:(^|[\W_])(id|key|code|zip|postcode|sku|resource|user|agent|clerk)$|^id[\W_]|variant)"
    r"|[a-z]I[Dd]$"
)
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?\d\d\d*Z?)?$"
_EPOCH = r"^1\d{9}(\d{3}){0,3}(\.\d+)?$"
_TIME_OF_DAY = r"(?i)^\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m|[a-z]{1,5}|[+-]\d\d:?\d\d)?$"


def values_in(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values that are not missing, as text."""
    if pa.types.is_nested(column.type):
        return pa.chunked_array([], pa.string())
    return present(column).drop_null()


def mostly(column: pa.ChunkedArray, pattern: str) -> bool:
    """Whether over half of the values match."""
    values = values_in(column)
    return 2 * int(flags(pc.match_substring_regex(values, pattern)).sum()) > len(values)


def holds_labels(column: pa.ChunkedArray) -> bool:
    """Whether values repeat, and are words or whole numbers."""
    values = values_in(column)
    repeats = len(values.unique()) < len(values)
    return repeats and not _has_fractions(values) and not holds_dates(column)


def holds_codes(name: str, column: pa.ChunkedArray) -> bool:
    """Whether the column's name shows that its whole numbers say who or what, and not how much."""
    return bool(_CODES.search(name)) and not _has_fractions(values_in(column))


def _has_fractions(values: pa.ChunkedArray) -> bool:
    return bool(
        (is_number(values) & flags(pc.match_substring_regex(values, r"[.,]\d*[1-9]"))).any()
    )


def holds_clock(column: pa.ChunkedArray) -> bool:
    """Whether values are times of day, or durations that are written like them."""
    return mostly(column, f"{CLOCK}|{_TIME_OF_DAY}")


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Whether values are dates, with or without a time of day."""
    values = values_in(column)[:50]
    if not mostly(values, _DATE):
        return False
    try:
        return read_times(values, preferred="%d/%m/%Y", lenient=True).dated
    except BadValue as bad:
        return "cannot read" not in bad.problem


def holds_numbered_dates(column: pa.ChunkedArray) -> bool:
    """Whether values are like 20250304 or count from 1970, as those of an id may too."""
    return mostly(column, f"{_COMPACT_DATE}|{_EPOCH}")


def holds_compact_clock(column: pa.ChunkedArray, hours: bool) -> bool:
    """Whether values are all times of day such as 224500 or 0615, or else whole `hours`."""
    values = values_in(column)
    if not len(values) or not flags(pc.match_substring_regex(values, r"^\d{1,6}$")).all():
        return False
    numbers, width = values.cast(pa.int64()).to_numpy(), pc.max(pc.utf8_length(values)).as_py()
    seconds = numbers * 100 ** (3 - (width + 1) // 2)
    valid = (seconds <= 240000) & (seconds % 10000 < 6000) & (seconds % 100 < 60)
    return bool(np.all(valid)) and (width > 3 or (hours and width < 3))


def whole_days(column: pa.ChunkedArray) -> bool:
    """Whether dates have no time of day."""
    days = pc.replace_substring_regex(values_in(column), MIDNIGHT, "")
    return not flags(pc.match_substring_regex(days, r"\d:\d\d|^\d{8}T?\d")).any()
