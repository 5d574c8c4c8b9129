"""`check`: hold a user's own model, or engine, to the contract that the built-in ones keep."""

from typing import Any

import pandas as pd

from pptpp.api.check.engines import check_engine
from pptpp.api.check.models import check_model
from pptpp.engines import Engine
from pptpp.errors import Error
from pptpp.protocol import Model

__all__ = ["check"]


def check(
    model: Model | Engine,
    log: Any = None,
    *,
    on: Model | None = None,
    query: Any = None,
    truth: float | None = None,
    budget: int | None = None,
) -> pd.DataFrame | None:
    """Raise a `pptpp.Error` that explains the first way in which a model or an engine is wrong.

    A model that reads attributes or dates, and was never fitted, needs a `log` that has them.

    An engine answers some questions with known answers, 200 times each, and the result is a table
    of its bias, coverage and width of interval. For an engine that knows one model's state, give
    your own question as `on=` (the model) and `query=`, and perhaps `truth=` and `budget=`.

    >>> from pptpp.models import Hawkes
    >>> check(Hawkes(["call", "visit"]))
    """
    if isinstance(model, Engine):
        return check_engine(model, on, query, truth, budget)
    if not isinstance(model, Model):
        kind = "a class" if isinstance(model, type) else f"a {type(model).__name__}"
        raise Error(f"check takes an instance of pptpp.Model or pptpp.Engine, and got {kind}.")
    check_model(model, log)
    return None
