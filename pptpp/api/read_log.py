"""`read_log` and `inspect` as users call them, where a formula may say which cases are finished."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

import numpy as np

from pptpp import events
from pptpp.api.observe import Record
from pptpp.errors import Error, quoted
from pptpp.events import Inspection, Log
from pptpp.query.compiling import as_query
from pptpp.query.syntax import tree


@dataclass(frozen=True)
class FinishingFormula:
    """A case is finished while the formula `text` holds of its events so far, taken as whole.

    A later log, or a history, may lack marks and levels that the formula names. That is no fault.
    """

    text: str

    def __post_init__(self) -> None:
        query = self._query
        of_many = any(isinstance(node, tree.Total) for node in query.walk())
        if not isinstance(query.subject, tree.Formula) or query.given or query.plan or of_many:
            raise Error(
                "finished is True or a formula of one case, such as "
                f'"sum(pay.amount) >= first(*.amount)", and {quoted(self.text)} is neither.'
            )

    def __call__(self, log: Log) -> np.ndarray:
        marks, kinds = [], dict(log.field_kinds)
        for node in self._query.walk():
            if isinstance(node, tree.Mark):
                marks.append(node.name)
            elif isinstance(node, tree.Test) and isinstance(
                own := kinds.get(node.field.name), tuple
            ):
                named = (value.text for value in node.values)
                kinds[node.field.name] = tuple(dict.fromkeys([*own, *named]))
        return self.record(replace(log, field_kinds=kinds), marks).observed().value == 1

    def record(self, log: Log, other_marks: Sequence[str] = ()) -> Record:
        """The formula on `log`, with each case taken as whole."""
        whole = replace(log, finished=np.ones(len(log), dtype=bool), watched=log.last)
        return Record.of(whole, self._query, other_marks=other_marks)

    @cached_property
    def _query(self) -> tree.Query:
        return as_query(self.text)


def with_formula(options: dict[str, Any]) -> dict[str, Any]:
    """Keywords of `read_log`, with the text of a formula as the rule that `events` can apply."""
    text = options.get("finished")
    return options | {"finished": FinishingFormula(text)} if isinstance(text, str) else options


def check_formula(log: Log) -> None:
    """Refuse a formula, just given for `log`, that names anything which the log lacks."""
    if isinstance(log.finishing, FinishingFormula):
        log.finishing.record(log)


@wraps(events.read_log)
def read_log(source: Any, **options: Any) -> Log:
    log = events.read_log(source, **with_formula(options))
    check_formula(log)
    return log


@wraps(events.inspect)
def inspect(log: Any, **options: Any) -> Inspection:
    if isinstance(log, Log):
        return events.inspect(log, **options)
    return events.inspect(read_log(log, **options))
