"""What a query means, with or without a model."""

from typing import Any

from pptpp.query import QueryLike
from pptpp.query.explanation import Explanation


def explain(query: QueryLike, model: Any = None, *, scope: str | None = None) -> Explanation:
    """The query in English, example futures, its product sets and graph, and warnings of traps.

    With a `model`, marks and units are checked and the cost of enumeration is the model's own.

    >>> explain("T(b) - T(a) <= 3h").warnings
    ['T(b) - T(a) <= 3h also holds when b came first, ... T(b after a) - T(a) <= 3h, ...']
    """
    if model is None:
        return Explanation(query, scope=scope)
    from pptpp.api.arguments import sites_of  # which imports torch

    sites = sites_of(model)
    return Explanation(
        query, model.marks, unit=model.unit, timed=sites.timed, ends=sites.ends, scope=scope
    )
