"""`observe` for hundreds of queries on one log."""

import numpy as np

from pptpp.events import Log
from pptpp.query import parse
from pptpp.query.recorded import Cases, observe_cases
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree


class Observer:
    """Gives a query's value on the cases of `logs`, one after another; NaN where it has none.

    The logs have the same marks, unit and fields.
    """

    def __init__(self, *logs: Log) -> None:
        self.log = logs[0]
        columns = [
            (
                log.mark,
                log.numbers if log.time is None else log.time,
                log.lengths,
                log.finished,
                log.watched,
            )
            for log in logs
        ]
        mark, time, lengths, finished, watched = map(np.concatenate, zip(*columns, strict=True))
        fields = {name: np.hstack([log.fields[name] for log in logs]) for name in self.log.fields}
        self.cases = Cases.of(mark, time, lengths, finished, watched, fields)

    def __call__(self, query: tree.Query | str) -> np.ndarray:
        log, query = self.log, parse(query) if isinstance(query, str) else query
        setting = Setting(
            query,
            log.marks,
            unit=log.unit,
            timed=log.time is not None,
            ends=True,
            fields=log.field_kinds,
        )
        return observe_cases(query, setting, self.cases).value
