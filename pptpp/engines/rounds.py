"""Spend each case's budget in rounds: a pilot if need be, then as much as the answer needs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pptpp.engines.engine import Engine
from pptpp.engines.estimates import shortfall
from pptpp.engines.evidence import Evidence, pool
from pptpp.engines.guide import Guide, Map
from pptpp.engines.ledger import Ledger
from pptpp.engines.lookahead import can_look_ahead, predicts_value
from pptpp.engines.loop import Round, shares_first_call
from pptpp.engines.roots import plant
from pptpp.engines.schedule import Profile, Schedule, SearchSchedule
from pptpp.engines.surrogate import Alphabet
from pptpp.engines.task import Task
from pptpp.errors import Error

# A horizon up to this needs no pilot.
_SHORT = 12
_FIRST_TRY = 2000


@dataclass(frozen=True)
class Effort:
    """At most `budget` calls a case; fewer once half the 95% interval is within a tolerance."""

    budget: int
    rtol: float | None = None
    atol: float | None = None

    @property
    def precise(self) -> bool:
        return self.rtol is not None or self.atol is not None


@dataclass
class Result:
    """One case's `evidence` on each query, at the cost of `calls`, with its history's likelihood.

    `doubt` holds, for a model with priors, each query's spread over the parameters.
    """

    evidence: list[Evidence]
    calls: int = 0
    log_evidence: float = 0.0
    doubt: list[float] | None = None
    rounds: list[tuple[float, list[Evidence]]] = field(default_factory=list)


@dataclass(frozen=True)
class Solver:
    """`report` is told of model calls as they are made."""

    engine: Engine
    effort: Effort
    shared: tuple[Alphabet, Map] | None
    report: Callable[[int], object]

    def solve(self, task: Task) -> list[Result]:
        """The result of each case of `task`."""
        engine, budget = self.engine, self.effort.budget
        if task.filters and (length := int(task.present.histories.length.max())) * 4 > budget:
            raise Error(
                f"Conditioning this model on a history of {length:,} events takes that many model "
                "calls for each particle. Raise the budget."
            )
        settled = _settled(task)
        results = [Result([each for each in case if each is not None]) for case in settled]
        horizon = task.horizon(task.cursors)
        active = horizon.new_tensor([None in case for case in settled]) > 0
        steers = engine._steers and any(map(can_look_ahead, task.queries))
        guide = Guide(task, budget, self.shared) if steers else None
        longest = max(query.graph.horizon[query.graph.start] for query in task.queries)
        profile = Profile.flat(horizon.clamp(min=1), steers) if longest <= _SHORT else None
        limit = torch.full_like(horizon, budget)
        allowance = limit.clamp(max=_FIRST_TRY) if self.effort.precise else limit
        number = 0
        while active.any():
            schedule, cost = self._schedule(task, profile, horizon, allowance, limit, active)
            done, evidence = self._run(task, schedule, guide, number)
            limit = limit - done.spent
            wanted = limit.clone()
            for case in active.nonzero()[:, 0].tolist():
                result, size = results[case], float(schedule.size[case])
                result.calls = budget - int(limit[case])
                result.log_evidence = float(done.log_evidence[case])
                # A steered round's variance falls faster than its size grows.
                result.rounds.append((size ** (1.5 if engine._steers else 1), evidence[case]))
                weights, rounds = zip(*result.rounds, strict=True)
                result.evidence = [
                    known or pool([each[query] for each in rounds], weights)
                    for query, known in enumerate(settled[case])
                ]
                wanted[case] = self._wanted(task, result)
            worthwhile = limit > (0.02 if self.effort.precise else 0.1) * budget
            if number > 0:
                # A round that left most of its calls unused ran out of paths, and so would another.
                worthwhile &= done.spent >= 0.3 * schedule.size * cost
            active &= worthwhile & (wanted > 0) & (not isinstance(schedule, SearchSchedule))
            rows = torch.stack(done.rows) / schedule.size.clamp(min=1)
            profile = Profile.measured(
                rows, torch.stack(done.masses), horizon, paces=engine._paces, steers=steers
            )
            allowance, number = wanted.minimum(limit), number + 1
            active &= allowance >= 2 * self._cost(task, profile)
        return results

    def _wanted(self, task: Task, result: Result) -> float:
        """The further calls that a case could use."""
        effort = self.effort
        if all(each.exact for each in result.evidence):
            return 0.0
        if not effort.precise:
            return effort.budget
        pairs = zip(task.queries, result.evidence, strict=True)
        short = max(shortfall(query, each, effort.rtol, effort.atol) for query, each in pairs)
        if short <= 1:
            return 0.0
        more = min(max(1.2 * min(short, 10) ** 2 - 1, 0.5), 16 if self.engine._steers else 64)
        return max(more * result.calls, _FIRST_TRY)

    def _cost(self, task: Task, profile: Profile) -> Tensor:
        """The calls that one more path of a round's size takes."""
        cost = profile.demand[int(shares_first_call(task, self.engine)) :].sum(0)
        return cost + _filtering(task)

    def _schedule(
        self,
        task: Task,
        profile: Profile | None,
        horizon: Tensor,
        allowance: Tensor,
        limit: Tensor,
        active: Tensor,
    ) -> tuple[Schedule, Tensor]:
        engine, marks = self.engine, len(task.model.marks)
        if not engine._unbiased and not task.sites.random:
            size = active.long()
            search = SearchSchedule(size, limit, limit, 2**26 // marks, None, True, engine._spreads)
            return search, limit
        most_rows = max(16, min(2**16, 2**24 // marks)) * (16 if horizon.is_cuda else 1)
        if profile is None:
            # A pilot aims at a sixteenth of the budget, and may take all of it.
            cost = torch.where(horizon.isfinite(), horizon.clamp(max=100), 16.0) + _filtering(task)
            size, allowance = (limit / (16 * cost)).clamp(2, 64).minimum(limit), limit
        else:
            cost = self._cost(task, profile)
            # Paths whose number of steps is left to chance need some slack.
            slack = 1.0 if engine._paces else torch.where(horizon <= _SHORT, 1.0, 0.93)
            once = (
                int(shares_first_call(task, engine)) + task.filters * task.present.histories.length
            )
            calls = slack * allowance - once
            size = torch.where(cost > 0, calls / cost, 1.0).clamp(
                max=most_rows // (1 + engine._steers)
            )
        size = size.long().clamp(min=1) * active
        return Schedule(size, allowance, limit, most_rows, profile, engine._paces), cost

    def _run(
        self, task: Task, schedule: Schedule, guide: Guide | None, number: int
    ) -> tuple[Round, list[list[Evidence]]]:
        engine, sites, size = self.engine, task.sites, schedule.size
        guided = guide is not None and all(map(predicts_value, task.queries))
        runs, rows = engine._layout(size.clamp(min=1), sites, guided)
        streams = task.present.streams.at(number)
        drawn = sites.random or not engine._restricts
        roots = plant(task, runs * (size > 0), rows, streams, drawn=drawn)
        nested = guided and not drawn
        ledger = Ledger(
            roots.cases, roots.unit, len(task.queries), certain=not drawn, nested=nested
        )
        done = Round(task, engine, roots, schedule, guide, ledger)
        self.report(int(roots.calls.sum()))
        done.run(streams, self.report)
        sampled = 0 if isinstance(schedule, SearchSchedule) else 1
        return done, ledger.close((size * sampled).tolist(), by_path=not engine._paces)


def _filtering(task: Task) -> Tensor:
    """The calls that each particle takes to be conditioned on its history."""
    return task.present.histories.length * task.sites.latent


def _settled(task: Task) -> list[list[Evidence | None]]:
    """[case][query]: the evidence where the history has decided the query already."""
    by_query = []
    for tracker, cursor in zip(task.trackers, task.cursors, strict=True):
        columns = (
            tracker.decided[cursor.node],
            tracker.given[cursor.node],
            tracker.outcome(cursor),
        )
        cases = zip(*(column.tolist() for column in columns), strict=True)
        by_query.append([Evidence.settled(*case) if decided else None for decided, *case in cases])
    return [list(case) for case in zip(*by_query, strict=True)]
