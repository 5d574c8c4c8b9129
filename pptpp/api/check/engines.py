"""An engine must be unbiased on known answers, with intervals that cover and are not too wide."""

import math
from typing import Any

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from scipy import stats
from torch import Tensor

from pptpp.api.ask import ask
from pptpp.engines import Engine
from pptpp.errors import Error
from pptpp.events import Log
from pptpp.protocol import Cases, Event, Model

_REPEATS, _BUDGET = 200, 2000
# Where no truth is given, it is the default engine's answer at this many times the budget.
_REFERENCE = 400
# A sound engine passes each limit but about once in 30,000: 4 standard errors.
_MOST_BIAS = 4.0
_LEAST_COVERAGE = 0.95 - _MOST_BIAS * math.sqrt(0.95 * 0.05 / _REPEATS)
# An interval may be this many times as wide as the spread between repeats calls for.
_MOST_WIDTH = 1.5
# Models compute in float32, so no engine matches the truth better than this.
_ROUNDING = 1e-6

_SWITCH = torch.tensor([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.4, 0.4, 0.2]], dtype=torch.float64)
_RATES = torch.tensor([1.0, 3.0, 0.5], dtype=torch.float64)


class Chain(Model):
    """A Markov chain that starts as after an "a". If `timed`, the last mark sets the gap's rate."""

    def __init__(self, timed: bool) -> None:
        super().__init__(["a", "b", "c"])
        self.timed = timed

    def start(self, cases: Cases) -> Tensor:
        return torch.zeros(len(cases), dtype=torch.long)

    def emit(self, state: Tensor) -> None:
        if self.timed:
            pyro.sample("gap", dist.Exponential(_RATES[state]))
        pyro.sample("mark", dist.Categorical(_SWITCH[state]))

    def update(self, state: Tensor, event: Event) -> Tensor:
        return event.mark


def _known(with_time: bool) -> list[tuple[Model, str, float]]:
    """Questions about `Chain`, with their answers by matrix algebra."""
    before_c, waits = _SWITCH[:2, :2], 1 / _RATES[:2]
    generator = _RATES[:2, None] * (before_c - torch.eye(2))
    known = [
        (False, "τ(c) = 14", before_c.matrix_power(13)[0] @ _SWITCH[:2, 2]),
        (True, "T(c) <= 3t", 1 - (3 * generator).matrix_exp()[0].sum()),
        (True, "E[T(c)]", torch.linalg.solve(torch.eye(2) - before_c, waits)[0]),
    ]
    return [(Chain(timed), query, float(x)) for timed, query, x in known if with_time or not timed]


def check_engine(
    engine: Engine, model: Model | None, query: Any, truth: float | None, budget: int | None
) -> pd.DataFrame:
    """A row of findings for each question; see `check`."""
    if (model is None) != (query is None):
        raise Error("To check an engine on your own question, give both on= and query=.")
    # A search gives bounds only without time.
    questions: list[Any] = _known(with_time=engine.selection.unbiased)
    if model is not None:
        questions = [(model, query, truth)]
    return pd.DataFrame([_measure(engine, budget or _BUDGET, *question) for question in questions])


def _measure(
    engine: Engine, budget: int, model: Model, query: Any, truth: float | None
) -> dict[str, Any]:
    doubt, new = 0.0, Log.from_arrays([0] * _REPEATS, [], [], [])
    if truth is None:
        reference = ask(model, query, new.take([0]), budget=_REFERENCE * budget, seed=1).iloc[0]
        truth, doubt = reference["value"], reference["stderr"]
    table = ask(model, query, new, engine=engine, budget=budget, seed=0)
    for error in table["error"].dropna():
        raise Error(error)
    value, low, high = table["value"], table["interval_low"], table["interval_high"]
    slack = _ROUNDING * abs(truth)
    bias = (value.mean() - truth) / math.hypot(value.sem(), doubt, slack)
    coverage = ((low - slack <= truth) & (truth <= high + slack)).mean()
    width = (high - low).median() / (2 * stats.norm.ppf(0.975) * max(value.std(), slack))
    if not engine.selection.unbiased:
        bias = width = math.nan
    fault = f"The engine {engine.name}, on {query},"
    if value.isna().any():
        raise Error(f"{fault} gives no value. {table['notes'][value.isna()].iloc[0]}")
    if abs(bias) > _MOST_BIAS:
        raise Error(
            f"{fault} is biased: it gives {value.mean():.5g} on average for a true {truth:.5g}, "
            f"which is {abs(bias):.0f} standard errors off. A kept child's weight must be its own "
            "divided by how often it is kept, and a proposal must return its density ratio."
        )
    if coverage < _LEAST_COVERAGE:
        raise Error(
            f"{fault} has 95% intervals that cover the truth in only {coverage:.0%} of "
            f"{_REPEATS} runs. Its weights may be heavy-tailed, or its runs not independent."
        )
    if width > _MOST_WIDTH:
        raise Error(
            f"{fault} has intervals {width:.1f} times as wide as they need be. A selection that "
            "resamples needs independent runs: leave the allocation at its default."
        )
    found = {"bias": bias, "coverage": coverage, "width": width, "error": value.std()}
    return {"query": str(query), "truth": truth} | found
