"""Times that are written in several columns."""

import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error
from pptpp.events.values.numerals import present

MIDNIGHT = r"[T ]0?0:00(:00(\.0+)?)?$| 12:00(:00)? ?AM$"
"""The time of day that many programs write after a date that has none."""


def joined_times(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column of times, from itself or from a date and a time of day.

    The date is one column, or three for year, month and day. The time of day is none, one, or
    those for hour, minute and second.

    >>> joined_times([pa.chunked_array([[n]]) for n in (2025, 3, 1, 61000)]).to_pylist()
    ['2025-3-1 06:10:00']
    """
    if len(parts) == 1:
        return parts[0]
    texts = [present(part).cast(pa.string()) for part in parts]
    if len(texts) > 2 and _all_match(texts[0], r"^\d{4}$"):
        day, clock = pc.binary_join_element_wise(*texts[:3], "-"), texts[3:]
    else:
        day, clock = pc.replace_substring_regex(texts[0], MIDNIGHT, ""), texts[1:]
    if len(clock) > 3:
        raise Error("time names more columns than year, month, day, hour, minute and second.")
    return pc.binary_join_element_wise(day, _time_of_day(clock), " ") if clock else day


def _time_of_day(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    if len(parts) > 1:
        padded = (pc.replace_substring_regex(part, r"^(\d(\.|$))", r"0\1") for part in parts)
        return pc.binary_join_element_wise(*padded, ":")
    if not _all_match(parts[0], r"^\d{1,6}$"):
        # A workbook gives a time of day on the day before its calendar begins.
        return pc.replace_substring_regex(parts[0], r"^(1899-12-3[01]|1900-01-01)[T ]", "")
    # HH, HHMM or HHMMSS, which loses its leading zeros when it is stored as a number.
    longest = pc.max(pc.utf8_length(parts[0])).as_py()
    digits = pc.utf8_rpad(pc.utf8_lpad(parts[0], longest + longest % 2, "0"), 6, "0")
    return pc.replace_substring_regex(digits, r"(..)(..)(..)", r"\1:\2:\3")


def _all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())
