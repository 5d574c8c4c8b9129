"""The first particles of a round, conditioned on the history by the particle filter if need be."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.engines.budget.allocation import FEWEST_RUNS
from pptpp.engines.population import Population
from pptpp.engines.task import Task
from pptpp.montecarlo import Groups, Streams
from pptpp.protocol.present import Filter

# Filtering ties particles together, so the error is measured between separate islands: of about
# this many particles, up to this many of them.
_ISLAND, _MOST_ISLANDS = 32, 24


@dataclass(frozen=True)
class Start:
    """The first `particles`, and each one's `unit`: the independent draw that it belongs to, or -1.

    Where a filter ran, `log_evidence` [cases] is the log-likelihood of the histories, `calls`
    what that cost, and `effective` the effective number of its islands, of `islands` in all.
    """

    particles: Population
    unit: Tensor
    log_evidence: Tensor
    calls: Tensor
    effective: Tensor
    islands: Tensor


def initialise(
    task: Task, history: Filter | None, runs: Tensor, rows: Tensor, streams: Streams, certain: bool
) -> Start:
    """`runs` runs of `rows` particles for each case. Unless `certain`, the first step is random."""
    model, present = task.model, task.present
    run_cases = Groups.of_sizes(runs)
    by_run = Groups.of_sizes(rows[run_cases.index])
    cases = Groups(run_cases.index[by_run.index], len(runs))
    case, weight = cases.index, 1 / cases.sizes[cases.index].double()
    count = torch.where(runs > 1, runs, rows)[case]
    place = torch.where((runs > 1)[case], run_cases.rank[by_run.index], cases.rank)
    if history is not None and task.sites.dynamic:
        islands = (cases.sizes // _ISLAND).clamp(FEWEST_RUNS, _MOST_ISLANDS)[case]
        place = torch.where(history.informed[case], place * count.minimum(islands) // count, place)
    is_unit = (count > 1) | (not certain)
    first = (cases.rank == 0) | (place != place.roll(1))
    unit = torch.where(is_unit, (first & is_unit).cumsum(0) - 1, -1)
    log_evidence = calls = effective = islands = torch.zeros_like(runs, dtype=torch.float64)
    if history is None:
        source = case
        if present.starts is not None:
            shift = streams.uniforms("start", run_cases.index, run_cases.rank)[by_run.index]
            source = (by_run.rank + shift) / by_run.sizes[by_run.index] * len(present.starts)
            source = source.long().clamp(max=len(present.starts) - 1)
        state = model.select(task.state, source)
    elif task.sites.latent:
        units, owners = Groups(unit, int(unit.max()) + 1), Groups(case[first], len(runs))
        state, log_weight = history.particles(cases, units, streams.at("filter"))
        log_evidence = cases.logsumexp(log_weight) - cases.sizes.log()
        calls, islands = cases.sizes * history.cost, owners.sizes.double()
        weight = (log_weight - log_evidence[case]).exp() * weight
        effective = 1 / owners.sum(units.sum(weight).square())
        if not task.sites.static:
            # Where every site is drawn afresh, old events say little of the present, yet their
            # luck piles up in each island's evidence. Once it has, the islands count alike.
            uneven = (effective < islands / 2)[case]
            weight = torch.where(uneven, cases.share(units.share(weight)), weight)
            effective = 1 / owners.sum(units.sum(weight).square())
    else:
        # Only the priors learn from the history, and one particle a case gives its likelihood.
        each = Groups.of_sizes((runs > 0).long())
        state, log_weight = history.particles(each, each, streams)
        log_evidence, calls = each.sum(log_weight), each.sizes * history.cost
        state = model.select(state, each.edges[case])
    particles = Population(
        state=state,
        weight=weight,
        time=present.last[case],
        window=task.window.take(case),
        cursors=tuple(cursor.take(case) for cursor in task.cursors),
        whole=case >= 0,
        cases=cases,
        runs=by_run,
        run_cases=run_cases,
        streams=streams.at(0),
    )
    return Start(particles, unit, log_evidence, calls.double(), effective, islands)
