"""Hypothesis strategies for queries that use the whole language, and for cases with many ties."""

from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from pptpp.query import Calendar
from pptpp.query.deadlines import Facts
from pptpp.query.recorded import Cases
from pptpp.query.syntax import tree
from pptpp.query.syntax.terms import combined

MARKS = ["a", "b", "c", "d"]
FIELDS = {"x": float, "team": ("n", "s", "w")}
# Open for twelve minutes a day, so that the cases' few hours meet an opening and a close.
CALENDAR = Calendar(hours="00:06-00:18", days="Mon-Thu", zone=ZoneInfo("Europe/Paris"))


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking a failure would take minutes
    )


RELATIONS = st.sampled_from(["<", "<=", "=", "!=", ">", ">="])


def either(*strategies):
    """Each as often as it is listed, which `one_of` does not promise."""
    return st.integers(0, len(strategies) - 1).flatmap(lambda index: strategies[index])


def _logic(leaves, most):
    def joined(inner):
        words = st.sampled_from(["and", "or"])
        return st.one_of(inner.map(tree.Not), st.builds(tree.join, words, st.tuples(inner, inner)))

    return st.recursive(leaves, joined, max_leaves=most)


def _filters():
    numbers = st.sampled_from(["-0.1", "0", "0.1", "0.2", "0.3"]).map(tree.Value)
    levels = st.sampled_from(FIELDS["team"]).map(tree.Value)
    among = st.sampled_from(["in", "not in"])
    x, team = st.just(tree.Field("x")), st.just(tree.Field("team"))
    tests = either(
        *[st.builds(tree.Test, x, RELATIONS, st.tuples(numbers))] * 3,
        st.builds(tree.Test, x, among, st.lists(numbers, max_size=2).map(tuple)),
        st.builds(tree.Test, team, st.sampled_from(["=", "!="]), st.tuples(levels)),
        st.builds(tree.Test, team, among, st.lists(levels, max_size=2).map(tuple)),
    )
    return _logic(tests, 2)


def _numbers(leaves, constants):
    """Arithmetic on `leaves`, which are not times."""
    factors = st.sampled_from([-2.0, -1.0, 0.0, 0.1, 3.0]).map(tree.Constant)
    divisors = st.sampled_from([-2.0, 10.0]).map(tree.Constant)
    own = st.just(tree.Attribute("sla"))

    def grown(inner):
        return either(
            st.builds(combined, inner, st.sampled_from("+-"), either(inner, inner, constants)),
            st.builds(combined, either(factors, factors, own), st.just("*"), inner),
            st.builds(combined, inner, st.just("/"), divisors),
            st.builds(tree.Coalesce, inner, either(inner, constants)),
            st.builds(tree.Capped, inner, constants),
        )

    return either(leaves, grown(leaves), grown(either(leaves, grown(leaves))))


