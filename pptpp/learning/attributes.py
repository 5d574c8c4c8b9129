"""What a model knows of cases before any event: their attributes and when they start."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pptpp.errors import Error, quoted, suggestion
from pptpp.events import Log
from pptpp.events.marks import spelling
from pptpp.events.zones import local_origin
from pptpp.protocol import Attribute, Cases, Model
from pptpp.protocol.records import Attributes

# Rarer levels than the commonest this many are read as unknown.
MOST_LEVELS = 200
# So is a level of fewer cases than this. It teaches nothing, and in a saved model it would point to
# those cases, as an e-mail address does.
FEWEST_CASES = 3


def describe(name: str, values: np.ndarray, fewest: int = FEWEST_CASES) -> Attribute:
    """The attribute whose values in a training log are `values`."""
    known = pd.Series(values).dropna()
    if known.empty:
        raise Error(f"The attribute {quoted(name)} has no value at any case's first event.")
    if values.dtype.kind == "f":
        return Attribute(name, (), float(known.mean()), float(known.std(ddof=0)) or 1.0)
    counts = known.value_counts()
    common = list(counts.index[counts >= fewest][:MOST_LEVELS]) or [Log.POOL]
    levels = tuple(sorted(common))
    return Attribute(name, levels, levels.index(common[0]))


def seconds(moments: np.ndarray) -> np.ndarray:
    """Dates as float64 seconds since 1970."""
    return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def cases_in(model: Model, log: Log) -> Cases:
    """The cases of `log`. An attribute that the log lacks, or a new level, is unknown."""
    cases = model.blank_cases(len(log))
    if log.dated:
        origin = torch.as_tensor(
            seconds(local_origin(log, model.conventions.zone)), device=model.device
        )
        cases = replace(cases, origin=origin)
    described = model.conventions.attributes
    if not model.conventions.fitted:
        described = tuple(describe(name, values, 1) for name, values in log.attributes.items())
    given = {
        each: _numbers(each, log.attributes[each.name])
        for each in described
        if each.name in log.attributes
    }
    return _with(cases, given)


def new_levels(model: Model, log: Log) -> tuple[dict[int, str], dict[int, str]]:
    """By the index of a case: errors for levels that are misspelt, and notes for unknown ones."""
    errors: dict[int, str] = {}
    notes: dict[int, str] = {}
    for each in model.conventions.attributes:
        if not each.levels or each.name not in log.attributes:
            continue
        values, known = log.attributes[each.name], {spelling(level): level for level in each.levels}
        for case in np.flatnonzero(np.isnan(_numbers(each, values)) & pd.notna(values)).tolist():
            value = str(level_of(values[case]))
            new = f"The model knows no value {quoted(value)} of {quoted(each.name)}"
            if meant := known.get(spelling(value)):
                errors[case] = f"{new}. Did you mean {quoted(meant)}?"
            else:
                notes[case] = f"{notes.get(case, '')} {new}, and takes it as unknown.".lstrip()
    return errors, notes


def cases_of(
    model: Model, attributes: Mapping[str, Any] | None = None, origin: Any = None, size: int = 1
) -> Cases:
    """`size` new cases with the same `attributes`, starting at the local date and time `origin`.

    Attributes that are not given are unknown, and by default a case starts where the training log
    ends. `origin` may also be in seconds since 1970.
    """
    cases = model.blank_cases(size)
    if origin is not None:
        if not isinstance(origin, int | float):
            moment, zone = pd.Timestamp(origin), model.conventions.zone
            moment = moment.tz_convert(zone) if zone and moment.tz else moment
            origin = seconds(moment.tz_localize(None).to_datetime64())
        origins = torch.full((size,), float(origin), dtype=torch.float64, device=model.device)
        cases = replace(cases, origin=origins)
    if attributes is None:
        return cases
    if not isinstance(attributes, Mapping):
        raise Error(f'attributes is a dict such as {{"priority": "high"}}, not {attributes!r}.')
    given = {}
    for name, value in attributes.items():
        each = _attribute(model, str(name))
        (number,) = _numbers(each, np.array([value], dtype=object))
        if math.isnan(number) and not pd.isna(value):
            raise Error(
                f"The model never saw the value {quoted(str(value))} of {quoted(each.name)}."
                + (
                    suggestion(str(value), each.levels)
                    or f" It knows {', '.join(each.levels[:9])}."
                )
            )
        given[each] = np.full(size, number)
    return _with(cases, given)


def _attribute(model: Model, name: str) -> Attribute:
    if not model.conventions.fitted:
        return Attribute(name, (), 0.0)
    known = {each.name: each for each in model.conventions.attributes}
    if name not in known:
        has = f"It has {', '.join(map(quoted, known))}." if known else "It was fitted without any."
        raise Error(f"The model has no attribute {quoted(name)}.{suggestion(name, known)} {has}")
    return known[name]


def _numbers(attribute: Attribute, values: np.ndarray) -> np.ndarray:
    """The numbers or the levels' indices, NaN where unknown."""
    if attribute.levels:
        index: dict[str | None, float] = {
            level: float(at) for at, level in enumerate(attribute.levels)
        }
        return np.array([index.get(level_of(value), math.nan) for value in values])
    numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~np.isfinite(numbers) & pd.notna(values)).any():
        raise Error(
            f"The attribute {quoted(attribute.name)} is a number to this model, "
            f"and {quoted(str(values[bad][0]))} is not one."
        )
    return numbers


def level_of(value: Any) -> str | None:
    """The text of a value, as `read_log` would have spelled it among other text."""
    if pd.isna(value):
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if str(value).lower() in ("true", "false") else str(value)


def _with(cases: Cases, given: Mapping[Attribute, np.ndarray]) -> Cases:
    values, known = Attributes(cases.attributes), dict(cases.known)
    for each, numbers in given.items():
        dtype = torch.long if each.levels else torch.get_default_dtype()
        filled = np.nan_to_num(numbers, nan=each.typical)
        values[each.name] = torch.as_tensor(filled, device=cases.device).to(dtype)
        known[each.name] = torch.as_tensor(~np.isnan(numbers), device=cases.device)
    return replace(cases, attributes=values, known=known)
