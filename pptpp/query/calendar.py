"""Dates, months and business time. A moment is a float64 of microseconds since 1970."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pptpp.errors import Error, quoted

_HOUR = 3_600_000_000
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_CLOCK = re.compile(r"\s*([01]?\d|2[0-4])(?::([0-5]\d))?(?::00)?\s*")
# Time zones are known between these moments. A simulated event may fall anywhere.
_EARLIEST, _LATEST = np.array(["1700", "2250"], "M8[us]").astype(np.float64)
# So many months or business days are as good as never, and far more would overflow.
_LONGEST = 60_000


@dataclass(frozen=True)
class Calendar:
    """When business is done, for deadlines in `bd` and `bh`. One `bd` is one day's working hours.

    Args:
        hours: when a working day opens and closes, as "9-17", "08:30-17:00" or a pair.
        days: the working days, as "Mon-Fri", "Sun-Thu" or "Mon,Wed,Fri".
        holidays: dates on which no work is done.
        zone: the wall clock on which all of this, and every date in a query, is read. `ask` and
            `observe` set it to the model's or the log's.

    >>> friday = np.array(["2026-01-02T16:00"], "M8[us]").astype(float)
    >>> Calendar(holidays=["2026-01-05"]).later(friday, 2.0, "bh")[0].astype("M8[us]").astype(str)
    array(['2026-01-06T10:00:00.000000'], dtype='<U...')
    """

    hours: str | Sequence[Any] = "9-17"
    days: str | Sequence[str] = "Mon-Fri"
    holidays: Iterable[Any] = ()
    zone: tzinfo | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "holidays", _dates(self.holidays))
        # Faults show here, and not only once a query needs business time.
        _ = self._shift, self._works

    @cached_property
    def _shift(self) -> tuple[int, int]:
        """From midnight to the opening, and from there to the close."""
        given = self.hours.split("-") if isinstance(self.hours, str) else self.hours
        found = [_CLOCK.fullmatch(str(each)) for each in np.ravel(given)]
        times = [(60 * int(each[1]) + int(each[2] or 0)) * _HOUR // 60 for each in found if each]
        if not (len(times) == len(found) == 2 and times[0] < times[1] <= 24 * _HOUR):
            raise Error(
                'Working hours are an opening and a later close on the same day, such as "9-17" '
                f'or "08:30-17:00", not {self.hours!r}.'
            )
        return times[0], times[1] - times[0]

    @cached_property
    def _works(self) -> list[bool]:
        """By weekday, from Monday."""
        text = self.days if isinstance(self.days, str) else ",".join(map(str, np.ravel(self.days)))
        works = [False] * 7
        for run in re.split(r"[\s,]+", re.sub(r"\s*-\s*", "-", text.strip())):
            ends = [name[:3].title() for name in run.split("-")]
            if len(ends) > 2 or not {*ends} <= {*_DAYS}:
                raise Error(
                    f'Working days are written as "Mon-Fri" or "Mon,Wed,Fri", not {self.days!r}.'
                )
            first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
            for day in range(first, first + (last - first) % 7 + 1):
                works[day % 7] = True
        return works

    def moment(self, wall: np.ndarray) -> np.ndarray:
        """When the clock first shows `wall`, or jumps past it."""
        ticks = wall.astype("M8[us]").view(np.int64)
        if self.zone is not None:
            known = ticks.clip(int(_EARLIEST), int(_LATEST))
            summer = np.ones(len(known), bool)
            times = pd.DatetimeIndex(known.view("M8[us]"))
            times = times.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")
            ticks = ticks + times.asi8 - known
        return ticks.astype(np.float64)

    def wall(self, moment: np.ndarray) -> np.ndarray:
        """What the clock shows at `moment`, as datetime64."""
        times = np.rint(moment).astype(np.int64).view("M8[us]")
        if self.zone is None:
            return times
        return pd.DatetimeIndex(times, tz="UTC").tz_convert(self.zone).tz_localize(None).to_numpy()

    def later(self, start: np.ndarray, amount: Any, unit: str) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last moment at which `amount` of `unit` has passed since `start`.

        They differ where business time runs out at a close, and stands still until the opening.
        """
        known = start.clip(_EARLIEST, _LATEST)
        wall, amount = self.wall(known), np.broadcast_to(amount, start.shape)
        if unit in ("mo", "y"):
            months = np.rint(np.minimum(amount * (12 if unit == "y" else 1), _LONGEST))
            first = last = self.moment(_months_later(wall, months.astype(np.int64)))
        else:
            each = self._shift[1] if unit == "bd" else _HOUR
            work = np.rint(np.minimum(amount * each, _LONGEST * self._shift[1])).astype(np.int64)
            first, last = map(self.moment, self._work_later(wall, work))
            first = np.where(work > 0, first, known)
        return np.maximum(first, known) + (start - known), np.maximum(last, known) + (start - known)

    def _work_later(self, wall: np.ndarray, work: np.ndarray) -> list[np.ndarray]:
        opens, length = self._shift
        business = np.busdaycalendar(self._works, list(self.holidays))
        day = wall.astype("M8[D]")
        done = ((wall - day).astype(np.int64) - opens).clip(0, length)
        work = work + done * np.is_busday(day, busdaycal=business)
        return [
            np.busday_offset(day, days, roll="forward", busdaycal=business)
            + (opens + work - days * length).astype("m8[us]")
            for days in ((work - 1) // length, work // length)
        ]


def _months_later(wall: np.ndarray, months: np.ndarray) -> np.ndarray:
    """The same day and time of a later month, or its last day if it is too short."""
    day, month = wall.astype("M8[D]"), wall.astype("M8[M]")
    target = month + months
    last = (target + 1).astype("M8[D]") - 1
    return np.minimum(target + (day - month), last) + (wall - day)


def _dates(given: Any) -> tuple[np.datetime64, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [] if given is None else [given]
    days = []
    for each in given:
        try:
            days.append(np.datetime64(date.fromisoformat(str(each).strip()[:10])))
        except ValueError:
            raise Error(
                f"The holiday {quoted(str(each))} is not a date such as 2026-12-25."
            ) from None
    return tuple(days)