def queries(
    *,
    timed=True,
    ends=True,
    bounded=False,
    only_formulas=False,
    names=MARKS[:3],
    fields=False,
    dated=False,
):
    """With `bounded`, a few events decide every query.

    With `fields` there are filters, aggregates and arithmetic; if `dated`, deadlines by case.
    """
    mark = st.sampled_from(names).map(tree.Mark)
    several = st.lists(mark, max_size=2).map(lambda items: tree.OneOf(tuple(items)))
    rare = st.one_of(several, mark.map(tree.AllBut), st.just(tree.Anything()))
    sets = st.booleans().flatmap(lambda plain: mark if plain else st.one_of(mark, rare))
    if fields:
        listed = either(mark, mark, several, st.just(tree.Anything()))
        filtered = st.builds(tree.Filtered, listed, _filters())
        listed = either(listed, listed, filtered)
        sets = either(sets, sets, filtered, filtered.map(tree.AllBut))
    patterns = st.sampled_from([1, 1, 1, 1, 2, 2, 3]).flatmap(lambda n: st.tuples(*[sets] * n))
    nth = st.sampled_from([1, 1, 1, 2])
    plain = st.builds(tree.Match, patterns, nth)
    first = st.one_of(plain, st.builds(tree.Match, st.tuples(mark)), *[st.just(tree.End())] * ends)
    occurrences = st.one_of(first, st.builds(tree.Match, patterns, nth, first))

    whole = st.integers(0, 4).map(lambda n: tree.Constant(float(n)))
    finite = st.one_of(whole, st.sampled_from([-1.0, 2.5]).map(tree.Constant))
    numbers = finite if bounded else st.one_of(finite, st.just(tree.NEVER))
    windows = st.sampled_from([0.0, 6.0, 12.0, 18.0, 42.0]).map(lambda m: tree.Constant(m, "min"))
    durations = st.one_of(windows, st.sampled_from([tree.NEVER, tree.Constant(-0.1, "h")]))
    lengths = windows
    if dated:
        own = [(0.1, "h"), (1.0, "bd"), (0.1, "bh")]
        periods = [tree.CaseSpan(tree.Attribute("sla"), tree.Constant(*each)) for each in own]
        periods += [
            tree.Constant(*each) for each in [(1.0, "mo"), (0.0, "bh"), (0.1, "bh"), own[1]]
        ]
        days = ["2026-03-01", "2026-03-02", "2026-03-02T00:12", "2026-03-03"]
        lengths = st.sampled_from(periods)
        windows = either(windows, lengths, st.sampled_from(days).map(tree.Date))

    def maybe_capped(terms, caps):
        return st.booleans().flatmap(
            lambda bare: terms if bare else st.one_of(terms, st.builds(tree.Capped, terms, caps))
        )

    taus = occurrences.map(tree.Tau)
    taus = st.builds(tree.Capped, taus, finite) if bounded else maybe_capped(taus, numbers)
    spans = [whole, *[occurrences] * (not bounded), *[st.none()] * ends, *[windows] * timed]
    counts = maybe_capped(st.builds(tree.Count, sets, st.one_of(spans)), numbers)
    delays = st.builds(tree.Delay, occurrences, occurrences)
    times = maybe_capped(st.one_of(occurrences.map(tree.Time), delays), durations)

    def comparisons(terms, constants):
        sides = [(terms, constants), (constants, terms), (terms, terms)]
        return st.one_of(st.builds(tree.Compare, left, RELATIONS, right) for left, right in sides)

    ranges = st.builds(
        lambda start, more, marks: tree.MarksIn(start, start + more, marks),
        st.integers(1, 3),
        st.integers(0, 1),
        sets,
    )
    directions = st.sampled_from(["followed", "preceded"])
    within = st.one_of(st.none(), *[lengths] * timed)
    rules = st.builds(tree.Every, sets, directions, sets, st.one_of(st.none(), sets), within)
    kinds = [comparisons(taus, numbers), comparisons(counts, numbers), ranges]
    kinds += [comparisons(times, durations)] * 3 * timed + [rules] * ends
    terms = st.one_of(taus, counts, *[times] * timed)
    if dated:
        moments = occurrences.map(tree.Time)
        capped = st.builds(tree.Capped, moments, either(windows, durations))
        by_case = [(either(moments, moments, capped), windows), (delays, lengths)]
        kinds += [
            st.builds(tree.Compare, a, RELATIONS, b)
            for pair in by_case
            for a, b in (pair, pair[::-1])
        ] * 2
        terms = either(terms, capped)
    if fields:
        hows = st.sampled_from(["sum", "sum", "max", "min", "first", "last"])
        aggregates = st.builds(
            tree.Aggregate, hows, listed, st.just(tree.Field("x")), either(*spans)
        )
        tenths = st.sampled_from([-0.1, 0.0, 0.1, 0.2, 0.3, 1.0]).map(tree.Constant)
        leaves = [aggregates] * 4 + [counts, taus]
        if timed:
            hour = st.sampled_from([tree.Constant(1.0, "h"), tree.Constant(30.0, "min")])
            leaves += [st.builds(combined, times, st.just("/"), hour)] * 2
            shifted = st.builds(combined, times, st.sampled_from("+-"), hour)
            kinds += [st.builds(tree.Compare, times, RELATIONS, shifted)]
        computed = _numbers(either(*leaves), tenths)
        kinds += [
            comparisons(aggregates, tenths),
            st.builds(tree.Compare, computed, RELATIONS, tenths),
        ] * 4
        kinds += [st.builds(tree.Compare, aggregates, RELATIONS, computed)] * 2
        terms = either(terms, computed, computed)
    formulas = _logic(either(*kinds), 3)
    if only_formulas:
        return st.builds(tree.Query, st.just("probability"), formulas)
    given = st.one_of(st.none(), formulas)
    return st.one_of(
        st.builds(tree.Query, st.just("probability"), formulas),
        st.builds(tree.Query, st.just("probability"), formulas, given),
        st.builds(tree.Query, st.just("mean"), terms, given),
        st.builds(tree.Query, st.just("quantile"), terms, given, st.sampled_from([0.5, 0.9])),
        st.builds(
            tree.Query, st.just("distribution"), terms | st.integers(1, 3).map(tree.MarkAt), given
        ),
    )


def random_cases(count, seed=0, longest=9):
    """Finished cases on a clock of tenths of an hour, which floats round, so ties abound."""
    random = np.random.default_rng(seed)
    lengths = random.integers(0, longest + 1, count)
    time = np.concatenate([np.cumsum(random.choice([0, 0, 1, 1, 2, 4], n)) / 10 for n in lengths])
    mark = random.choice(len(MARKS), len(time), p=[0.35, 0.3, 0.25, 0.1])
    fields = {
        "x": random.choice([np.nan, -0.1, 0.0, 0.1, 0.1, 0.2, 0.3], len(time)),
        "team": random.integers(-1, 3, len(time)),
    }
    # Around the midnight that begins a Monday, and a month before it.
    starts = np.datetime64("2026-03-02T00:00") + random.integers(-5, 5, count) * 6
    zero = CALENDAR.moment(starts + random.choice([0, 0, 0, 1, -28], count).astype("m8[D]"))
    facts = Facts(zero, {"sla": random.choice([0.0, 1.0, 2.0, 3.0], count)})
    return Cases.of(mark, time, lengths, np.ones(count, bool), np.zeros(count), fields, facts)
