"""A query's value on recorded cases, straight from the definitions and with no automaton.

On an unfinished case each term has a range of values that it may still take, and each formula
is true, false or open. Both are a pair of arrays by case, (least, most), with 0 for false and
1 for true, so a value is known where the two agree.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from pptpp.query.automaton.counting import MANY
from pptpp.query.automaton.timing import compares_delays
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.rules import is_time

Range = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Cases:
    """Case `i` owns the events `begin[i]:stop[i]`. Times count from where the query does."""

    mark: np.ndarray  # int[events], indices into the setting's marks
    time: np.ndarray  # float64[events]
    case: np.ndarray  # int[events], ascending
    begin: np.ndarray
    stop: np.ndarray
    finished: np.ndarray  # bool[cases]
    watched: np.ndarray  # float64[cases]: nothing else has happened up to this time

    @staticmethod
    def of(
        mark: np.ndarray,
        time: np.ndarray,
        lengths: np.ndarray,
        finished: np.ndarray,
        watched: np.ndarray,
    ) -> "Cases":
        stop, case = np.cumsum(lengths), np.repeat(np.arange(len(lengths)), lengths)
        return Cases(mark, time, case, stop - lengths, stop, finished, watched)

    def time_at(self, event: np.ndarray) -> np.ndarray:
        """The time of one event of each case; 0 where the case has no such event."""
        there = (self.begin <= event) & (event < self.stop)
        return np.append(self.time, 0.0)[np.where(there, event, -1).astype(np.int64)]

    @property
    def last(self) -> np.ndarray:
        return self.time_at(self.stop - 1)

    def how_many(self, flags: np.ndarray) -> np.ndarray:
        """For each case, the number of its events where `flags` is true."""
        before = np.append(0, np.cumsum(flags))
        return before[self.stop] - before[self.begin]

    def as_of(self, moment: np.ndarray) -> "Cases":
        """What was known of each case at its `moment`."""
        stop = self.begin + self.how_many(self.time <= moment[self.case])
        finished = self.finished & (stop == self.stop)
        return replace(self, stop=stop, finished=finished, watched=moment)


@dataclass(frozen=True)
class Observed:
    """By case. `value` is 1 or 0, a number, a time or a mark's index; NaN unless both hold."""

    value: np.ndarray
    decided: np.ndarray
    given: np.ndarray  # false where the condition is known to fail, which decides the case


def observe_cases(query: tree.Query, setting: Setting, cases: Cases) -> Observed:
    # A delay whose start has not come is either never or early, with nothing between, which one
    # range cannot say. So such starts are taken both ways.
    starts = list(dict.fromkeys(n.since for n in query.walk() if isinstance(n, tree.Delay)))[:4]
    subjects: list[np.ndarray] = []
    conditions: list[np.ndarray] = []
    for comes in itertools.product([False, True], repeat=len(starts)):
        judge = _Judge(setting, cases, dict(zip(starts, comes, strict=True)))
        subjects += judge.range(query.subject)
        conditions += judge.range(query.given) if query.given else [np.ones(len(cases.stop))]
    given = np.max(conditions, axis=0) == 1
    known = (np.min(conditions, axis=0) == 1) & (np.min(subjects, 0) == np.max(subjects, 0))
    return Observed(np.where(known, subjects[0], np.nan), known | ~given, given)


def decision_times(query: tree.Query, setting: Setting, cases: Cases) -> np.ndarray:
    """When each case first decided the query, by an event, its ending or silence; else NaN."""

    def decided(moment: np.ndarray) -> np.ndarray:
        return observe_cases(query, setting, cases.as_of(moment)).decided

    early = np.zeros(len(cases.stop))
    late = np.where(decided(early), 0.0, np.maximum(cases.watched, cases.last))
    for _ in range(48):
        middle = (early + late) / 2
        by_then = decided(middle)
        early, late = np.where(by_then, early, middle), np.where(by_then, middle, late)
    event = cases.as_of(late).last
    moment = np.where(event > early, event, late)
    return np.where(observe_cases(query, setting, cases).decided, moment, np.nan)


