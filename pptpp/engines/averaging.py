"""Answers of a model with priors: solve under each of many draws of them, and average."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pptpp.engines.rounds import Effort, Result, Solver
from pptpp.engines.task import Task, estimand
from pptpp.estimates.contrasts import contrast
from pptpp.estimates.estimators import mean
from pptpp.estimates.outcomes import GIVEN, NEVER, SUM, Outcomes, mixture
from pptpp.protocol.draws import weigh_draws
from pptpp.protocol.ensemble import Ensemble
from pptpp.query import Compiled

# A draw gets about this many calls, within these numbers of draws: fewer show the doubt badly, and
# more cost time, as the model is called once for each. It never gets fewer calls than the last.
_CALLS_A_DRAW, _FEWEST_DRAWS, _MOST_DRAWS, _FEWEST_CALLS = 500, 24, 200, 20


def draws_for(budget: int) -> int:
    """How many draws share a case's budget."""
    wanted = min(max(budget // _CALLS_A_DRAW, _FEWEST_DRAWS), _MOST_DRAWS)
    return max(1, min(wanted, budget // _FEWEST_CALLS))


def solve_over_draws(solver: Solver, task: Task, ensemble: Ensemble, batch: int) -> list[Result]:
    """Each case is solved under each draw, as a case of its own, `batch` of them at once.

    A draw gets an equal share of the budget, and is one unit of the error.
    """
    each = replace(solver, effort=Effort(solver.effort.budget // ensemble.count))
    results = [
        result
        for present in ensemble.copies(task.present, batch)
        for result in each.solve(replace(task, model=ensemble, present=present))
    ]
    cases = len(task.present)
    return [_average(task, results[case::cases], ensemble.log_weight) for case in range(cases)]


def _average(task: Task, results: list[Result], log_weight: np.ndarray) -> Result:
    if not any(result.calls for result in results):
        return results[0]
    weight = weigh_draws(task.model, log_weight, np.array([each.log_evidence for each in results]))
    by_query = [list(each) for each in zip(*(result.outcomes for result in results), strict=True)]
    return Result(
        outcomes=[mixture(each, weight) for each in by_query],
        calls=sum(result.calls for result in results),
        unwatched=tuple(weight @ np.array([result.unwatched for result in results])),
        path_calls=max(result.path_calls for result in results) * _FEWEST_DRAWS / 2,
        doubt=[
            _doubt(task.operator, task.queries[own], weight, by_query[own]) for own in task.parts
        ],
    )


def _doubt(
    operator: str | None,
    queries: Sequence[Compiled],
    weight: np.ndarray,
    by_query: list[list[Outcomes]],
) -> float:
    """The spread of the draws' values, less the part that is their own sampling error."""
    wanted, draws = list(map(estimand, queries)), list(zip(*by_query, strict=True))
    totals = np.array([[each.raw for each in draw] for draw in draws])
    if wanted[0].kind not in ("probability", "mean") or totals[..., NEVER].any():
        return math.nan
    weight = weight * totals[..., GIVEN].min(1) * (operator != "/" or totals[:, 1, SUM] != 0)
    found = [
        contrast(operator, wanted, draw) if operator else mean(draw[0], wanted[0].bounds)
        for draw, share in zip(draws, weight, strict=True)
        if share > 0
    ]
    weight = weight[weight > 0] / max(weight.sum(), 1e-300)
    if len(found) < 2 or weight.max() == 1:
        return math.nan
    values, errors = np.array([(each.value, each.stderr) for each in found]).T
    between = weight @ (values - weight @ values) ** 2 / (1 - weight @ weight)
    return math.sqrt(max(between - weight @ errors**2, 0.0))
