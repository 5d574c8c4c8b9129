"""Answer compiled queries for many cases, in batches of bounded size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pptpp.engines.averaging import draws_for, solve_over_draws
from pptpp.engines.builtin import choose
from pptpp.engines.engine import Engine
from pptpp.engines.lookahead.twisting import prepared_tables
from pptpp.engines.rounds import Effort, Result, Solver, needed_budget
from pptpp.engines.step import TAIL_OF_A_CASE
from pptpp.engines.task import Task, estimand
from pptpp.engines.tracker import Tracker
from pptpp.errors import Error
from pptpp.estimates import Answer, Distribution
from pptpp.estimates.estimators import Estimate, estimate, shortfall
from pptpp.estimates.outcomes import GIVEN, OPEN
from pptpp.protocol import Model, Sites, running
from pptpp.protocol.ensemble import Ensemble
from pptpp.protocol.present import Present
from pptpp.query import Compiled

Reply = Answer | Distribution | Error
# The most queries that share one set of paths.
_MOST_SHARED = 16
# A mean has no value if more than this is undecided, as the open paths are those that add the most.
# A probability is a fair lower bound until the budget leaves more than the second share open.
_OPEN_MEAN, _OPEN_PROBABILITY = 0.01, 0.5
# A batch aims at this many particles, and particles × marks, if a path has so many steps: more
# leave the processor's cache. A GPU wants far more.
_BATCH_ROWS, _BATCH_CELLS, _TYPICAL_STEPS, _GPU_FACTOR = 2**15, 2**21, 6, 64


def sharing(queries: Sequence[Compiled]) -> list[list[int]]:
    """Group the queries whose paths start alike: the same marks and deadlines decide them."""
    groups: dict[object, list[int]] = {}
    for index, query in enumerate(queries):
        graph = query.graph
        graph.expand(np.array([graph.start]))
        stops = graph.decided[graph.next[graph.start]][graph.mark_class]
        ends = graph.decided[graph.timeout[graph.start]]
        key = (query.scope, stops.tobytes(), tuple(graph.timer_offset[ends]))
        groups.setdefault(key, []).append(index)
    return [
        group[at : at + _MOST_SHARED]
        for group in groups.values()
        for at in range(0, len(group), _MOST_SHARED)
    ]


class Answerer:
    """Answers `queries`, which share their paths. `report` is told of model calls as they go.

    `owed` calls were made before, and come out of the budget.
    """

    def __init__(
        self,
        model: Model,
        sites: Sites,
        queries: Sequence[Compiled],
        engine: str | Engine,
        effort: Effort,
        seed: int,
        report: Callable[[int], object],
        owed: int = 0,
    ) -> None:
        self.model, self.sites, self.queries = model, sites, tuple(queries)
        self.trackers = tuple(Tracker(query.graph, model.device) for query in queries)
        self.owed, effort = owed, replace(effort, budget=max(effort.budget - owed, 1))
        chosen = choose(engine, queries, sites, effort.budget)
        # An engine refuses the wrong kind of model here, once, and not for each case.
        chosen.allocation.layout(torch.ones(1, dtype=torch.long), sites, False)
        tables = None
        if chosen.selection.looks_ahead:
            tables = prepared_tables(model, self.queries, self.trackers, effort.budget)
        self.solver = Solver(chosen, effort, tables, report)
        self.ensemble = None
        if sites.priors:
            with running(model, seed):
                self.ensemble = Ensemble.of(model, sites, seed, draws_for(effort.budget))

    @property
    def batch(self) -> int:
        """How many cases to answer at once."""
        # torch's one generator draws such latent sites, and is seeded for one case at a time.
        return self._room(self.solver.effort.budget) if self.sites.invertible else 1

    def _room(self, budget: int) -> int:
        """How many cases with this `budget` a batch has room for."""
        horizon = max(query.graph.horizon[query.graph.start] for query in self.queries)
        width = budget / min(max(horizon, 1), _TYPICAL_STEPS)
        rows = min(_BATCH_ROWS, _BATCH_CELLS // len(self.model.marks))
        return max(1, int(rows * (_GPU_FACTOR if self.model.device.type == "cuda" else 1) / width))

    def answer(self, present: Present, nows: Sequence[Any]) -> Iterator[list[Reply]]:
        """Each case's reply to each query. A case that fails does not stop the others."""
        task = Task(self.model, self.sites, self.queries, self.trackers, present)
        for result, now in zip(self._solve(task), nows, strict=True):
            if isinstance(result, Error):
                yield [result] * len(self.queries)
            else:
                yield [self._reply(index, result, now) for index in range(len(self.queries))]

    def _solve(self, task: Task) -> Sequence[Result | Error]:
        try:
            with running(self.model, task.present.streams.seed()):
                if self.ensemble is None:
                    return self.solver.solve(task)
                batch = self._room(self.solver.effort.budget // self.ensemble.count)
                return solve_over_draws(self.solver, task, self.ensemble, batch)
        except Error as error:
            if len(task.present) == 1:
                return [error]
        halves = torch.arange(len(task.present), device=self.model.device).tensor_split(2)
        return [result for half in halves for result in self._solve(task.take(half))]

    def _reply(self, index: int, result: Result, now: Any) -> Reply:
        query, outcomes, effort = self.queries[index], result.outcomes[index], self.solver.effort
        if outcomes.raw[GIVEN] + outcomes.raw[OPEN] == 0:
            if outcomes.exact:
                return query.condition_error()
            return Error(
                f"{query.condition_error()}\nNo sampled path met it; if it is only very rare, "
                "raise the budget."
            )
        engine, notes = self.solver.engine, []
        stopped = "budget"
        if outcomes.exact or (not outcomes.sampled and result.calls < 0.5 * effort.budget):
            stopped = "done"
        elif effort.precise and shortfall(estimand(query), outcomes, effort.rtol, effort.atol) <= 1:
            stopped = "precision"
        elif effort.precise:
            notes.append("The budget ended before the precision was met. Raise the budget.")
        if outcomes.sampled and not engine.selection.unbiased:
            notes.append(
                "A beam over sampled gaps or latent sites is a lower bound only on average."
            )
        if not outcomes.exact:
            notes += self._watch_notes(result)
        if len(self.queries) > 1 and result.calls:
            notes.append(f"These calls served {len(self.queries)} queries.")
        run: dict[str, Any] = {
            "query": query.text,
            "calls": result.calls + self.owed,
            "engine": engine.name,
            "stopped": stopped,
            "unit": self.model.unit if query.measure == "time" else None,
            "scope": query.scope,
            "now": now,
            "notes": tuple(notes),
        }
        if query.kind == "distribution":
            return Distribution(**run, _estimand=estimand(query), _outcomes=outcomes)
        found = estimate(estimand(query), outcomes)
        if outcomes.sampled and engine.selection.unbiased:
            found = self._unless_undecided(query, found, result)
        found = replace(found, notes=run["notes"] + found.notes)
        return Answer(**run | vars(found), doubt=result.doubt[index] if result.doubt else 0.0)

    def _unless_undecided(self, query: Compiled, found: Estimate, result: Result) -> Estimate:
        """`found`, but with no value if that would say little more than that paths were cut off."""
        unfinished = found.undecided - result.unwatched[0]
        if query.kind == "mean":
            unknown = found.undecided > _OPEN_MEAN and found.value < math.inf
        else:
            unknown = math.isnan(found.value) if query.level else unfinished > _OPEN_PROBABILITY
        if not unknown:
            return found
        remedy = "Give the query a deadline, or cap its term with min(…)."
        if unfinished > found.undecided / 2:
            more = max(needed_budget(result.path_calls), 10 * self.solver.effort.budget)
            remedy = (
                f"A whole path takes about {result.path_calls:,.0f} model calls, or more. Try a "
                f"budget of {more:,} or more, or a nearer horizon; the model may be explosive."
            )
        note = f"Too much is undecided to give a value. {remedy}"
        return replace(found, value=math.nan, stderr=math.nan, notes=(note,))

    def _watch_notes(self, result: Result) -> list[str]:
        """What rests on silences longer than any that the model was fitted on."""
        longest = f"{self.model.conventions.longest_silence:.3g} {self.model.unit or 't'}"
        opening = f"The training log has no silence longer than {longest}"
        notes = (
            f"{opening}, so what the model puts beyond that is undecided.",
            f"{opening}, and the deadline reaches beyond that, where the model extrapolates.",
        )
        return [
            note
            for note, mass in zip(notes, result.unwatched, strict=True)
            if mass > TAIL_OF_A_CASE
        ]
