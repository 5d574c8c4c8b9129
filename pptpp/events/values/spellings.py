"""Dates as people write them, with one order of day and month for the whole column.

A value is split into its date, its time of day and its UTC offset. Only the date can be
ambiguous, and a log has few distinct dates, so each spelling is tried on all of them.
"""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.values.table import BadValue, encode, flags

DATE_DIRECTIVES = re.compile("%[dmbBjyY]")

_ZONE = r"(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)"
_CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"[\s\pZ]*(?P<half>[ap]\.?m\.?)?"
)
_PARTS = (
    rf"(?i)^(?P<date>.+?)(?:(?:[T\s\pZ,_:]+|,? at | - ){_CLOCK}\s*(?P<zone>{_ZONE})?(?: UTC)?)?$"
)
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.IGNORECASE)
_DATES = [
    *(sign.join(["%Y", "%m", "%d"]) for sign in ("-", "/", ".", "")),
    *(
        sign.join([*order, year])
        for year in ("%Y", "%y")
        for sign in "/-"
        for order in (("%d", "%m"), ("%m", "%d"))
    ),
    # No country puts the month first between dots.
    *("%d.%m.%Y", "%d.%m.%y", "%d. %m. %Y", "%Y. %m. %d.", "%Y年%m月%d日", "%Y-%m"),
    *(
        spelling.replace("%b", month)
        for month in ("%b", "%B")
        for spelling in (
            *("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%d. %b %Y", "%d %b, %Y", "%Y-%b-%d"),
            *("%d %b %y", "%d-%b-%y", "%d/%b/%y", "%b %d, %Y", "%b %d %Y", "%b-%d-%Y"),
        )
    ),
]


def read_dates(
    text: pa.ChunkedArray, time_format: str | None, preferred: str | None, lenient: bool
) -> tuple[np.ndarray, np.ndarray | None, str]:
    """Wall-clock datetime64[us], UTC offsets in minutes if the text has any, and the spelling.

    `time_format` is the spelling of the whole value or of its date. `preferred` settles an
    ambiguity. An unreadable value is an error, or NaT if `lenient`.
    """
    if time_format and re.search("%[HIcXT]", time_format):
        local, zones = _spelt_out(text, time_format)
        spelling = time_format
    else:
        parts = pc.extract_regex(text, _PARTS)
        codes, dates = encode(pc.struct_field(parts, "date"))
        days, spelling = _settle(dates.to_pylist(), codes, time_format, preferred)
        local = np.append(days, np.datetime64("NaT", "us"))[codes] + _time_of_day(parts)
        zones = pc.struct_field(parts, "zone")
    readable = ~np.isnat(local)
    unreadable = flags(text.is_valid()) & ~readable
    if unreadable.any() and not (lenient and readable.any()):
        row = int(unreadable.argmax())
        known = f" The column's dates are spelt {spelling}." if readable.any() else ""
        raise BadValue(
            row,
            f"cannot read {quoted(text[row].as_py())} as a time.{known} Correct it, or give the "
            'spelling with time_format= (--time-format), such as "%d/%m/%Y %H:%M".',
        )
    codes, names = encode(zones)
    zoned = (codes >= 0) & readable
    if not zoned.any():
        return local, None, spelling
    if (readable & ~zoned).any():
        rows = sorted([int(zoned.argmax()), int((readable & ~zoned).argmax())])
        first, second = (quoted(text[row].as_py()) for row in rows)
        raise BadValue(
            rows[1],
            f"times with and without a UTC offset are mixed ({first} and {second}), so their "
            "order is unknown. Give an offset on all of them or on none.",
        )
    return local, offset_minutes(names)[codes], spelling


def offset_minutes(endings: pa.Array) -> np.ndarray:
    """The UTC offset that each text ends with; 0 for Z, UTC or GMT."""
    found = [_OFFSET.search(ending) for ending in endings.to_pylist()]
    return np.array(
        [int(f"{m[1]}{int(m[2]) * 60 + int(m[3] or 0)}") if m else 0 for m in found], np.int16
    )


