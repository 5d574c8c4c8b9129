"""Answers of a model with priors: solve under each of many draws of them, and average."""

import math
from dataclasses import replace

import numpy as np

from pptpp.engines.budget.rounds import Effort, Result, Solver
from pptpp.engines.task import Task
from pptpp.estimates.estimators import mean
from pptpp.estimates.outcomes import GIVEN, NEVER, Leaves, Outcomes
from pptpp.protocol import running
from pptpp.protocol.priors import learns_from_history, one_draw
from pptpp.query import Compiled


def solve_over_draws(solver: Solver, task: Task, seed: int) -> list[Result]:
    """Each draw gets an equal share of the budget, and is one unit of the error."""
    budget = solver.effort.budget
    draws = max(1, min(max(budget // 500, 24), 200, budget // 20))
    each = replace(solver, effort=Effort(budget // draws))
    worlds = []
    for draw in range(draws):
        present = replace(task.present, streams=task.present.streams.at("draw", draw))
        # The draws depend on the seed alone, so that all the cases of a batch can share them.
        world = int(np.random.SeedSequence([seed % 2**63, draw]).generate_state(1)[0])
        with (
            running(task.model, world),
            one_draw(task.model),
            running(task.model, present.streams.seed()),
        ):
            worlds.append(each.solve(replace(task, present=present)))
    return [_average(task, list(results)) for results in zip(*worlds, strict=True)]


def _average(task: Task, results: list[Result]) -> Result:
    if not any(result.calls for result in results):
        return results[0]
    learns = learns_from_history(task.model)
    log_weight = np.array([result.log_evidence * learns for result in results])
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.sum()
    by_query = [list(each) for each in zip(*(result.outcomes for result in results), strict=True)]
    return Result(
        outcomes=[_as_units(each, weight) for each in by_query],
        calls=sum(result.calls for result in results),
        doubt=[
            _doubt(query, each, weight) for query, each in zip(task.queries, by_query, strict=True)
        ],
    )


def _as_units(worlds: list[Outcomes], weight: np.ndarray) -> Outcomes:
    if worlds[0].exact:
        return worlds[0]
    units = weight[:, None] * np.array([each.total for each in worlds])
    raw = weight @ np.array([each.raw for each in worlds])
    parts = [
        (own.value, share * own.weight, np.full(len(own.value), unit), own.certain)
        for unit, (each, share) in enumerate(zip(worlds, weight, strict=True))
        if (own := each.leaves) is not None
    ]
    gains = np.concatenate([share * each.gains for each, share in zip(worlds, weight, strict=True)])
    return Outcomes(
        total=units.sum(0),
        raw=raw,
        units=units,
        stratum=np.zeros(len(units), int),
        gains=gains,
        sure=np.zeros(4),
        unsure=1.0,
        size=sum(each.size for each in worlds),
        leaves=Leaves(*map(np.concatenate, zip(*parts, strict=True))) if parts else None,
    )


def _doubt(query: Compiled, worlds: list[Outcomes], weight: np.ndarray) -> float:
    """The spread of the draws' values, less the part that is their own sampling error."""
    if query.kind not in ("probability", "mean") or any(each.raw[NEVER] for each in worlds):
        return math.nan
    weight = weight * [each.raw[GIVEN] for each in worlds]
    found = [mean(each, query.bounds) for each, w in zip(worlds, weight, strict=True) if w > 0]
    weight = weight[weight > 0] / max(weight.sum(), 1e-300)
    if len(found) < 2 or weight.max() == 1:
        return math.nan
    values, errors = np.array([(each.value, each.stderr) for each in found]).T
    between = weight @ (values - weight @ values) ** 2 / (1 - weight @ weight)
    return math.sqrt(max(between - weight @ errors**2, 0.0))
