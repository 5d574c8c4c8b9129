"""A query's window of time, and the same query with another, for totals by period."""

from dataclasses import replace
from typing import Any

from pptpp.errors import Error
from pptpp.query.compiling import QueryLike, as_query
from pptpp.query.syntax import tree
from pptpp.query.syntax.building import as_deadline
from pptpp.query.syntax.terms import is_time


def window_of(query: QueryLike) -> tree.Deadline:
    """The one duration or date that ends the subject's windows, and limits or caps its times."""
    parsed = as_query(query)
    found = [window for node in parsed.subject.walk() for window in _windows(node).values()]
    if not found:
        raise parsed.subject.error(
            "this has no window of time to split. Give it one, as in N(a, 4w) or T(a) <= 4w."
        )
    for window in found:
        if window != found[0]:
            raise window.error(
                f"this is a second window, beside {found[0]}. Only one can be split."
            )
    return found[0]


def with_window(query: QueryLike, duration: Any) -> tree.Query:
    """`query` with `duration` in place of its window: text, a timedelta, or a node of the tree.

    >>> print(with_window("E[total(sum(pay.amount, 4w) - N(remind, 4w))]", "7d"))
    E[total(sum(pay.amount, 7d) - N(remind, 7d))]
    """
    parsed, window = as_query(query), as_deadline(duration)
    if not is_time(window):
        raise Error(f'A window of time is a duration such as "7d", not {duration!r}.')
    window_of(parsed)
    subject = parsed.subject.mapped(
        lambda node: replace(node, **dict.fromkeys(_windows(node), window))
    )
    return replace(parsed, subject=subject)


def _windows(node: tree.Node) -> dict[str, tree.Deadline]:
    """The windows of time that `node` itself has, by the names of its attributes."""
    sides = [tree.uncapped(side) for side in node.children() if isinstance(side, tree.Term)]
    limits_a_time = isinstance(node, tree.Compare | tree.Capped) and any(
        isinstance(side, tree.Time) for side in sides
    )
    if not (limits_a_time or isinstance(node, tree.Count | tree.Aggregate)):
        return {}
    parts = vars(node).items()
    return {name: part for name, part in parts if isinstance(part, tree.Deadline) and is_time(part)}
