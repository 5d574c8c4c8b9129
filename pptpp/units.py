"""Units of time, shared by logs, models and queries."""

from pptpp.errors import Error, quoted

SECONDS = {"ms": 0.001, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}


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
