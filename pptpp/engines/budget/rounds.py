"""Spend each case's budget in rounds: a pilot if need be, then as much as the answer needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

import torch
from torch import Tensor

from pptpp.engines.budget.schedule import Profile, Schedule, SearchSchedule
from pptpp.engines.engine import Engine
from pptpp.engines.genealogy import Ledger
from pptpp.engines.initial import plant
from pptpp.engines.lookahead.surrogate import Alphabet
from pptpp.engines.lookahead.twisting import Guide, Map
from pptpp.engines.lookahead.values import can_look_ahead, predicts_value
from pptpp.engines.loop import Round, shares_first_call
from pptpp.engines.task import Task, estimand
from pptpp.errors import Error
from pptpp.estimates.estimators import shortfall
from pptpp.estimates.outcomes import Outcomes, pool

# A horizon up to this needs no pilot.
_SHORT = 12
# A pilot takes up to this share of the budget, and this many calls.
_PILOT_SHARE, _PILOT_CALLS = 1 / 16, 4000
# The fewest calls of a round when a precision is asked for.
_FIRST_TRY = 2000
# A step of the loop takes about as long as this many calls of a small network.
_STEP_CALLS = 400


@dataclass(frozen=True)
class Effort:
    """At most `budget` calls a case; fewer once half the 95% interval is within a tolerance."""

    budget: int
    rtol: float | None = None
    atol: float | None = None

    @property
    def precise(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def first_try(self, steps: Tensor) -> Tensor:
        """The calls of a first round of so many `steps`.

        A guess at what the precision needs saves a second round, and is nearly free while the
        calls take less time than the steps themselves.
        """
        guess = 6 / max(self.rtol or 0, 4 * (self.atol or 0), 1e-6) ** 2
        return (_STEP_CALLS * steps.double()).clamp(max=guess).clamp(min=_FIRST_TRY)


@dataclass
class Result:
    """One case's `outcomes` on each query, at the cost of `calls`, with its history's likelihood.

    `doubt` holds, for a model with priors, each query's spread over the parameters.
    """

    outcomes: list[Outcomes]
    calls: int = 0
    log_evidence: float = 0.0
    doubt: list[float] | None = None
    rounds: list[tuple[float, list[Outcomes]]] = field(default_factory=list)


@dataclass(frozen=True)
class Solver:
    """`report` is told of model calls as they are made."""

    engine: Engine
    effort: Effort
    shared: tuple[Alphabet, Map] | None
    report: Callable[[int], object]

    def solve(self, task: Task) -> list[Result]:
        """The result of each case of `task`."""
        longest = int(task.present.histories.length.max())
        if task.filters and 8 * longest > self.effort.budget:
            raise Error(
                f"Conditioning this model on a history of {longest:,} events takes that many model "
                "calls for each particle. Raise the budget."
            )
        return _Rounds(self, task).run()


class _Rounds:
    """The rounds of one batch. Tensors are [cases]; `limit` is what is left of the budget."""

    def __init__(self, solver: Solver, task: Task) -> None:
        self.engine, self.effort, self.report = solver.engine, solver.effort, solver.report
        self.task, self.settled = task, _settled(task)
        self.results = [Result([each for each in case if each]) for case in self.settled]
        self.horizon = task.horizon(task.cursors)
        self.active = self.horizon.new_tensor([None in case for case in self.settled]) > 0
        self.limit = torch.full_like(self.horizon, self.effort.budget)
        self.steers = self.engine._steers and any(map(can_look_ahead, task.queries))
        self.guide = Guide(task, self.effort.budget, solver.shared) if self.steers else None
        self.guided = self.steers and all(map(predicts_value, task.queries))
        self.numbers = count()
        self.most_rows = max(16, min(2**16, 2**24 // len(task.model.marks)))
        self.most_rows *= 16 if self.limit.is_cuda else 1
        # The calls that conditioning on the history takes: for each path, and once a round.
        length = task.present.histories.length
        self.filtering = length * task.sites.latent
        self.first_calls = length * task.filters + shares_first_call(task, self.engine)

    def run(self) -> list[Result]:
        if not self.active.any():
            return self.results
        if not self.engine._unbiased and not self.task.sites.random:
            size, rows = self.active.long(), 2**26 // len(self.task.model.marks)
            limit, spreads = self.limit, self.engine._spreads
            self._enter(self._round(SearchSchedule(size, limit, limit, rows, None, True, spreads)))
            return self.results
        budget, precise = self.effort.budget, self.effort.precise
        profile = self._first_profile()
        allowance, cost = self.limit, self._cost(profile)
        if precise:
            allowance = allowance.minimum(self.effort.first_try((profile.need > 0).sum(0)))
        while self.active.any():
            # Paths whose number of steps is left to chance need some slack, and the last few of
            # them a reserve.
            aim = allowance * torch.where(self.horizon <= _SHORT, 1.0, 0.96)
            slack = torch.where((self.horizon <= _SHORT) | self.engine._paces, 1.0, 0.95)
            size = torch.where(cost > 0, (slack * aim - self.first_calls) / cost, 1.0)
            size = size.clamp(1, self.most_rows // (1 + self.steers)).long() * self.active
            paces = self.engine._paces
            done = self._round(Schedule(size, aim, self.limit, self.most_rows, profile, paces))
            allowance = self._enter(done).minimum(self.limit)
            # A round that left most of its calls unused ran out of paths, and so would another.
            self.active &= done.spent >= 0.05 * size * cost
            profile = self._profile(done)
            cost = self._cost(profile)
            self.active &= self.limit > (0.02 if precise else 0.15) * budget
            self.active &= (allowance > 0) & (allowance >= 4 * cost + self.first_calls)
        return self.results

    def _first_profile(self) -> Profile:
        """What a path will cost. A pilot only measures that: it may be cut short, so its result
        is not used.
        """
        longest = max(query.graph.horizon[query.graph.start] for query in self.task.queries)
        calls = min(self.effort.budget * _PILOT_SHARE, _PILOT_CALLS)
        if longest <= _SHORT or calls < _SHORT:
            return Profile.flat(self.horizon.clamp(1, _SHORT), self.steers)
        calls = min(calls, _FIRST_TRY / 4) if self.effort.precise else calls
        steps = torch.where(self.horizon.isfinite(), self.horizon.clamp(1, 100), 16.0)
        size = (calls / (steps + self.filtering)).clamp(2, 64).long() * self.active
        limit = (calls + 2 * self.filtering + self.first_calls).floor()
        done = self._round(Schedule(size, limit, limit, self.most_rows, None, self.engine._paces))
        return self._profile(done)

    def _profile(self, done: Round) -> Profile:
        rows = torch.stack(done.rows) / done.schedule.size.clamp(min=1).double()
        masses, paces = torch.stack(done.masses), self.engine._paces
        return Profile.measured(rows, masses, self.horizon, paces=paces, steers=self.steers)

    def _cost(self, profile: Profile) -> Tensor:
        """The calls that one more path of a round's size takes."""
        return profile.cost(int(shares_first_call(self.task, self.engine))) + self.filtering

    def _round(self, schedule: Schedule) -> Round:
        task, engine, size = self.task, self.engine, schedule.size
        runs, rows = engine._layout(size.clamp(min=1), task.sites, self.guided)
        streams = task.present.streams.at(next(self.numbers))
        drawn = task.sites.random or not engine._restricts
        roots = plant(task, runs * (size > 0), rows, streams, drawn=drawn)
        nested = self.guided and not drawn
        ledger = Ledger(
            roots.cases, roots.unit, len(task.queries), certain=not drawn, nested=nested
        )
        done = Round(task, engine, roots, schedule, self.guide, ledger)
        self.report(int(roots.calls.sum()))
        done.run(streams, self.report)
        self.limit = self.limit - done.spent
        return done

    def _enter(self, done: Round) -> Tensor:
        """Add a round to the results, and return the further calls that each case could use."""
        sizes = done.schedule.size * (not isinstance(done.schedule, SearchSchedule))
        outcomes = done.ledger.close(
            sizes.tolist(), by_path=not self.engine._paces, steered=self.guided
        )
        wanted = [0.0] * len(self.results)
        columns = (self.active, done.schedule.size, self.limit, done.log_evidence)
        for case, (active, size, left, log_evidence) in enumerate(
            zip(*(c.tolist() for c in columns), strict=True)
        ):
            if not active:
                continue
            result = self.results[case]
            result.calls, result.log_evidence = self.effort.budget - int(left), log_evidence
            # A steered round's variance falls faster than its size grows.
            result.rounds.append((size ** (1.3 if self.engine._steers else 1), outcomes[case]))
            weights, rounds = zip(*result.rounds, strict=True)
            result.outcomes = [
                known or pool([each[query] for each in rounds], weights)
                for query, known in enumerate(self.settled[case])
            ]
            wanted[case] = self._wanted(result)
        return self.limit.new_tensor(wanted)

    def _wanted(self, result: Result) -> float:
        effort = self.effort
        if all(each.exact for each in result.outcomes):
            return 0.0
        if not effort.precise:
            return effort.budget
        pairs = zip(self.task.queries, result.outcomes, strict=True)
        short = max(
            shortfall(estimand(query), each, effort.rtol, effort.atol) for query, each in pairs
        )
        if short <= 1:
            return 0.0
        more = min(max(1.2 * min(short, 10) ** 2 - 1, 0.5), 16 if self.engine._steers else 64)
        return max(more * result.calls, _FIRST_TRY)


def _settled(task: Task) -> list[list[Outcomes | None]]:
    """[case][query]: the outcomes where the history has decided the query already."""
    by_query = []
    for tracker, cursor in zip(task.trackers, task.cursors, strict=True):
        node = cursor.node
        columns = (tracker.decided[node], tracker.given[node], tracker.outcome(cursor))
        cases = zip(*(column.tolist() for column in columns), strict=True)
        by_query.append([Outcomes.settled(*case) if decided else None for decided, *case in cases])
    return [list(case) for case in zip(*by_query, strict=True)]
