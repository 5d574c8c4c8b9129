"""The first rows of a round, with the history conditioned on by a particle filter if need be."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pptpp.engines.task import Task
from pptpp.errors import Error
from pptpp.montecarlo import Groups, Streams, systematic
from pptpp.protocol import Histories, Model, State, per_row
from pptpp.protocol.likelihood import score, steps_of
from pptpp.protocol.records import Record

# Filtering ties particles together, so the error is measured between this many separate filters.
ISLANDS = 24


@dataclass(frozen=True)
class Roots:
    """Row i is a copy of row `source[i]` of `state`, and stands for `weight` of its case.

    `log_evidence` [cases] is the log-likelihood of the histories where a filter measured it, and
    `calls` [cases] what that cost.
    """

    state: State
    source: Tensor
    cases: Groups
    runs: Groups
    run_cases: Groups
    unit: Tensor
    weight: Tensor
    log_evidence: Tensor
    calls: Tensor


def plant(task: Task, runs: Tensor, rows: Tensor, streams: Streams, *, drawn: bool) -> Roots:
    """`runs` runs of `rows` rows for each case. If `drawn`, even the first step is random."""
    run_cases = Groups.of_sizes(runs)
    by_run = Groups.of_sizes(rows[run_cases.index])
    cases = Groups(run_cases.index[by_run.index], len(runs))
    weight = 1 / cases.sizes[cases.index].double()
    count = torch.where(runs > 1, runs, rows)[cases.index]
    place = torch.where((runs > 1)[cases.index], run_cases.rank[by_run.index], cases.rank)
    if task.filters and task.sites.latent:
        place = place * count.clamp(max=ISLANDS) // count
    is_unit = (count > 1) | drawn
    first = (cases.rank == 0) | (place != place.roll(1))
    unit = torch.where(is_unit, (first & is_unit).cumsum(0) - 1, -1)
    log_evidence = calls = torch.zeros_like(runs, dtype=torch.float64)
    histories = task.present.histories
    source, length = cases.index, histories.length.double()
    if task.sites.latent:
        state, weight, log_evidence = particle_filter(task.model, histories, unit, streams)
        source, calls = torch.arange(len(unit), device=unit.device), cases.sizes * length
    elif task.filters:
        state, _, log_evidence = particle_filter(task.model, histories, unit[:1] * 0, streams)
        calls = length
    else:
        state = task.state
        if (starts := task.present.starts) is not None:
            shift = streams.uniforms("start", run_cases.index, run_cases.rank)[by_run.index]
            source = ((by_run.rank + shift) / by_run.sizes[by_run.index] * len(starts)).long()
            source = source.clamp(max=len(starts) - 1)
    return Roots(state, source, cases, by_run, run_cases, unit, weight, log_evidence, calls)


def particle_filter(
    model: Model, histories: Histories, unit: Tensor, streams: Streams
) -> tuple[State, Tensor, Tensor]:
    """A bootstrap filter on each unit of a single case: its states, weights and log outcomes."""
    unseen = torch.zeros_like(histories.length)
    resolution = model.conventions.resolution
    steps = steps_of(model, Record(histories, unseen > 0, unseen.double(), unseen, resolution))
    case, rows = unit * 0, len(unit)
    islands = Groups(unit, int(unit.max()) + 1)
    each = torch.arange(islands.count, device=unit.device)
    log_weight = torch.zeros(islands.count, dtype=torch.float64, device=unit.device)
    with per_row(rows):
        state = model.start(histories.cases.take(case))
    for position in range(int(histories.length[0])):
        fit = score(model, state, steps.take(case, position), resolution).total
        best = fit.max()
        if not best.isfinite():
            problem = "NaN" if best.isnan() else "probability 0"
            raise Error(f"The model gives {problem} to event {position + 1} of the history.")
        chance = (fit - best).exp()
        mean = islands.sum(chance) / islands.sizes
        log_weight = log_weight + mean.log() + best
        chance = torch.where(mean[unit] > 0, chance / mean[unit], 1.0)
        # An offset clear of 0 and 1 keeps rounding from changing the number of particles.
        offset = streams.at(position).uniforms("filter", each * 0, each).clamp(1e-9, 1 - 1e-9)
        parent, _ = systematic(islands, chance[:, None], offset)
        with per_row(rows):
            state = model.update(model.select(state, parent), histories.event(case, position))
    by_row = log_weight[unit]
    return state, by_row.softmax(0), (by_row.logsumexp(0) - by_row.new_tensor(rows).log())[None]
