"""The values that events carry: float64 with NaN for a number, an index with -1 for a category."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pptpp.errors import Error, quoted

Kind = type[float] | tuple[str, ...]
"""`float` for a number, and its levels for a category."""


def has_value(values: np.ndarray) -> np.ndarray:
    """Which events have a value of the field."""
    return ~np.isnan(values) if values.dtype.kind == "f" else values >= 0


def as_column(values: np.ndarray, kind: Kind) -> np.ndarray | pd.Categorical:
    """A field as a column of a DataFrame, which `read_log` reads back as the same kind."""
    return pd.Categorical.from_codes(values, pd.Index(kind)) if isinstance(kind, tuple) else values


def check_names(names: Iterable[str]) -> None:
    """Refuse a field that would take the place of one of an event's own columns."""
    for name in {"case", "time", "mark"}.intersection(names):
        raise Error(f"a field cannot be called {quoted(name)}, as every event has that. Rename it.")


def checked(
    fields: Mapping[str, ArrayLike], kinds: Mapping[str, Any], events: int
) -> tuple[dict[str, np.ndarray], dict[str, Kind]]:
    """A caller's arrays and kinds as a log holds them. A field without a kind is a number."""
    for name in set(kinds).difference(fields):
        raise Error(f"field_kinds names {quoted(name)}, which is not among the fields.")
    arrays: dict[str, np.ndarray] = {}
    found: dict[str, Kind] = {}
    for name in dict.fromkeys([*kinds, *fields]):
        values, levels = np.asarray(fields[name]), kinds.get(name, float)
        if values.shape != (events,):
            raise Error(f"lengths add up to {events}, so field {quoted(name)} must be that long.")
        if levels is float:
            if values.dtype.kind not in "biuf":
                raise Error(f"field {quoted(name)} must hold numbers, with NaN for none.")
            arrays[name], found[name] = values.astype(np.float64, copy=False), float
        else:
            arrays[name], found[name] = _indices(name, values, levels), tuple(map(str, levels))
    return arrays, found


def _indices(name: str, values: np.ndarray, levels: Sequence[str]) -> np.ndarray:
    if len(values) and not (
        values.dtype.kind in "iu" and -1 <= values.min() <= values.max() < len(levels)
    ):
        raise Error(f"field {quoted(name)} must hold indices into its levels, with -1 for none.")
    return values.astype(np.int64, copy=False)