@dataclass(frozen=True)
class _Judge:
    setting: Setting
    cases: Cases
    comes: dict[tree.Occurrence, bool]  # what is supposed of some that are still pending

    def range(self, node: tree.Formula | tree.Term, slack: float = 0.0) -> Range:
        cases = self.cases
        match node:
            case tree.Not(part):
                least, most = self.range(part)
                return 1 - most, 1 - least
            case tree.Junction(word, parts):
                least, most = (np.min if word == "and" else np.max)(
                    [self.range(part) for part in parts], axis=0
                )
                return least, most
            case tree.Compare():
                return self._compare(node)
            case tree.Every():
                return self._every(node)
            case tree.MarksIn(first, last, marks):
                number = np.arange(len(cases.mark)) - cases.begin[cases.case] + 1
                wrong = cases.how_many((first <= number) & (number <= last) & ~self._in(marks)) > 0
                there = cases.stop - cases.begin >= last
                return 1.0 * (there & ~wrong), 1.0 * ((there | ~cases.finished) & ~wrong)
            case tree.MarkAt(k):
                event = np.where(cases.begin + k <= cases.stop, cases.begin + k - 1, -1)
                mark = np.append(cases.mark, np.inf)[event]
                return np.where((event < 0) & ~cases.finished, 0, mark), mark
            case tree.Constant():
                amount = np.full(len(cases.stop), self.setting.amount(node))
                return amount, amount
            case tree.Capped(term, cap):
                least, most = np.minimum(self.range(term, slack), self.setting.amount(cap))
                return least, most
            case tree.Tau(occurrence):
                return self._number(occurrence)
            case tree.Time(occurrence):
                return self._time(occurrence, slack)
            case tree.Delay(until, since):
                ends, starts = (
                    np.array(self._time(until, slack)),
                    np.array(self._time(since, slack)),
                )
                finite = np.minimum(ends, MANY) - np.minimum(starts[::-1], MANY / 2)
                least, most = np.where(np.isinf(ends) | np.isinf(starts), np.inf, finite)
                return least, most
        assert isinstance(node, tree.Count)
        return self._count(node)

    def _in(self, marks: tree.MarkSet) -> np.ndarray:
        return self.setting.members(marks)[self.setting.mark_class][self.cases.mark]

    def _next_time(self, slack: float) -> np.ndarray:
        """The earliest that another event can come. Silence up to a deadline includes it."""
        watched, last = self.cases.watched, self.cases.last
        return np.where(watched > last, watched + 2 * slack, last)

    def _compare(self, node: tree.Compare) -> Range:
        slack = 0.0
        if is_time(node.left) or is_time(node.right):
            durations = [n for n in node.walk() if isinstance(n, tree.Constant) and n.unit]
            longest = max((abs(self.setting.amount(n)) for n in durations), default=0.0)
            sides = tree.uncapped(node.left), tree.uncapped(node.right)
            slack = self.setting.slack(longest, of_delays=compares_delays(*sides))
        left, right = self.range(node.left, slack), self.range(node.right, slack)
        # Whether left is surely, and whether possibly, at most and at least right.
        at_most = np.array([left[1] <= right[0] + slack, left[0] <= right[1] + slack])
        at_least = np.array([left[0] >= right[1] - slack, left[1] >= right[0] - slack])
        holds = {"<=": at_most, ">=": at_least, "=": at_most & at_least}
        holds |= {">": ~at_most[::-1], "<": ~at_least[::-1], "!=": ~holds["="][::-1]}
        least, most = 1.0 * holds[node.relation]
        return least, most

    def _number(self, occurrence: tree.Occurrence) -> Range:
        cases = self.cases
        recorded = 1.0 * (cases.stop - cases.begin)
        if isinstance(occurrence, tree.End):
            return recorded, np.where(cases.finished, recorded, MANY)
        stages = occurrence.stages()
        sets = [marks for stage in stages for marks in stage.pattern]
        if stages[0].after or not all(self.setting.members(marks).any() for marks in sets):
            return recorded + np.inf, recorded + np.inf
        past = cases.begin
        for stage in stages:
            past = self._soonest(stage, past) + 1
        number, found = past - cases.begin, past <= cases.stop
        comes = self.comes.get(occurrence)
        never = ~found & (cases.finished | (comes is False))
        latest = np.where(found, number, MANY if comes else np.inf)
        return np.where(never, np.inf, number), np.where(never, np.inf, latest)

    def _soonest(self, stage: tree.Match, start: np.ndarray) -> np.ndarray:
        """The event that ends a stage begun at `start`; past the record, the first that may."""
        stop, length = self.cases.stop, len(stage.pattern)
        fits = np.ones(len(self.cases.mark) + 1, bool)  # [i]: the events just before i fit so far
        under_way = np.zeros(len(stop), np.int64)
        for known, marks in enumerate(stage.pattern):
            under_way[fits[stop] & (stop - known >= start)] = known
            fits = np.append(False, fits[:-1] & self._in(marks))
        matches = np.flatnonzero(fits[1:])
        first = matches.searchsorted(start + length - 1)
        missing = stage.nth - np.maximum(matches.searchsorted(stop) - first, 0)
        recorded = np.append(matches, 0)[np.where(missing > 0, -1, first + stage.nth - 1)]
        future = np.maximum(start, stop - under_way) + length - 1 + missing - 1
        return np.where(missing > 0, future, recorded)

    def _time(self, occurrence: tree.Occurrence, slack: float) -> Range:
        cases = self.cases
        least, most = self._number(occurrence)
        event = cases.begin + least - 1
        soonest = np.where(event < cases.stop, cases.time_at(event), self._next_time(slack))
        soonest = np.where(np.isinf(least), np.inf, soonest)
        return soonest, np.where(least == most, soonest, most)

    def _count(self, node: tree.Count) -> Range:
        cases, window = self.cases, node.window
        number = np.arange(len(cases.mark)) - cases.begin[cases.case] + 1
        recorded = cases.stop - cases.begin
        inside, more = np.ones(len(number), bool), np.full(len(recorded), MANY)
        if isinstance(window, tree.Match | tree.End):
            least, most = self._number(window)
            inside, more = number < least[cases.case], more * (most > recorded)
        elif window and window.unit:
            deadline = self.setting.deadline(window)
            slack = self.setting.slack(self.setting.amount(window))
            inside, more = cases.time <= deadline, more * (self._next_time(slack) <= deadline)
        elif window:
            inside, more = number <= window.amount, np.maximum(window.amount - recorded, 0)
        count = 1.0 * cases.how_many(self._in(node.marks) & inside)
        return count, count + np.where(cases.finished, 0, more)

    def _every(self, node: tree.Every) -> Range:
        cases, events = self.cases, len(self.cases.mark)
        event, owner = np.arange(events), cases.case
        forwards = node.direction == "followed"

        def distance(marks: tree.MarkSet) -> np.ndarray:
            """From each event to the nearest such mark of its case, on the side asked about."""
            others = np.concatenate([[-1], np.flatnonzero(self._in(marks)), [events]])
            other = others[others.searchsorted(event + forwards) - (not forwards)]
            there = (cases.begin[owner] <= other) & (other < cases.stop[owner])
            return np.where(there, abs(other - event), np.inf)

        partner = distance(node.partner)
        found = np.isfinite(partner)
        broken = distance(node.barrier or tree.OneOf(())) < partner
        broken |= ~found & (cases.finished[owner] | (not forwards))
        if node.within:
            other = event + np.where(found, partner, 0).astype(np.int64) * (1 if forwards else -1)
            slack = self.setting.slack(self.setting.amount(node.within))
            met = np.where(found, cases.time[other], self._next_time(slack)[owner])
            broken |= abs(met - cases.time) > self.setting.deadline(node.within)
        unbroken = cases.how_many(self._in(node.trigger) & broken) == 0
        return 1.0 * (unbroken & cases.finished), 1.0 * unbroken
