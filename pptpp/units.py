"""Units of time, shared by logs, models and queries."""

import math
import re
from datetime import timedelta

from pptpp.errors import Error, quoted

SECONDS = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_DURATION = re.compile(rf"\s*({_NUMBER})\s*({'|'.join(SECONDS)}|t)?\s*")


def check_unit(unit: str | None) -> str | None:
    """`unit` itself, if it is one of ours or None (plain numbers)."""
    if unit is not None and unit not in SECONDS:
        raise Error(f"{quoted(str(unit))} is not a unit of time. Use one of {', '.join(SECONDS)}.")
    return unit


def convert(amount: float, source: str, target: str) -> float:
    """`amount` of the unit `source`, in the unit `target`.

    >>> convert(45, "min", "h")
    0.75
    """
    return amount * SECONDS[source] / SECONDS[target]


def read_duration(given: object) -> tuple[float, str | None] | None:
    """The amount and unit of a timedelta, a number, or text such as "2h"; None for anything else.

    A plain number has no unit, and "t" stands for the model's own.

    >>> read_duration("1.5 d"), read_duration(timedelta(minutes=90)), read_duration(3)
    ((1.5, 'd'), (90.0, 'min'), (3.0, None))
    """
    if isinstance(given, timedelta):
        seconds = given.total_seconds()
        unit = next((each for each in ("d", "h", "min") if seconds % SECONDS[each] == 0), "s")
        return convert(seconds, "s", unit), unit
    found = _DURATION.fullmatch(str(given))
    return (float(found[1]), found[2]) if found else None


def suited(amount: float, unit: str) -> str:
    """The largest unit, up to a day, of which `amount` in `unit` is at least one as printed."""
    filled = (each for each in ("d", "h", "min", "s") if abs(convert(amount, unit, each)) >= 0.9995)
    return next(filled, "ms") if 0 < abs(amount) < math.inf else unit


def span_text(amount: float, unit: str | None, shown: str | None = None) -> str:
    """A length of time for a reader: three digits, in the unit `shown` or one that suits it.

    >>> span_text(891.84, "h"), span_text(0.25, "h"), span_text(12345.6, None)
    ('37.2 d', '15 min', '12,346')
    """
    if unit is not None:
        shown = shown or suited(amount, unit)
        amount = convert(amount, unit, shown)
    number = f"{amount:,.0f}" if abs(amount) >= 100 else f"{amount:.3g}"
    return number if unit is None else f"{number} {shown}"
