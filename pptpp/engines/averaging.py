"""Answers of a model with priors: solve under each of many draws of them, and average."""

import math
from dataclasses import replace

import numpy as np

from pptpp.engines.rounds import Effort, Result, Solver
from pptpp.engines.task import Task
from pptpp.estimates.estimators import mean
from pptpp.estimates.outcomes import GIVEN, NEVER, Outcomes, mixture
from pptpp.protocol import running
from pptpp.protocol.draws import parameter_draw, weigh_draws
from pptpp.protocol.priors import hold
from pptpp.query import Compiled

# A draw gets about this many calls, within these numbers of draws: fewer show the doubt badly, and
# more cost time, as each is a run of its own. It never gets fewer calls than the last.
_CALLS_A_DRAW, _FEWEST_DRAWS, _MOST_DRAWS, _FEWEST_CALLS = 500, 24, 200, 20


def solve_over_draws(solver: Solver, task: Task, seed: int) -> list[Result]:
    """Each draw gets an equal share of the budget, and is one unit of the error."""
    budget, model = solver.effort.budget, task.model
    count = max(
        1, min(max(budget // _CALLS_A_DRAW, _FEWEST_DRAWS), _MOST_DRAWS, budget // _FEWEST_CALLS)
    )
    each, by_draw, log_weight = replace(solver, effort=Effort(budget // count)), [], np.zeros(count)
    for number in range(count):
        present = replace(task.present, streams=task.present.streams.at("draw", number))
        with running(model, present.streams.seed()):
            draw, log_weight[number] = parameter_draw(model, task.sites.fixed, seed, number)
            with hold(model, draw):
                by_draw.append(each.solve(replace(task, present=present)))
    return [_average(task, results, log_weight) for results in zip(*by_draw, strict=True)]


def _average(task: Task, results: tuple[Result, ...], log_weight: np.ndarray) -> Result:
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
            _doubt(query, each, weight) for query, each in zip(task.queries, by_query, strict=True)
        ],
    )


def _doubt(query: Compiled, draws: list[Outcomes], weight: np.ndarray) -> float:
    """The spread of the draws' values, less the part that is their own sampling error."""
    if query.kind not in ("probability", "mean") or any(each.raw[NEVER] for each in draws):
        return math.nan
    weight = weight * [each.raw[GIVEN] for each in draws]
    found = [mean(each, query.bounds) for each, w in zip(draws, weight, strict=True) if w > 0]
    weight = weight[weight > 0] / max(weight.sum(), 1e-300)
    if len(found) < 2 or weight.max() == 1:
        return math.nan
    values, errors = np.array([(each.value, each.stderr) for each in found]).T
    between = weight @ (values - weight @ values) ** 2 / (1 - weight @ weight)
    return math.sqrt(max(between - weight @ errors**2, 0.0))
