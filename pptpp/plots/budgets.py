"""How fast each engine's error falls as its budget grows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pptpp.api.arguments import check_count, check_seed
from pptpp.api.ask import ask
from pptpp.display import drawing
from pptpp.engines import Engine
from pptpp.errors import Error
from pptpp.estimates import Answer, plus_minus
from pptpp.protocol import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Models compute in float32, so a smaller relative error is only rounding.
_ROUNDING = 1e-7
_EXACT_BUDGET = 10_000_000
# Without an exact answer, the truth is estimated with this many times the largest budget.
_REFERENCE = 30


def convergence(
    model: Model,
    query: Any,
    history: Any = None,
    *,
    engines: Sequence[str | Engine] = ("naive", "importance", "hybrid", "tree"),
    budgets: Sequence[int] = (300, 1000, 3000, 10_000),
    repeats: int = 10,
    truth: float | Answer | None = None,
    seed: int | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw each engine's root mean square error over `repeats` runs, against its budget.

    Errors are measured from `truth`, by default the exact engine's answer, or where there is none
    an answer from a far larger budget. `options` are for `ask`.
    """
    repeats = check_count(repeats, "repeats")
    engines = [engines] if isinstance(engines, str | Engine) else engines
    if not len(engines) or not len(budgets):
        raise Error("Give at least one engine and one budget.")
    budgets, first = sorted(budgets), check_seed(seed)

    def answer(engine: str | Engine, budget: int, run: int = 0) -> Answer:
        found = ask(
            model, query, history, engine=engine, budget=budget, seed=first + run, **options
        )
        if not isinstance(found, Answer):
            raise Error(
                "convergence needs one number: a probability, mean or quantile of one case."
            )
        return found

    # A cheap run comes first, so that a fault in the query is not blamed on the truth.
    sample = answer(engines[0], budgets[0])
    if truth is None:
        try:
            truth = answer("exact", _EXACT_BUDGET)
        except Error:
            truth = answer("auto", _REFERENCE * budgets[-1], run=repeats)
    target = float(truth)
    if not np.isfinite(target):
        raise Error(f"Errors cannot be measured from a truth of {target}.")
    values = [
        [[answer(engine, budget, run).value for run in range(repeats)] for budget in budgets]
        for engine in engines
    ]
    errors = np.sqrt(np.square(np.array(values) - target).mean(2))

    ylabel = drawing.in_unit("root mean square error", sample.unit)
    shown = f"{target:.6g}"
    if isinstance(truth, Answer) and truth.stderr > 0:
        shown = f"{plus_minus(target, truth.stderr)}, itself an estimate"
    ax = drawing.axes(ax, f"{sample.query}\nTruth: {shown}", "budget (model calls)", ylabel)
    lines = ax.loglog(budgets, errors.clip(_ROUNDING * (abs(target) or 1)).T, "o-", markersize=4)
    names = [engine if isinstance(engine, str) else engine.name for engine in engines]
    drawing.legend(ax, list(zip(lines, names, strict=True)))
    ax.set_xticks(budgets, [f"{budget:,.0f}" for budget in budgets])
    ax.set_xticks([], minor=True)
    return ax
