"""Answers as one long table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pptpp.engines.answering import Reply
from pptpp.estimates import Answer, Distribution
from pptpp.query import Compiled

_NUMBERS = [
    "value",
    "stderr",
    "interval_low",
    "interval_high",
    "lower",
    "upper",
    "undecided",
    "doubt",
]
_REST = ["calls", "engine", "stopped", "unit", "scope", "now", "notes", "error"]


def holds_answers(columns: set[str]) -> bool:
    """Whether these are the columns of a table of answers, with none that a user has added."""
    keys = {"case", "name", "query", "statistic", "at"}
    return {"query", "value", "stderr"} <= columns <= keys.union(_NUMBERS, _REST)


def rows_of(reply: Reply) -> list[dict[str, Any]]:
    """One row for an answer or an error, and one for each statistic of a distribution."""
    if isinstance(reply, Distribution):
        return [
            _row(answer) | {"statistic": kind, "at": at} for kind, at, answer in reply.summary()
        ]
    return [_row(reply) if isinstance(reply, Answer) else {"error": str(reply), "calls": 0}]


def _row(answer: Answer) -> dict[str, Any]:
    low, high = answer.interval
    return vars(answer) | {
        "interval_low": low,
        "interval_high": high,
        "notes": " ".join(answer.notes),
    }


def table(
    rows: Mapping[tuple[int, int], list[dict[str, Any]]],
    ids: np.ndarray | None,
    names: Sequence[str] | None,
    queries: Sequence[Compiled],
) -> pd.DataFrame:
    """The `rows` of each (case, query) in order; cases have `ids` and queries `names`, if many."""
    records = [
        row
        | {"query": queries[index].text}
        | ({} if ids is None else {"case": ids[case]})
        | ({} if names is None else {"name": names[index]})
        for case, index in sorted(rows)
        for row in rows[case, index]
    ]
    spread = any(query.kind == "distribution" for query in queries)
    keys = ["case"] * (ids is not None) + ["name"] * (names is not None) + ["query"]
    frame = pd.DataFrame(records, columns=keys + ["statistic", "at"] * spread + _NUMBERS + _REST)
    return frame.astype(dict.fromkeys(_NUMBERS, float))


def as_frame(reply: Answer | Distribution) -> pd.DataFrame:
    """One reply as a table."""
    spread = ["statistic", "at"] * isinstance(reply, Distribution)
    frame = pd.DataFrame(rows_of(reply), columns=["query", *spread, *_NUMBERS, *_REST])
    return frame.assign(query=reply.query)


def ranked(frame: pd.DataFrame, *, ascending: bool) -> pd.DataFrame:
    """Each query's rows in order of value, with errors last."""
    query = frame.groupby("name" if "name" in frame else "query", sort=False).ngroup()
    keyed = frame.assign(_query=query)
    ordered = keyed.sort_values(["_query", "value"], ascending=[True, ascending], kind="stable")
    return ordered.drop(columns="_query").reset_index(drop=True)
