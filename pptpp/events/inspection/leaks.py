"""Columns that give the future away.

An export often writes a case's final total, duration or outcome on each of its rows. A model that
is given one forecasts well on the export, and badly on a running case. Such a column is known by
its value at a case's first event, which agrees with something that only later events decide.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from pptpp.errors import quoted
from pptpp.events import clock
from pptpp.events.fields import as_column
from pptpp.events.log import Log

# Columns are compared on about this many events, and with the commonest this many marks.
_EVENTS, _MARKS = 50_000, 20
# The share of cases in which a column must agree with an outcome.
_AGREE = 0.9
# A number with no more values than this may also be a label of the outcome.
_FLAG = 5


def leaks(log: Log, spare: pd.DataFrame) -> dict[str, str]:
    """For each field, attribute or `spare` column that gives the future away, what it tells."""
    named = pd.Index(log.ids).isin(spare.index)
    some = np.arange(len(log)) % (len(log.mark) // _EVENTS + 1) == 0
    # A resampled log has some cases twice.
    log = log.take((named | some) & (log.lengths > 0) & ~pd.Index(log.ids).duplicated())
    if (log.lengths > 1).sum() < 3:
        return {}
    ids = pd.Index(log.ids)
    columns = {name: as_column(log.fields[name], kind) for name, kind in log.field_kinds.items()}
    fields = pd.DataFrame(columns, ids[log.case])
    spare = spare[spare.index.isin(ids)]
    seen = spare.index.value_counts().reindex(ids, fill_value=0)
    whole = spare[spare.index.isin(ids[seen == log.lengths])]
    totals = dict(_counts(log)) | dict(_totals(fields)) | dict(_totals(whole))
    labels, times = dict(_labels(log)), dict(_times(log))
    at_start = {name: pd.Series(values, ids) for name, values in log.attributes.items()}
    for rows in (fields, spare):
        at_start |= {str(name): each for name, each in rows[~rows.index.duplicated()].items()}
    found = {}
    for name, values in at_start.items():
        if told := next(_told(values.dropna(), log, totals, labels, times), None):
            found[name] = told
    return found


def _told(
    values: pd.Series,
    log: Log,
    totals: Mapping[str, pd.DataFrame],
    labels: Mapping[str, pd.Series],
    times: Mapping[str, pd.Series],
) -> Iterator[str]:
    if values.dtype.kind == "M":
        if log.dated and _ends_then(values, log):
            yield "the time of its last event"
        return
    if values.dtype.kind == "f":
        yield from (words for words, total in totals.items() if _equals(values, total))
        yield from (words for words, time in times.items() if _in_step(values, time))
    if values.dtype.kind != "f" or values.nunique() <= _FLAG:
        yield from (words for words, label in labels.items() if _decides(values, label))


def _counts(log: Log) -> Iterator[tuple[str, pd.DataFrame]]:
    """Totals are frames by case, with the value at its `first` event and its `final` one."""
    yield "its number of events", pd.DataFrame({"first": 1, "final": log.lengths}, log.ids)
    for mark in _commonest(log):
        own = log.mark == mark
        counts = {"first": own[log.offsets[:-1]] * 1, "final": np.bincount(log.case, own)}
        yield f"its number of {quoted(log.marks[mark])}", pd.DataFrame(counts, log.ids)


def _totals(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, column in rows.select_dtypes("float").items():
        first, cases = column[~column.index.duplicated()], column.groupby(level=0)
        for words, final in (
            ("sum", cases.sum(min_count=1)),
            ("greatest", cases.max()),
            ("least", cases.min()),
            ("last", cases.last()),
            ("mean", cases.mean()),
        ):
            total = pd.DataFrame({"first": first, "final": final}).dropna(subset="final")
            if words == "sum":
                total = total.reindex(first.index).fillna(0.0)
            yield f"its {words} {'of ' * (words == 'sum')}{quoted(str(name))}", total


def _times(log: Log) -> Iterator[tuple[str, pd.Series]]:
    if log.time is not None:
        going = log.lengths > 1
        yield "its duration", pd.Series(log.last, log.ids)[going]
        yield (
            "the wait for its next event",
            pd.Series(log.gaps[log.offsets[:-1][going] + 1], log.ids[going]),
        )


def _labels(log: Log) -> Iterator[tuple[str, pd.Series]]:
    """Outcomes that are categories, in the cases whose first event does not show them."""
    first = pd.Series(log.mark[log.offsets[:-1]], log.ids)
    outcomes = {"its last mark": pd.Series(log.last_mark, log.ids)[log.finished]}
    for mark in _commonest(log):
        has = pd.Series(np.bincount(log.case, log.mark == mark) > 0, log.ids)
        outcomes[f"whether it will have {quoted(log.marks[mark])}"] = has[log.finished]
    for words, outcome in outcomes.items():
        if len(outcome) and not _decides(first, outcome):
            yield words, outcome


def _commonest(log: Log) -> np.ndarray:
    return np.argsort(-np.bincount(log.mark), kind="stable")[:_MARKS]


def _equals(values: pd.Series, total: pd.DataFrame) -> bool:
    """Whether `values` are the final ones, to the cent, in cases where those were still to come."""
    case = total.index.get_indexer(values.index)
    first, final = total.to_numpy(float)[case[case >= 0]].T
    agree = np.isclose(values.to_numpy()[case >= 0], final, rtol=1e-6, atol=0.006)
    news = ~np.isclose(first, final)
    varied = len(np.unique(final[agree & news])) >= 3
    return bool(varied and agree.mean() >= _AGREE and agree[news].mean() >= _AGREE)


def _in_step(values: pd.Series, time: pd.Series) -> bool:
    """Whether `values` are that time in some unit, perhaps rounded."""
    both = pd.concat([values, time], axis=1, join="inner")
    if both.nunique().min() < 6:
        return False
    return bool(
        both.corr().to_numpy()[0, 1] > 0.99 and both.rank().corr().to_numpy()[0, 1] > _AGREE
    )


def _ends_then(dates: pd.Series, log: Log) -> bool:
    """Whether dates are within a day of the last event, in cases that lasted for longer."""
    day, cases = np.timedelta64(1, "D"), pd.Index(log.ids).get_indexer(dates.index)
    last = clock.at(log, cases, log.last[cases])
    off, lasted = np.abs(dates.to_numpy() - last), last - log.origin[cases]
    exact, near = (off < lasted / 100)[lasted > 0 * day], (off <= day)[lasted > 2 * day]
    return any(len(agree) >= 3 and agree.mean() >= _AGREE for agree in (exact, near))


def _decides(values: pd.Series, label: pd.Series) -> bool:
    """Whether two cases of one value hardly ever differ in `label`, though two at random do."""
    case = label.index.get_indexer(values.index)
    value, outcome = (pd.factorize(each[case >= 0])[0] for each in (values, label.to_numpy()[case]))
    sizes, shares = np.bincount(value), np.bincount(outcome) / max(len(outcome), 1)
    _, cell, counts = np.unique(
        value * len(shares) + outcome, return_inverse=True, return_counts=True
    )
    # The chance that a case differs from another of its value, added up over those with any.
    differing = ((sizes[value] - counts[cell]) / np.maximum(sizes[value] - 1, 1)).sum()
    by_chance = (sizes - 1).sum() * (1 - shares @ shares)
    return bool(by_chance >= 5 and differing <= by_chance * (1 - _AGREE) / 2)
