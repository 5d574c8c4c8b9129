"""The dates and numbers that databases write where a date is missing."""

import numpy as np

# The zeros of Unix, spreadsheets, SQL Server and .NET, and the usual stand-ins for "never".
_ZEROS = ["0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01"]
_NEVERS = ["2099-12-31", "2999-12-31", "3000-01-01", "4712-12-31", "9999-01-01", "9999-12-31"]
_DAYS = np.array(_ZEROS + _NEVERS, dtype="M8[us]")
_DAY = np.timedelta64(1, "D")
_NUMBERS = [0, -1, 99991231, 99991231235959]
_NUMBERS += [seconds * scale for seconds in (253402214400, 253402300799) for scale in (1, 1000)]


def placeholder_dates(values: np.ndarray) -> np.ndarray:
    """The rows that hold such a date, in any time zone, and far from the column's other dates.

    >>> placeholder_dates(np.array(["2025-01-06", "1970-01-01", "2025-01-09"], dtype="M8[us]"))
    array([1])
    """
    none = np.zeros(0, dtype=np.int64)
    if not len(values):
        return none
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    suspect = np.zeros(len(values), dtype=bool)
    for day in _DAYS[(low - 2 * _DAY < _DAYS) & (high + _DAY > _DAYS)]:
        suspect |= (values > day - _DAY) & (values < day + 2 * _DAY)
    if not suspect.any() or np.isnat(others := values[~suspect]).all():
        return none
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    margin = max(366 * _DAY, (high - low) // 2)
    return np.flatnonzero(suspect & ((values < low - margin) | (values > high + margin)))


def placeholder_numbers(numbers: np.ndarray) -> np.ndarray:
    """The rows that hold such a number, among others that are large and close together."""
    low, high = (end.reduce(numbers, initial=np.nan) for end in (np.fmin, np.fmax))
    if low not in _NUMBERS and high not in _NUMBERS:
        return np.zeros(0, dtype=np.int64)
    suspect = np.isin(numbers, _NUMBERS)
    low, high = (end.reduce(numbers[~suspect], initial=np.nan) for end in (np.fmin, np.fmax))
    return np.flatnonzero(suspect & (high < 1.5 * low))
