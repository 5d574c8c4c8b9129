"""The definition of each form of the language, on recorded cases.

On an unfinished case each term has a range of values that it may still take, and each formula
is true, false or open. Both are a pair of arrays by case, (least, most), with 0 for false and
1 for true, so a value is known where the two agree.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pptpp.query.automaton.counting import MANY
from pptpp.query.automaton.timing import compares_delays
from pptpp.query.deadlines import Reach, reach
from pptpp.query.recorded.cases import Cases
from pptpp.query.recorded.ranges import Values, aggregated, coalesced, compared, operated
from pptpp.query.selecting import Selector
from pptpp.query.setting import Setting
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import is_computed, is_time, varies

Range = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Observed:
    """By case. `value` is 1 or 0, a number, a time or a mark's index; NaN unless both hold."""

    value: np.ndarray
    decided: np.ndarray
    given: np.ndarray  # false where the condition is known to fail or the term to be missing


def observe_cases(query: tree.Query, setting: Setting, cases: Cases) -> Observed:
    # A delay whose start has not come is either never or early, with nothing between, which one
    # range cannot say. So such starts are taken both ways.
    starts = list(dict.fromkeys(n.since for n in query.walk() if isinstance(n, tree.Delay)))[:4]
    subjects: list[np.ndarray] = []
    conditions: list[np.ndarray] = []
    selector = Selector(setting, cases.mark, cases.fields)
    for comes in itertools.product([False, True], repeat=len(starts)):
        judge = _Judge(setting, cases, selector, dict(zip(starts, comes, strict=True)))
        subject = judge.values(query.subject)
        subjects += [subject.least, subject.most]
        surely, possibly = (
            judge.range(query.given) if query.given else np.ones((2, len(cases.stop)))
        )
        conditions += [np.where(subject.may_miss, 0, surely), possibly * ~np.isnan(subject.least)]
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
    within: Selector  # which events a set holds
    comes: dict[tree.Occurrence, bool]  # what is supposed of some that are still pending

    def values(self, node: tree.Formula | tree.Term) -> Values:
        """`range`, for any term: one that is computed may be missing, and is rounded."""
        cases = self.cases
        match node:
            case tree.Aggregate(how, _, field):
                counted, more = self._counted(node.count)
                counted &= np.arange(len(counted)) < cases.stop[cases.case]
                own = cases.fields[field.name][counted]
                return aggregated(how, own, cases.case[counted], more > 0)
            case tree.Arithmetic(left, sign, right):
                return operated(self._operand(left), sign, self._operand(right))
            case tree.Coalesce(term, otherwise):
                return coalesced(self._operand(term), self._operand(otherwise))
            case tree.Capped(term, cap) if is_computed(node):
                inner, limit = self._operand(term), self._reach(cap).value
                least, most = np.minimum([inner.least, inner.most], limit)
                return replace(inner, least=least, most=most)
            case tree.Attribute(name):
                return Values(cases.facts.attribute(name), cases.facts.attribute(name))
        return Values(*self.range(node))

    def _operand(self, term: tree.Term, start: Any = 0.0) -> Values:
        """`values`, with the slack of a time. A deadline that varies is counted from `start`."""
        if varies(term):
            low, _, high = self._reach(term, start)
            return Values((low + high) / 2, (low + high) / 2, (high - low) / 2)
        if is_computed(term) or not is_time(term) or isinstance(term, tree.Constant):
            return self.values(term)
        least, most = self.range(term, self.setting.rounding(self.cases.watched))
        ends = [term.until, term.since] if isinstance(term, tree.Delay) else []
        times = [self._time(end, 0.0)[0] for end in ends] or [np.where(least > -MANY / 4, least, 0)]
        return Values(least, most, sum(map(self.setting.rounding, times)))

    def _reach(self, deadline: tree.Deadline, start: Any = 0.0, case: Any = slice(None)) -> Reach:
        facts = self.cases.facts
        moment = facts.zero[case] + start * self.setting.ticks
        return reach(self.setting, deadline, moment, facts.factor(deadline)[case])

    def range(self, node: tree.Formula | tree.Term, slack: Any = 0.0) -> Range:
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
                wrong = (
                    cases.how_many((first <= number) & (number <= last) & ~self.within(marks)) > 0
                )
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
        counted, more = self._counted(node)
        count = 1.0 * cases.how_many(counted)
        return count, count + more

    def _next_time(self, slack: Any) -> np.ndarray:
        """The earliest that another event can come. Silence up to a deadline includes it."""
        watched, last = self.cases.watched, self.cases.last
        return np.where(watched > last, watched + 2 * slack, last)

    def _compare(self, node: tree.Compare) -> Range:
        if any(is_computed(side) or varies(side) for side in (node.left, node.right)):
            start: Any = 0.0
            for side in (node.left, node.right):
                if isinstance(side, tree.Delay):
                    start = np.nan_to_num(self._time(side.since, 0.0)[0], posinf=0.0)
            left, right = self._operand(node.left, start), self._operand(node.right, start)
            if any(map(varies, node.children())):
                # The deadline's own slack is all there is: the end of a day lies just outside it.
                left, right = (
                    values if varies(side) else replace(values, slack=0.0)
                    for values, side in ((left, node.left), (right, node.right))
                )
            return compared(left, node.relation, right)
        slack = 0.0
        if is_time(node.left) or is_time(node.right):
            durations = [n for n in node.walk() if isinstance(n, tree.Constant) and n.unit]
            longest = max((abs(self.setting.amount(n)) for n in durations), default=0.0)
            sides = tree.uncapped(node.left), tree.uncapped(node.right)
            slack = self.setting.slack(longest, of_delays=compares_delays(*sides))
        left, right = (Values(*self.range(side, slack)) for side in (node.left, node.right))
        return compared(replace(left, slack=slack), node.relation, right)

    def _number(self, occurrence: tree.Occurrence) -> Range:
        cases = self.cases
        recorded = 1.0 * (cases.stop - cases.begin)
        if isinstance(occurrence, tree.End):
            return recorded, np.where(cases.finished, recorded, MANY)
        stages = occurrence.stages()
        sets = [marks for stage in stages for marks in stage.pattern]
        if stages[0].after or not all(map(self._can_occur, sets)):
            return recorded + np.inf, recorded + np.inf
        past = cases.begin
        for stage in stages:
            past = self._soonest(stage, past) + 1
        number, found = past - cases.begin, past <= cases.stop
        comes = self.comes.get(occurrence)
        never = ~found & (cases.finished | (comes is False))
        latest = np.where(found, number, MANY if comes else np.inf)
        return np.where(never, np.inf, number), np.where(never, np.inf, latest)

    def _can_occur(self, marks: tree.MarkSet) -> bool:
        setting = self.setting
        return setting.has_filter(marks) or bool(setting.slots_in(marks)[setting.slots].any())

    def _soonest(self, stage: tree.Match, start: np.ndarray) -> np.ndarray:
        """The event that ends a stage begun at `start`; past the record, the first that may."""
        stop, length = self.cases.stop, len(stage.pattern)
        fits = np.ones(len(self.cases.mark) + 1, bool)  # [i]: the events just before i fit so far
        under_way = np.zeros(len(stop), np.int64)
        for known, marks in enumerate(stage.pattern):
            under_way[fits[stop] & (stop - known >= start)] = known
            fits = np.append(False, fits[:-1] & self.within(marks))
        matches = np.flatnonzero(fits[1:])
        first = matches.searchsorted(start + length - 1)
        missing = stage.nth - np.maximum(matches.searchsorted(stop) - first, 0)
        recorded = np.append(matches, 0)[np.where(missing > 0, -1, first + stage.nth - 1)]
        future = np.maximum(start, stop - under_way) + length - 1 + missing - 1
        return np.where(missing > 0, future, recorded)

    def _time(self, occurrence: tree.Occurrence, slack: Any) -> Range:
        cases = self.cases
        least, most = self._number(occurrence)
        event = cases.begin + least - 1
        soonest = np.where(event < cases.stop, cases.time_at(event), self._next_time(slack))
        soonest = np.where(np.isinf(least), np.inf, soonest)
        return soonest, np.where(least == most, soonest, most)

    def _counted(self, node: tree.Count) -> tuple[np.ndarray, np.ndarray]:
        """Which events count, and for each case the most that still can."""
        cases, window = self.cases, node.window
        number = np.arange(len(cases.mark)) - cases.begin[cases.case] + 1
        recorded = cases.stop - cases.begin
        inside, more = np.ones(len(number), bool), np.full(len(recorded), MANY)
        if isinstance(window, tree.Match | tree.End):
            least, most = self._number(window)
            inside, more = number < least[cases.case], more * (most > recorded)
        elif varies(window):
            _, last, deadlines = self._reach(window)
            inside = cases.time <= deadlines[cases.case]
            more = more * (self._next_time(self.setting.rounding(last)) <= deadlines)
        elif isinstance(window, tree.Constant) and window.unit:
            deadline = self.setting.deadline(window)
            slack = self.setting.slack(self.setting.amount(window))
            inside, more = cases.time <= deadline, more * (self._next_time(slack) <= deadline)
        elif isinstance(window, tree.Constant):
            inside, more = number <= window.amount, np.maximum(window.amount - recorded, 0)
        return self.within(node.marks) & inside, np.where(cases.finished, 0, more)

    def _every(self, node: tree.Every) -> Range:
        cases, events = self.cases, len(self.cases.mark)
        event, owner = np.arange(events), cases.case
        forwards = node.direction == "followed"

        def distance(marks: tree.MarkSet) -> np.ndarray:
            """From each event to the nearest such mark of its case, on the side asked about."""
            others = np.concatenate([[-1], np.flatnonzero(self.within(marks)), [events]])
            other = others[others.searchsorted(event + forwards) - (not forwards)]
            there = (cases.begin[owner] <= other) & (other < cases.stop[owner])
            return np.where(there, abs(other - event), np.inf)

        partner = distance(node.partner)
        found = np.isfinite(partner)
        broken = distance(node.barrier or tree.OneOf(())) < partner
        broken |= ~found & (cases.finished[owner] | (not forwards))
        if node.within:
            other = event + np.where(found, partner, 0).astype(np.int64) * (1 if forwards else -1)
            if varies(node.within):
                slack: Any = self.setting.rounding(cases.watched)
                start = cases.time if forwards else cases.time[other]
                longest: Any = self._reach(node.within, start, owner).high
            else:
                slack = self.setting.slack(self.setting.amount(node.within))
                longest = self.setting.deadline(node.within)
            met = np.where(found, cases.time[other], self._next_time(slack)[owner])
            broken |= abs(met - cases.time) > longest
        unbroken = cases.how_many(self.within(node.trigger) & broken) == 0
        return 1.0 * (unbroken & cases.finished), 1.0 * unbroken
