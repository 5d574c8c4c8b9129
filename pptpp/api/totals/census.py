"""Which cases a total counts, and in which groups."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from pptpp.api.present import present_of
from pptpp.api.situations import Situation
from pptpp.api.totals.arriving import with_arrivals
from pptpp.engines.joint import Census, Cohort
from pptpp.errors import Error, quoted, suggestion
from pptpp.events.read.formats import is_table
from pptpp.learning.reading import as_log
from pptpp.protocol import Model

# A cohort has at most so many cases, and so many events with their padding.
_CASES, _EVENTS = 4096, 2**19


def read_with(model: Model, history: Any, by: Any, known: Iterable[str], needed: list[str]) -> Any:
    """`history`; if it is a file or a table, as a log with the attributes `by` and `needed`."""
    if isinstance(by, str) and (isinstance(history, str | os.PathLike) or is_table(history)):
        return as_log(model, history, known, [by, *(name for name in needed if name not in known)])
    return history


def census_of(
    situation: Situation, arrivals: Any, by: str | None, seed: int
) -> tuple[Census, list[Any]]:
    """The cases of `situation` and the `arrivals`; and each group's value of the attribute `by`.

    Arrivals stand for any cases of the log that start after `now`.
    """
    log = situation.log
    later = (situation.elapsed < 0) & (arrivals is not None)
    if faults := sorted(case for case in situation.errors if not later[case]):
        raise _unanswerable(situation, faults)
    cases = np.flatnonzero(~later)
    group, values = np.zeros(len(log), dtype=np.int64), [None]
    if by is not None:
        group[cases], levels = pd.factorize(_attribute(situation, by)[cases], True, False)
        values = [None if pd.isna(level) else level for level in levels] or [None]
    groups = torch.as_tensor(group, device=situation.model.device)
    cohorts = [
        Cohort(present_of(situation, batch, seed), groups[batch], log.ids[batch])
        for batch in _batches(situation, cases)
    ]
    census = Census(cohorts, len(values))
    if arrivals is not None:
        census = with_arrivals(census, situation, cases, groups, arrivals, seed)
    return census, values


def _unanswerable(situation: Situation, cases: list[int]) -> Error:
    first, others = cases[0], len(cases) - 1
    text = f"Case {quoted(situation.log.ids[first])}: {situation.errors[first]} A total needs "
    text += f"every case, and {others:,} more cannot be answered." if others else "every case."
    if situation.elapsed[first] < 0:
        text += (
            " Forecast the later cases with arrivals= (--arrivals), or leave them out with "
            "log.split_at(now) (--open)."
        )
    return Error(text)


def _attribute(situation: Situation, name: str) -> np.ndarray:
    attributes = situation.log.attributes
    if not isinstance(name, str) or name not in attributes:
        hint = suggestion(str(name), attributes) or " Name it in read_log(attributes=)."
        raise Error(f"by: the log has no attribute {quoted(str(name))}.{hint}")
    return attributes[name]


def _batches(situation: Situation, cases: np.ndarray) -> Iterator[np.ndarray]:
    """Running cases stay together, and so do histories of like length."""
    log = situation.log
    lengths = log.lengths
    for part in (cases[log.finished[cases]], cases[~log.finished[cases]]):
        rest = part[lengths[part].argsort(kind="stable")[::-1]]
        while len(rest):
            size = min(max(_EVENTS // max(lengths[rest[0]], 1), 1), _CASES)
            yield rest[:size]
            rest = rest[size:]