def _spelt_out(text: pa.ChunkedArray, spelling: str) -> tuple[np.ndarray, pa.ChunkedArray]:
    zones = pa.chunked_array([pa.nulls(len(text), pa.string())])
    if spelling.endswith(("%z", "%Z")):
        parts = pc.extract_regex(text, rf"^(?P<local>.+?)\s*(?P<zone>{_ZONE})$")
        text, zones = pc.struct_field(parts, "local"), pc.struct_field(parts, "zone")
        spelling = spelling[:-2].rstrip()
    try:
        local = pd.to_datetime(text.to_pandas(), format=spelling, errors="coerce")
    except (ValueError, re.error) as fault:
        raise Error(f"{quoted(spelling)} is not a usable time format: {fault}") from None
    return local.to_numpy("M8[us]"), zones


def _time_of_day(parts: pa.ChunkedArray) -> np.ndarray:
    def number(name: str, digits: int = 0) -> np.ndarray:
        text = pc.struct_field(parts, name).fill_null("")
        if digits:
            text = pc.utf8_slice_codeunits(text, 0, digits)
        return pc.utf8_rpad(text, digits or 1, "0").cast(pa.int64()).to_numpy()

    hour, minute, second = number("hour"), number("minute"), number("second")
    half = pc.utf8_lower(pc.struct_field(parts, "half"))
    early, late = (flags(pc.starts_with(half, letter)) for letter in "ap")
    midnight = (hour == 24) & (minute == 0) & (second == 0)
    valid = ((hour < np.where(early | late, 13, 24)) | midnight) & (minute < 60) & (second <= 60)
    hour = np.where(early | late, hour % 12 + 12 * late, hour)
    ticks = ((hour * 60 + minute) * 60 + second) * 1_000_000 + number("fraction", 6)
    return np.where(valid, ticks.view("m8[us]"), np.timedelta64("NaT", "us"))


def _settle(
    dates: list[str], codes: np.ndarray, time_format: str | None, preferred: str | None
) -> tuple[np.ndarray, str]:
    """The distinct `dates` under the spelling that reads most rows; NaT where it fails."""
    if time_format:
        return _days(dates, time_format), time_format
    plain = [_without_ornament(date) for date in dates]
    sample = plain[:: max(1, len(plain) // 20)]
    possible = [s for s in _DATES if not np.isnat(_days(sample, s)).all()] or _DATES[:1]
    readings = {spelling: _days(plain, spelling) for spelling in possible}
    rows = np.bincount(codes[codes >= 0], minlength=len(dates))
    score = {spelling: rows[~np.isnat(days)].sum() for spelling, days in readings.items()}
    best, *rivals = (s for s in possible if score[s] == max(score.values()))
    for spelling in (best, *rivals):
        if preferred and preferred.startswith(spelling):
            return readings[spelling], spelling
    for rival in rivals:
        one, other = readings[best], readings[rival]
        differs = ~np.isnat(one) & ~np.isnat(other) & (one != other)
        # Where some dates fit only one spelling and some only the other, the misfits are reported.
        if differs.any() and np.array_equal(np.isnat(one), np.isnat(other)):
            at = int(differs.argmax())
            a, b = one[at].item(), other[at].item()
            raise BadValue(
                int((codes == at).argmax()),
                f"{dates[at]} can be {a.day} {a:%B} or {b:%B} {b.day}, and no row settles it. "
                f"Say which with time_format= (--time-format): {quoted(best)} or {quoted(rival)}.",
            )
    return readings[best], best


def _without_ornament(date: str) -> str:
    date = re.sub(r"(?<=\d)(st|nd|rd|th)\b|(?<=[A-Za-z]{3})\.", "", _WEEKDAY.sub("", date))
    return re.sub(r"\bSept\b", "Sep", date)


def _days(dates: list[str], spelling: str) -> np.ndarray:
    def day(date: str) -> datetime | None:
        try:
            return datetime.strptime(date, spelling)
        except (ValueError, re.error):
            return None

    return np.array([day(date) for date in dates], dtype="M8[us]")
