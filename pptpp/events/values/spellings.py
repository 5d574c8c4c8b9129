"""Dates as people write them, with one order of day and month for the whole column.

A value is split into its date, its time of day and its UTC offset. Only the date can be
ambiguous, and a log has few distinct dates, so each spelling is tried on all of them.
"""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pptpp.errors import Error, quoted
from pptpp.events.values.table import HEAD_ROWS, BadValue, encode, flags
from pptpp.events.values.zones import ZONE, written_offset

DATE_DIRECTIVES = re.compile("%[dmbBjyY]")

_CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"[\s\pZ]*(?P<half>[ap]\.?m\.?)?"
)
_PARTS = (
    rf"(?i)^(?P<date>.+?)(?:(?:[T\s\pZ,_:]+|,? at | - ){_CLOCK}\s*(?P<zone>{ZONE})?"
    r"(?: [A-Z]{3,5}|\[[\w/+-]+\])??)?$"
)
# Spellings that do not fall into those parts until they are rewritten: 20250304T1015, and C's
# and Java's Tue Mar 4 10:15:00 CET 2025.
_REWRITTEN = {
    r"^(\d{8}|\d{4}-\d\d-\d\d)[T _-](\d\d)(\d\d)(\d\d)": r"\1 \2:\3:\4",
    r"^(\d{8}|\d{4}-\d\d-\d\d)[T _-](\d\d)(\d\d)(\D|$)": r"\1 \2:\3\4",
    r"^(\pL{3} \pL{3}) +(\d\d?) (\d\d:.*) (\d{4})$": r"\1 \2 \4 \3",
}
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


@dataclass(frozen=True)
class Dates:
    """Written dates: datetime64[us] on the wall clock, and how they were spelt.

    `utc_offset` is in minutes, if the text has any. `nanoseconds` are those past each microsecond.
    """

    local: np.ndarray
    spelling: str
    utc_offset: np.ndarray | None
    nanoseconds: np.ndarray


def read_dates(
    text: pa.ChunkedArray,
    time_format: str | None,
    preferred: str | None,
    lenient: bool,
    zone: str | None,
) -> Dates:
    """Read dates, each with any time of day and offset that follows it.

    `time_format` is the spelling of the whole value or of its date. `preferred` settles an
    ambiguous date, and `zone` an ambiguous abbreviation. An unreadable value is an error, or NaT if
    `lenient`.
    """
    if time_format and re.search("%[HIcXT]", time_format):
        local, nanoseconds, zones = _spelt_out(text, time_format)
        spelling = time_format
    else:
        plain, sample = text, text.drop_null()[:HEAD_ROWS]
        for pattern, replacement in _REWRITTEN.items():
            if flags(pc.match_substring_regex(sample, pattern)).any():
                plain = pc.replace_substring_regex(plain, pattern, replacement)
        parts = pc.extract_regex(plain, _PARTS)
        codes, dates = encode(pc.struct_field(parts, "date"))
        days, spelling = _settle(dates.to_pylist(), codes, time_format, preferred)
        clock, nanoseconds = _time_of_day(parts)
        local = np.append(days, np.datetime64("NaT", "us"))[codes] + clock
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
        return Dates(local, spelling, None, nanoseconds)
    if (readable & ~zoned).any():
        rows = sorted([int(zoned.argmax()), int((readable & ~zoned).argmax())])
        first, second = (quoted(text[row].as_py()) for row in rows)
        raise BadValue(
            rows[1],
            f"times with and without a UTC offset are mixed ({first} and {second}), so their "
            "order is unknown. Give an offset on all of them or on none.",
        )
    return Dates(local, spelling, utc_offsets(codes, names.to_pylist(), zone), nanoseconds)


def utc_offsets(codes: np.ndarray, endings: list[str], zone: str | None) -> np.ndarray:
    """Each row's offset in minutes, from its index into the distinct `endings` of a column."""
    # Beside its own summer time, CST is America's and not China's.
    zone = zone or ("America/Chicago" if "CDT" in endings else None)
    offsets = [written_offset(ending, zone) for ending in endings]
    if None in offsets:
        at = offsets.index(None)
        raise BadValue(
            int((codes == at).argmax()),
            f"{endings[at]} is not the name of one time zone. Say which is meant with timezone= "
            '(--timezone), such as "Asia/Kolkata".',
        )
    return np.array([*offsets, 0], np.int16)[codes]


def _spelt_out(
    text: pa.ChunkedArray, spelling: str
) -> tuple[np.ndarray, np.ndarray, pa.ChunkedArray]:
    """Wall-clock times, their nanoseconds, and their zones as written."""
    zones = pa.chunked_array([pa.nulls(len(text), pa.string())])
    before, *after = re.split("(?:%:?z|%Z)(?: ?%Z)?", spelling, maxsplit=1)
    if after:
        # pandas reads no column of several offsets as wall-clock times, so the zone is cut out.
        end = re.sub("%.", r"[\\pL\\d]+", re.escape(after[0])).replace(r"\ ", " +")
        pattern = rf"^(?P<before>.*?)\s*(?P<zone>{ZONE})(?: [A-Z]{{3,5}})??(?P<after>{end})$"
        parts = pc.extract_regex(text.cast(pa.string()), pattern)
        head, zones, tail = (pc.struct_field(parts, name) for name in ("before", "zone", "after"))
        text = pc.binary_join_element_wise(head, tail, "")
        spelling = before.rstrip() + after[0]
    # pandas takes these words for the present, whatever the format.
    values = text.to_pandas()
    values = values.mask(values.isin(["now", "today"]))
    try:
        local = pd.to_datetime(values, format=spelling, errors="coerce")
    except (ValueError, re.error) as fault:
        raise Error(f"{quoted(spelling)} is not a usable time format: {fault}") from None
    return local.to_numpy("M8[us]"), local.dt.nanosecond.fillna(0).to_numpy(np.int16), zones


def _time_of_day(parts: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The time since midnight in microseconds, and the nanoseconds past them."""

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
    micro, nano = np.divmod(number("fraction", 9), 1000)
    ticks = ((hour * 60 + minute) * 60 + second) * 1_000_000 + micro
    return np.where(valid, ticks.view("m8[us]"), np.timedelta64("NaT", "us")), nano.astype(np.int16)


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
